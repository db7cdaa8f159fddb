"""Many devices' gradients from one forward and one backward pass.

The pass gives each layer's input x and the gradient δ at its output, example by example. A
device's weight gradient is then Σ δ xᵀ over its own examples.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fl_ris.arrays import Index, Real
from fl_ris.messages.protocol import Reply
from fl_ris.settings import Settings
from fl_ris.system.machine import in_threads
from fl_ris.tasks.base import Task, is_per_example
from fl_ris.tasks.examples import Examples
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.layout import ModelState
from fl_ris.tasks.learner import Learner

from .batches import Batches
from .tracing import tapped

_FLOATS_PER_CHUNK = {"cpu": 2**22, "cuda": 2**28}  # of all layers' outputs; the CPU's was tuned
_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_LEAST_PRODUCTS_FOR_ONEDNN = 4_000_000


class OnePass:
    """Raises at construction unless the model provably treats each example on its own.

    Only the model is shared. A task's `prepare` and `loss` see one device's batch at a time, as in
    the loop, unless they are declared `per_example`.
    """

    def __init__(self, settings: Settings, train: Examples, threads: int) -> None:
        self._learner, self._train, self._threads = Learner(settings), train, threads
        task, model, places = self._learner.task, self._learner.model, self._learner.layout.places
        if settings.local_steps > 1 or type(task).gradient is not Task.gradient:
            raise ValueError("an update is not the gradient of the loss")
        with seeded(settings.seed, "trace"):
            example = task.prepare(train.take(np.zeros(2, np.int64)).inputs)[:1]
        self._input_shape = example.shape[1:]
        self._forward, floats = tapped(model, example)
        self._chunk_examples = _FLOATS_PER_CHUNK[settings.accelerator] // floats
        self._places = {p: places[name] for name, p in model.named_parameters() if name in places}
        for parameter in self._places:
            parameter.requires_grad_(False)

    def fill(self, reply: Reply, state: ModelState, batches: Batches) -> None:
        """The chunks do not depend on the threads, so neither does any bit of the result."""
        self._learner.load(state)
        most = max(self._chunk_examples // batches.rows.shape[2], 1)
        chunks = -(-len(batches) // most)
        bounds = [len(batches) * chunk // chunks for chunk in range(chunks + 1)]

        def run(part: slice) -> None:
            self._chunk(batches[part], reply.vectors[part], reply.losses[part])

        list(in_threads(run, list(map(slice, bounds, bounds[1:])), self._threads))

    def _prepared(self, inputs: Tensor, counts: Index) -> Tensor:
        prepare, width = self._learner.task.prepare, len(inputs) // len(counts)
        if is_per_example(prepare):
            inputs = prepare(inputs)
        else:
            own = [prepare(x[:count]) for x, count in zip(inputs.split(width), counts, strict=True)]
            if [len(x) for x in own] != counts.tolist():
                raise ValueError("prepare changes the number of examples")
            inputs = torch.cat([x if len(x) == width else _padded(x, width) for x in own])
        if inputs.shape[1:] != self._input_shape:
            raise ValueError("the proof was for inputs of another shape")
        return inputs

    def _losses(self, outputs: Tensor, targets: Tensor, counts: Index) -> tuple[Tensor, Real]:
        """Losses, and their shares, [devices, losses of a device], in each device's mean loss."""
        loss, width = self._learner.task.loss, len(outputs) // len(counts)
        if is_per_example(loss):
            losses = loss(outputs, targets)
            shares = (np.arange(width) < counts[:, None]) / counts[:, None]  # none for padding
            return losses.flatten(1).mean(dim=1) if losses.ndim > 1 else losses, shares.astype(
                np.float32
            )
        batches = zip(outputs.contiguous().split(width), targets.split(width), counts, strict=True)
        losses = torch.stack([loss(o[:count], t[:count]).mean() for o, t, count in batches])
        return losses, np.ones((len(counts), 1), np.float32)

    def _chunk(self, batches: Batches, vectors: Real, device_losses: Real) -> None:
        batch = self._train.take(batches.rows)
        tape: list[tuple[nn.Module, Tensor, Tensor]] = []

        def tap(layer: nn.Module, inputs: Tensor) -> Tensor:
            if inputs.ndim == 4 and isinstance(layer, nn.Conv2d):
                inputs = inputs.contiguous(memory_format=torch.channels_last)
            outputs = _apply(layer, inputs)
            if any(parameter in self._places for parameter in layer._parameters.values()):
                tape.append((layer, inputs.detach(), outputs.requires_grad_()))
            return outputs

        outputs = self._forward(self._prepared(batch.inputs, batches.counts), tap)
        losses, shares = self._losses(outputs, batch.targets, batches.counts)
        seeds = torch.from_numpy(shares).to(losses.device).view_as(losses)
        taped = [outputs for _, _, outputs in tape]
        deltas = torch.autograd.grad(losses, taped, seeds, materialize_grads=True)
        device_losses[:] = np.vecdot(losses.numpy(force=True).reshape(shares.shape), shares)

        target = torch.from_numpy(vectors)
        out = target if losses.is_cpu else torch.empty_like(target, device=losses.device)
        for (layer, inputs, _), delta in zip(tape, deltas, strict=True):
            self._write(layer, inputs, delta, out)
        if out is not target:
            target.copy_(out)

    def _write(self, layer: nn.Module, inputs: Tensor, delta: Tensor, out: Tensor) -> None:
        """Put one layer's gradients into their columns of `out`, [devices, D]."""
        devices = len(out)
        weight, bias = (self._places.get(layer._parameters[n]) for n in ("weight", "bias"))  # type: ignore[arg-type]
        if isinstance(layer, nn.Linear):
            delta = delta.reshape(devices, -1, layer.out_features)
            if weight:
                gradients = out[:, weight].view(devices, *layer.weight.shape)
                _products(delta.mT, inputs.reshape(devices, -1, layer.in_features), gradients)
            if bias:
                out[:, bias] = delta.sum(dim=1)
            return
        assert isinstance(layer, nn.Conv1d | nn.Conv2d)
        geometry = (layer.stride, layer.padding, layer.dilation, False, [0], layer.groups)
        wanted = (False, True, bias is not None)
        for row, x, d in zip(out, inputs.chunk(devices), delta.chunk(devices), strict=True):
            _, of_weight, of_bias = torch.ops.aten.convolution_backward(
                d, x, layer.weight, [layer.out_channels], *geometry, wanted
            )
            if weight:
                row[weight].view_as(of_weight).copy_(of_weight)
            if bias:
                row[bias] = of_bias


def _padded(inputs: Tensor, width: int) -> Tensor:
    return inputs[torch.arange(width).clamp(max=len(inputs) - 1)]


def _apply(layer: nn.Module, inputs: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear) and inputs.ndim == 2 and layer.bias is not None:
        is_large = inputs.numel() * layer.out_features >= _LEAST_PRODUCTS_FOR_ONEDNN
        if is_large and inputs.is_cpu and _HAS_ONEDNN and not inputs.requires_grad:
            # On AMD cores it takes half of MKL's time. A first layer needs no backward pass.
            return torch.ops.mkldnn._linear_pointwise(
                inputs, layer.weight, layer.bias, "none", [], ""
            )
        # With many examples and few outputs, BLAS takes a third less time over W xᵀ than x Wᵀ.
        return torch.addmm(layer.bias[:, None], layer.weight, inputs.T).T
    outputs: Tensor = layer(inputs)
    return outputs


def _products(left: Tensor, right: Tensor, out: Tensor) -> None:
    if left.shape[2] == 1:  # one example on each device: outer products
        torch.mul(left, right, out=out)
    elif out.is_cpu:  # NumPy is faster over many small matrices
        np.matmul(left.numpy(), right.numpy(), out=out.numpy())
    else:
        torch.bmm(left, right, out=out)
