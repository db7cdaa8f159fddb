"""A task's model, bound to the state that the server keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fl_ris.arrays import Real
from fl_ris.errors import InputError
from fl_ris.settings import Settings, plugins
from fl_ris.settings.names import short_name
from fl_ris.tasks.base import Task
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
        return {name: registry[key].detach() for name, (registry, key) in self._homes.items()}

    def state(self) -> ModelState:
        state = self.layout.state_of({name: t.cpu().numpy() for name, t in self._tensors().items()})
        return ModelState(state.weights, {name: a.copy() for name, a in state.buffers.items()})

    def load(self, state: ModelState) -> None:
        arrays = self.layout.arrays_of(state)
        for name, tensor in self._tensors().items():
            if tensor.is_cpu:
                tensor.numpy()[...] = arrays[name]
            else:
                tensor.copy_(torch.tensor(arrays[name]))

    def gradient(self, state: ModelState, batch: Examples) -> tuple[float, Real, ModelState]:
        """A batch's loss and gradient at `state`, and the state that the forward pass leaves."""
        self.load(state)
        loss, gradient = self.task.gradient(self.model, batch)
        return float(loss), gradient.cpu().numpy(), self.state()


@contextmanager
def training_flags() -> Iterator[None]:
    """torch's switches as training needs them, whatever the caller has set, and back afterwards.

    cuDNN must repeat, and do without TF32, whose 10-bit mantissa would part GPU and CPU results.
    """
    cudnn = torch.backends.cudnn
    before = cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark
    cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark = False, True, False
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark = before
