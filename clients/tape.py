"""Applies the layers of one shared pass, and turns what it saw into each device's gradient.

A linear or convolutional layer runs once for all devices. The pass gives its input x and the
gradient δ at its output, example by example, and a device's weight gradient is Σ δ xᵀ over its own
examples. Any other layer with weights, such as BatchNorm, runs once for each device.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .purity import DROPOUTS
from .stem import HAS_ONEDNN, Stem, pads_with_a_number_of_zeros

_LEAST_PRODUCTS_FOR_ONEDNN = 4_000_000


@dataclass(frozen=True)
class Devices:
    """Those that share a pass. Their batches follow each other, padded to one width."""

    counts: Sequence[int]  # of the examples in each batch
    buffers: Mapping[Tensor, Sequence[Tensor]]  # for each of the model's, the devices' own
    generators: Sequence[torch.Generator]  # for dropout

    def __len__(self) -> int:
        return len(self.counts)

    def each(self, work: Callable[[int, Tensor], Tensor], inputs: Tensor) -> Tensor:
        """`work(device, batch)` for each device's own batch, joined again."""
        if len(self) == 1:
            return work(0, inputs)
        width, outputs = len(inputs) // len(self), []
        for device, (batch, count) in enumerate(zip(inputs.split(width), self.counts, strict=True)):
            own = work(device, batch if count == width else batch[:count])
            if len(own) != count:
                raise ValueError("the number of examples has changed")
            outputs.append(own if count == width else own[torch.arange(width).clamp(max=count - 1)])
        return torch.cat(outputs)


class Tape:
    def __init__(
        self, devices: Devices, places: Mapping[Any, slice], own_weights: Tensor | None
    ) -> None:
        """`places` gives each trainable parameter's columns. `own_weights`, [devices, D], take the
        place of the model's after the first local step."""
        self._devices, self._places, self._own_weights = devices, places, own_weights
        self._shared: list[tuple[Any, Tensor, Tensor]] = []  # layer, inputs, outputs
        self._copies: list[tuple[int, slice, Tensor]] = []  # device, columns, its parameter

    def __call__(self, layer: nn.Module, inputs: Tensor, axes_in_memory: Sequence[int]) -> Tensor:
        devices = self._devices
        if isinstance(layer, DROPOUTS):
            return self._dropped(layer, inputs, axes_in_memory)
        if isinstance(layer, Stem):
            joined = devices.each(lambda device, batch: self._stem(device, layer, batch), inputs)
            return joined.contiguous(memory_format=torch.channels_last)
        if isinstance(layer, nn.GroupNorm):  # with channels last, its variance loses digits
            inputs = inputs.contiguous()
        if not self._can_share(layer):
            return devices.each(lambda device, batch: self._copy_for(device, layer)(batch), inputs)
        if self._own_weights is None:
            outputs = _apply(layer, inputs)
        else:
            outputs = self._linear_with_own_weights(layer, inputs)
        if any(parameter in self._places for parameter in layer._parameters.values()):
            self._shared.append((layer, inputs.data, outputs.requires_grad_()))
        return outputs

    def write_gradients(self, loss: Tensor, out: Tensor) -> None:
        """`loss` is the sum of the devices' losses, and `out` is [devices, D]."""
        taped = [entry[2] for entry in (*self._shared, *self._copies)]
        found, rows = iter(torch.autograd.grad(loss, taped, materialize_grads=True)), _array(out)
        for layer, inputs, _ in self._shared:
            if isinstance(layer, nn.Linear):
                self._write_linear(layer, _array(inputs), _array(next(found)), rows)
            else:
                self._write_convolution(layer, inputs, next(found), rows)
        for device, place, _ in self._copies:
            _put(rows[device], place, next(found))

    def _can_share(self, layer: nn.Module) -> bool:
        if len(self._devices) == 1:  # autograd alone then needs less memory
            return False
        if isinstance(layer, nn.Conv1d | nn.Conv2d):
            return pads_with_a_number_of_zeros(layer) and self._own_weights is None
        return isinstance(layer, nn.Linear)

    def _of_each_device(self, parameter: Tensor) -> Tensor:
        shape = (len(self._devices), *parameter.shape)
        if self._own_weights is None or parameter not in self._places:
            return parameter.expand(shape)
        return self._own_weights[:, self._places[parameter]].view(shape)

    def _copy_for(self, device: int, layer: nn.Module) -> Callable[[Tensor], Tensor]:
        """The layer's `forward`, with one device's parameters and buffers."""
        if not layer._parameters:
            return layer.forward
        parameters, buffers = dict[str, Any](layer._parameters), dict(layer._buffers)
        for name, parameter in layer._parameters.items():
            if parameter is not None and (place := self._places.get(parameter)):
                own = parameter.data
                if self._own_weights is not None:  # in the parameter's memory format
                    own = torch.empty_like(own).copy_(self._of_each_device(parameter)[device])
                parameters[name] = own.requires_grad_()
                self._copies.append((device, place, own))
        for name, buffer in layer._buffers.items():
            if buffer is not None:
                buffers[name] = self._devices.buffers[buffer][device]
        twin = copy.copy(layer)
        vars(twin).update(_parameters=parameters, _buffers=buffers)
        return twin.forward

    def _stem(self, device: int, stem: Stem, batch: Tensor) -> Tensor:
        batch = batch.to_mkldnn()
        for layer in stem:
            batch = self._copy_for(device, layer)(batch)
        return batch.to_dense()

    def _dropped(self, layer: Any, inputs: Tensor, axes_in_memory: Sequence[int]) -> Tensor:
        """The very draws that torch's layer would make from the device's seed."""
        if not (layer.training and layer.p):
            return inputs

        def mask(device: int, batch: Tensor) -> Tensor:
            if isinstance(layer, nn.Dropout2d):
                noise = batch.new_empty((*batch.shape[:2], 1, 1))
            else:
                noise = torch.empty_permuted(batch.shape, list(axes_in_memory), dtype=batch.dtype)
            return noise.bernoulli_(1 - layer.p, generator=self._devices.generators[device])

        return inputs * self._devices.each(mask, inputs.detach()).div_(1 - layer.p)

    def _linear_with_own_weights(self, layer: Any, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(len(self._devices), -1, layer.in_features)
        weight = self._of_each_device(layer.weight)
        if rows.requires_grad:
            outputs = torch.bmm(rows, weight.mT)
        else:
            outputs = rows.new_empty((*rows.shape[:2], layer.out_features))
            _products(_array(rows), _array(weight).mT, _array(outputs))
        if layer.bias is not None:
            outputs += self._of_each_device(layer.bias)[:, None]
        return outputs.view(*inputs.shape[:-1], -1)

    def _write_linear(self, layer: Any, inputs: Any, delta: Any, out: Any) -> None:
        delta = delta.reshape(len(out), -1, layer.out_features)
        if weight := self._places.get(layer.weight):
            gradients = out[:, weight].reshape(len(out), *layer.weight.shape)  # a view
            _products(delta.mT, inputs.reshape(len(out), -1, layer.in_features), gradients)
        if bias := self._places.get(layer.bias):
            out[:, bias] = delta.sum(1)

    def _write_convolution(self, layer: Any, inputs: Tensor, delta: Tensor, out: Any) -> None:
        weight, bias = self._places.get(layer.weight), self._places.get(layer.bias)
        geometry = (layer.stride, layer.padding, layer.dilation, False, [0], layer.groups)
        wanted = (False, True, bias is not None)
        for row, x, d in zip(out, inputs.chunk(len(out)), delta.chunk(len(out)), strict=True):
            _, of_weight, of_bias = torch.ops.aten.convolution_backward(
                d, x, layer.weight, [layer.out_channels], *geometry, wanted
            )
            if weight:
                _put(row, weight, of_weight)
            if bias:
                _put(row, bias, of_bias)


def _apply(layer: nn.Module, inputs: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear) and inputs.ndim == 2 and layer.bias is not None:
        is_large = inputs.numel() * layer.out_features >= _LEAST_PRODUCTS_FOR_ONEDNN
        if is_large and inputs.is_cpu and HAS_ONEDNN and not inputs.requires_grad:
            # On AMD cores it takes half of MKL's time. A first layer needs no backward pass.
            return torch.ops.mkldnn._linear_pointwise(
                inputs, layer.weight, layer.bias, "none", [], ""
            )
        # With many examples and few outputs, BLAS takes a third less time over W xᵀ than x Wᵀ.
        return torch.addmm(layer.bias[:, None], layer.weight, inputs.T).T
    outputs: Tensor = layer(inputs)
    return outputs


def _array(tensor: Tensor) -> Any:
    """On the CPU, NumPy's view of it: NumPy is faster over many small matrices."""
    return tensor.numpy() if tensor.is_cpu else tensor


def _put(row: Any, place: slice, gradient: Tensor) -> None:
    row[place].reshape(gradient.shape)[...] = _array(gradient)


def _products(left: Any, right: Any, out: Any) -> None:
    library: Any = np if isinstance(out, np.ndarray) else torch
    is_outer_product = left.shape[2] == 1
    (library.multiply if is_outer_product else library.matmul)(left, right, out=out)
