"""Many devices' gradients from one forward and one backward pass in each local step."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fl_ris.arrays import Index, Real
from fl_ris.messages.protocol import Reply
from fl_ris.settings import Settings
from fl_ris.system.machine import share_out
from fl_ris.tasks.base import Task, is_per_example
from fl_ris.tasks.examples import Examples
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.layout import ModelState
from fl_ris.tasks.learner import Learner

from .batches import Batches
from .drawing import drawn_ahead, fresh_generators
from .local_steps import take_local_steps
from .tape import Devices, Tape
from .tracing import PROBE_SIZES, tapped

_FLOATS_PER_CHUNK = {"cpu": 2**22, "cuda": 2**28}  # of all layers' outputs; the CPU's was tuned


class OnePass:
    """Raises at construction unless the model provably keeps the devices' batches apart.

    Only the model is shared. A task's `prepare` and `loss` see one device's batch at a time, as in
    the loop, unless they are declared `per_example`.
    """

    def __init__(self, settings: Settings, train: Examples, threads: int) -> None:
        self._settings, self._train, self._threads = settings, train, threads
        self._learner = learner = Learner(settings)
        task, model, places = learner.task, learner.model, learner.layout.places
        if type(task).gradient is not Task.gradient:
            raise ValueError("an update is not the gradient of the loss")
        self.may_draw = not (_is_ours(task.prepare) and _is_ours(task.loss))
        with seeded(settings.seed, "trace"):
            samples = (np.linspace(0, len(train) - 1, size, dtype=int) for size in PROBE_SIZES)
            probes = [task.prepare(train.take(rows).inputs) for rows in samples]
            self._traced = tapped(model, probes)
        if self._traced.has_dropout and settings.accelerator != "cpu":
            raise ValueError("on a GPU, dropout draws in a kernel of its own")
        draws_in_turns = self._traced.has_dropout and settings.local_steps > 1
        if train.is_random and (self.may_draw or draws_in_turns):
            raise ValueError("the batches cannot be drawn ahead of all else")
        self._input_shape = probes[0].shape[1:]
        model.requires_grad_(False)
        if self._traced.may_rearrange:
            model.to(memory_format=torch.channels_last)  # pools faster
        self._places = {p: places[name] for name, p in model.named_parameters() if name in places}
        self._buffers = {name: b for name, b in model.named_buffers() if b in self._traced.buffers}

    def fill(self, reply: Reply, state: ModelState, batches: Batches, lr: float) -> None:
        self._learner.load(state)
        for name in self._buffers:
            reply.buffers[name] = state.buffers[name][None].repeat(len(batches), axis=0)

        def run(chunk: slice) -> None:
            self._train_chunk(reply.part(chunk), state.weights, batches[chunk], lr)

        share_out(run, self._chunks(batches), self._threads)

    def _chunks(self, batches: Batches) -> list[slice]:
        """They do not depend on the threads, so neither does any bit of the result."""
        devices, _, width = batches.rows.shape
        floats = devices * width * self._traced.floats_per_example
        if self._settings.local_steps > 1:  # each device then has weights of its own
            floats += devices * self._learner.layout.dimension
        size = floats / _FLOATS_PER_CHUNK[self._settings.accelerator]
        # An even number keeps two cores busy, unless there is too little to divide.
        count = min(2 * math.ceil(size / 2), devices) if size > 1 / 2 else 1
        bounds = [devices * chunk // count for chunk in range(count + 1)]
        return list(map(slice, bounds, bounds[1:]))

    def _train_chunk(self, reply: Reply, start: Real, batches: Batches, lr: float) -> None:
        settings, accelerator = self._settings, self._settings.accelerator
        buffers = {
            buffer: torch.from_numpy(reply.buffers[name]).to(accelerator)
            for name, buffer in self._buffers.items()
        }
        train, generators = self._train, list[torch.Generator]()
        if train.is_random:
            train, batches, generators = drawn_ahead(train, batches, settings.seed)
        elif self._traced.has_dropout:
            generators = fresh_generators(batches, settings.seed)
        own_buffers = {buffer: [row.data for row in rows] for buffer, rows in buffers.items()}
        devices = Devices(batches.counts.tolist(), own_buffers, generators)

        def gradient_at(step: int, weights: Real, out: Real) -> None:
            batch = train.take(batches.rows[:, step, : batches.counts.max()])
            own_weights = torch.from_numpy(weights).to(accelerator) if step else None
            tape = Tape(devices, self._places, own_weights)
            outputs = self._traced.forward(self._prepared(batch.inputs, devices), tape)
            losses = self._losses(outputs, batch.targets, batches.counts)
            if step == 0:
                reply.losses[:] = losses.numpy(force=True)
            target = torch.from_numpy(out)
            if losses.is_cpu:
                tape.write_gradients(losses.sum(), target)
            else:
                on_gpu = torch.empty_like(target, device=losses.device)
                tape.write_gradients(losses.sum(), on_gpu)
                target.copy_(on_gpu)

        decay = self._learner.task.weight_decay
        take_local_steps(gradient_at, start, reply.vectors, lr, decay, settings)
        if accelerator != "cpu":
            for name, buffer in self._buffers.items():
                reply.buffers[name][:] = buffers[buffer].numpy(force=True)

    def _prepared(self, inputs: Tensor, devices: Devices) -> Tensor:
        prepare, count = self._learner.task.prepare, len(inputs)
        if is_per_example(prepare):
            inputs = prepare(inputs)
        else:
            inputs = devices.each(lambda _, batch: prepare(batch), inputs)
        if inputs.shape != (count, *self._input_shape):
            raise ValueError("the proof was for inputs of another shape")
        return inputs

    def _losses(self, outputs: Tensor, targets: Tensor, counts: Index) -> Tensor:
        """Each device's mean loss, [devices]."""
        loss, width = self._learner.task.loss, len(outputs) // len(counts)
        if not is_per_example(loss):
            parts = outputs.contiguous().split(width), targets.split(width)
            batches = zip(*parts, counts, strict=True)
            return torch.stack([loss(o[:count], t[:count]).mean() for o, t, count in batches])
        losses = loss(outputs, targets)
        losses = losses.flatten(1).mean(dim=1) if losses.ndim > 1 else losses
        if counts.min() == width:
            return losses.view(-1, width).mean(dim=1)
        shares = (np.arange(width) < counts[:, None]) / counts[:, None]  # none for padding
        return (losses.view(shares.shape) * torch.from_numpy(shares).to(losses)).sum(dim=1)


def _is_ours(method: Callable[..., Tensor]) -> bool:
    """Our own `prepare` and `loss` draw no random numbers."""
    return method.__module__.startswith("fl_ris.")
