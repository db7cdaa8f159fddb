"""A task's model, bound to the state that the server keeps."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.backends import cudnn

from fl_ris.arrays import Real
from fl_ris.errors import InputError
from fl_ris.settings import Settings, plugins
from fl_ris.settings.names import short_name
from fl_ris.tasks.base import Task, differentiated, mean_loss
from fl_ris.tasks.examples import Examples
from fl_ris.tasks.layout import Layout, ModelState
from fl_ris.tasks.models import initial_model


class Learner:
    """The model at its starting weights. The server and every node build the same one."""

    def __init__(self, settings: Settings) -> None:
        self.label = f"the task {short_name(settings.task)}"
        self.task: Task = plugins.build("task", settings.task, Task)
        if settings.accelerator == "cuda" and not torch.cuda.is_available():
            raise InputError("accelerator = 'cuda', but torch finds no CUDA device")
        with plugins.blame(self.label):
            self.model = initial_model(self.task, settings).to(settings.accelerator)
            self.layout = Layout.of_model(self.model)
        # Each tensor is looked up in its layer every time, since a layer may replace its buffers.
        homes = {
            id(tensor): (registry, key)
            for layer in self.model.modules()
            for registry in (layer._parameters, layer._buffers)
            for key, tensor in registry.items()
        }
        tensors = self.model.state_dict(keep_vars=True)
        self._homes: dict[str, Any] = {name: homes[id(t)] for name, t in tensors.items()}

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {name: registry[key].data for name, (registry, key) in self._homes.items()}

    def state(self) -> ModelState:
        state = self.layout.state_of(
            {name: t.numpy(force=True) for name, t in self._tensors().items()}
        )
        return ModelState(state.weights, {name: a.copy() for name, a in state.buffers.items()})

    def load(self, state: ModelState) -> None:
        arrays = self.layout.arrays_of(state)
        for name, tensor in self._tensors().items():
            if tensor.is_cpu:
                tensor.numpy()[...] = arrays[name]
            else:
                tensor.copy_(torch.tensor(arrays[name]))

    def gradient(
        self,
        state: ModelState,
        batch: Examples,
        before_backward: Callable[[torch.Tensor], None] | None = None,
    ) -> tuple[float, Real, ModelState]:
        """A batch's loss and gradient at `state`, and the state that the forward pass leaves.

        `before_backward` is shown the loss, unless the task has a `gradient` of its own.
        """
        self.load(state)
        if before_backward and type(self.task).gradient is Task.gradient:
            before_backward(loss := mean_loss(self.task, self.model, batch))
            loss, gradient = differentiated(loss, self.model)
        else:
            loss, gradient = self.task.gradient(self.model, batch)
        return float(loss), gradient.numpy(force=True), self.state()


@contextmanager
def training_flags(accelerator: str) -> Iterator[None]:
    """torch's switches as training needs them, whatever the caller has set, and back afterwards."""
    with ExitStack() as restore:
        if not torch.is_grad_enabled():
            restore.enter_context(torch.inference_mode(False))
            restore.enter_context(torch.enable_grad())
        if torch.is_autocast_enabled(accelerator):
            restore.enter_context(torch.autocast(accelerator, enabled=False))
        if accelerator == "cuda":  # TF32's 10-bit mantissa would part GPU and CPU results
            exact = {"benchmark": False, "deterministic": True, "allow_tf32": False}
            for name, value in exact.items():
                restore.callback(setattr, cudnn, name, getattr(cudnn, name))
                setattr(cudnn, name, value)
        yield
