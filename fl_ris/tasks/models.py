"""Builds a task's model, and refuses one whose values cannot be sent and averaged."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from fl_ris.settings import Settings
from fl_ris.tasks.base import Task
from fl_ris.tasks.generators import seeded

_built_before = WeakTensorKeyDictionary()  # the trainable parameters of every model so far


def initial_model(task: Task, settings: Settings, purpose: str = "model") -> nn.Module:
    """On the CPU, in float32 and in training mode."""
    with seeded(settings.seed, purpose):
        model = task.model()
        if not isinstance(model, nn.Module):
            raise TypeError(f"model() gave a {type(model).__name__}; expected a torch.nn.Module")
        model = model.float().cpu()
        if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            _size_lazy_layers(model, task, settings)
    task.set_training_mode(model)
    _check_parameters(model)
    _check_state_dict(model)
    return model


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
        if parameter in _built_before:
            raise ValueError(
                f"model() gave the same parameter {name} twice, so devices and runs would share "
                "it; build a new model in each call, or return copy.deepcopy(model)"
            )
        if (twin := by_address.setdefault(parameter.data_ptr(), name)) != name:
            raise ValueError(
                f"{twin} and {name} are two parameters in the same memory; to tie them, use one "
                "parameter in both places"
            )
        if not parameter.isfinite().all():
            raise ValueError(f"{name} starts with values that are not finite; initialise it")
        _built_before[parameter] = True


def _check_state_dict(model: nn.Module) -> None:
    registered = set(map(id, [*model.parameters(), *model.buffers()]))
    for name, value in model.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor) or id(value) not in registered or value.is_sparse:
            raise ValueError(
                f"{name} in the state_dict is no dense parameter or buffer, so it cannot be "
                "averaged; make it one, or if it is constant, a buffer with persistent=False"
            )
