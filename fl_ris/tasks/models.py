"""Builds a task's model, and refuses one whose values cannot be sent and averaged."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from fl_ris.settings import Settings
from fl_ris.system.commands import data_cache
from fl_ris.tasks.base import Task
from fl_ris.tasks.generators import seeded


def initial_model(task: Task, settings: Settings, purpose: str = "model") -> nn.Module:
    """On the CPU, in float32 and in training mode."""
    must_copy = _gives_the_same_layers_again(task)
    with seeded(settings.seed, purpose):
        model = _copied(_built(task)) if must_copy else _built(task)
        model = model.float().cpu()
        if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            _size_lazy_layers(model, task, settings)
    task.set_training_mode(model)
    _check_parameters(model)
    _check_state_dict(model)
    return model


def _built(task: Task) -> nn.Module:
    model = task.model()
    if not isinstance(model, nn.Module):
        raise TypeError(f"model() gave a {type(model).__name__}; expected a torch.nn.Module")
    return model


@data_cache
def _gives_the_same_layers_again(task: Task) -> bool:
    """As with a backbone that is loaded once. Threads, evaluation and later runs would share it."""
    with seeded(0, "shared layers"):
        models = _built(task), _built(task)
    first, second = ({*map(id, [*m.modules(), *m.parameters(), *m.buffers()])} for m in models)
    return bool(first & second)


def _copied(model: nn.Module) -> nn.Module:
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters()):
        raise ValueError(
            "model() gives the same layers in each call, and a copy would lose their gradient "
            "hooks; build a new model in each call"
        )
    return copy.deepcopy(model)


def _size_lazy_layers(model: nn.Module, task: Task, settings: Settings) -> None:
    batch = task.deal(settings).train.take(np.zeros(2, np.int64))
    with torch.no_grad():
        model.eval()(task.prepare(batch.inputs))


def _check_parameters(model: nn.Module) -> None:
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad and p.numel()}
    if not trainable:
        raise ValueError("the model has no trainable parameters")
    by_address: dict[int, str] = {}
    for name, parameter in trainable.items():
        if (twin := by_address.setdefault(parameter.data_ptr(), name)) != name:
            raise ValueError(
                f"{twin} and {name} are two parameters in the same memory; to tie them, use one "
                "parameter in both places"
            )
        if not parameter.isfinite().all():
            raise ValueError(f"{name} starts with values that are not finite; initialise it")


def _check_state_dict(model: nn.Module) -> None:
    registered = set(map(id, [*model.parameters(), *model.buffers()]))
    for name, value in model.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor) or id(value) not in registered or value.is_sparse:
            raise ValueError(
                f"{name} in the state_dict is no dense parameter or buffer, so it cannot be "
                "averaged; make it one, or if it is constant, a buffer with persistent=False"
            )
