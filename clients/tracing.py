"""Proves that a model mixes no examples outside the layers that are tapped, and taps those.

A shared pass is right only then. With a mean over the batch, say, it would be wrong without any
sign, so nothing counts as safe unless it is listed.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from .purity import DROPOUTS, FUNCTIONS, LAYERS, METHODS, SHARED, TAPPED, is_traceable
from .stem import Stem, join_stem

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.iadd)
PROBE_SIZES = (7, 11)  # two, so that no size written in the model passes for the batch's
_MOST_MEAN_OVER_DEVIATION = 10

# (layer, inputs, the order in memory that the model itself would give the inputs' axes)
Tap = Callable[[nn.Module, Tensor, Sequence[int]], Tensor]


@dataclass(frozen=True)
class Traced:
    forward: Callable[[Tensor, Tap], Tensor]  # it leaves each tapped layer to the tap
    floats_per_example: int  # in all layers' outputs
    may_rearrange: bool  # whether its images may take a faster layout in memory
    has_dropout: bool
    buffers: set[Tensor]  # those of the tapped layers


class _Value(fx.Proxy):
    """fx's own would record `x += y` as `x + y`, and so hide that x is overwritten."""

    def __iadd__(self, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})

    def __isub__(self, other: Any) -> Any:
        raise ValueError("it writes in place")

    __imul__ = __isub__


class _Tracer(fx.proxy.GraphAppendingTracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Value(node, self)


def _dropout(p: float, training: bool, inplace: bool) -> nn.Module:
    return nn.Dropout(p, inplace).train(training)


# Functions that the tape or the stem must see as layers. Each takes its function's options.
_AS_LAYERS: dict[Any, Callable[..., nn.Module]] = {
    functional.dropout: _dropout,
    functional.max_pool2d: nn.MaxPool2d,
    **dict.fromkeys((functional.relu, torch.relu, "relu"), nn.ReLU),
}


def _trace(model: nn.Module) -> fx.GraphModule:
    """Unlike `fx.symbolic_trace`, this changes no class of torch's, which other threads may use."""
    root, graph = nn.Sequential(model), fx.Graph()
    tracer = _Tracer(graph)

    def record(name: str, inputs: fx.Proxy) -> fx.Proxy:
        return tracer.create_proxy("call_module", name, (inputs,), {})

    layers = {name: layer for name, layer in root.named_modules() if type(layer) in LAYERS}
    try:
        for name, layer in layers.items():
            layer.forward = partial(record, name)
        graph.output(root(tracer.proxy(graph.placeholder("inputs"))).node)
    finally:
        for layer in layers.values():
            del layer.forward
    for node in graph.nodes:
        if node.target in _AS_LAYERS and len(node.all_input_nodes) == 1:
            root.add_module(node.name, _AS_LAYERS[node.target](*node.args[1:], **node.kwargs))
            node.op, node.target = "call_module", node.name
            node.args, node.kwargs = node.args[:1], {}
    return fx.GraphModule(root, graph)


class _Inspector(fx.Interpreter):
    """Runs the graph once, and raises at the first step that might mix examples."""

    def __init__(self, graph: fx.GraphModule, examples: int) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self.examples, self.floats_per_example, self.writes_in_place = examples, 0, False
        self.layers: list[nn.Module] = []
        self.images: Tensor | None = None  # as the first Conv2d gets them

    def run_node(self, node: fx.Node) -> Any:
        versions = {n: v._version for n, v in self.env.items() if isinstance(v, Tensor)}
        value = super().run_node(node)
        for overwritten in (n for n, version in versions.items() if self.env[n]._version > version):
            self.writes_in_place = True
            if overwritten not in self.user_to_last_uses.get(node, ()):
                raise ValueError(f"{node.target} overwrites a value that is used again")
        if node.op == "call_module":
            self.layers.append(self.submodules[str(node.target)])
            inputs = self.env[node.all_input_nodes[0]]
            node.meta["axes"] = tuple(sorted(range(inputs.ndim), key=lambda a: -inputs.stride(a)))
            if self.images is None and isinstance(self.layers[-1], nn.Conv2d):
                self.images = inputs.detach().clone()
        if not isinstance(value, Tensor):  # a size, which may serve only to reshape
            safe = all(u.target in ("view", "reshape", operator.getitem) for u in node.users)
            safe &= node.op != "output"
        else:
            # Row-major reshaping that keeps the first axis keeps each example to itself.
            safe = self._is_listed(node, value) and value.shape[:1] == (self.examples,)
            self.floats_per_example += value.numel() // self.examples
        if not safe:
            raise ValueError(f"{node.target} may mix examples")
        return value

    def _is_listed(self, node: fx.Node, value: Tensor) -> bool:
        if node.op == "call_module":
            layer = self.layers[-1]
            if isinstance(layer, nn.Conv1d | nn.Conv2d):
                return value.ndim == layer.weight.ndim
            if isinstance(layer, DROPOUTS):
                return layer.p < 1 and (isinstance(layer, nn.Dropout) or value.ndim == 4)
            if isinstance(layer, nn.Softmax | nn.LogSoftmax):
                return layer.dim is not None and layer.dim % value.ndim != 0
            return value.ndim >= (2 if isinstance(layer, nn.Linear) else 1)
        if node.target in (functional.softmax, functional.log_softmax):
            axis = node.kwargs.get("dim")
            return isinstance(axis, int) and axis % value.ndim != 0
        if node.target in _ARITHMETIC:
            return all(self.env[source].ndim == value.ndim for source in node.all_input_nodes)
        return node.op in ("placeholder", "output") or node.target in (*FUNCTIONS, *METHODS)


def _is_well_scaled(images: Tensor) -> bool:
    """In the faster layouts BatchNorm adds up less exactly, which shows on images whose mean is far
    above their deviation, such as temperatures in kelvin."""
    deviation, mean = torch.std_mean(images.double(), dim=(2, 3), correction=0)
    is_offset = mean.abs() > _MOST_MEAN_OVER_DEVIATION * deviation  # [images, channels]
    return bool((is_offset.sum(dim=0) < len(images) / 2).all())


def tapped(model: nn.Module, probes: Sequence[Tensor]) -> Traced:
    """`probes` are batches of the `PROBE_SIZES`. Raises if the model is not safe."""
    if not is_traceable(model):
        raise ValueError("a trace might not show all that the model does")
    traced = _trace(model)
    for size, probe in zip(PROBE_SIZES, probes, strict=True):
        inspector = _Inspector(traced, size)
        inspector.run(probe)  # with gradients, without which some layers choose another layout
    used = [id(parameter) for layer in inspector.layers for parameter in layer.parameters()]
    if sorted(used) != sorted(map(id, model.parameters())):
        raise ValueError("a parameter is used twice, or never")

    may_rearrange = inspector.images is None or _is_well_scaled(inspector.images)
    if may_rearrange:
        join_stem(traced)
    graph = traced.graph
    with graph.inserting_after(next(iter(graph.nodes))):
        tap = graph.placeholder("tap")
    for node in list(graph.nodes):
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # a tapped layer's output need not be contiguous
        layer = traced.get_submodule(node.target) if node.op == "call_module" else None
        if type(layer) in (*TAPPED, Stem):
            with graph.inserting_before(node):
                arguments = (tap, graph.get_attr(node.target), *node.args, node.meta["axes"])
                call = graph.call_method("__call__", arguments)
                if inspector.writes_in_place and isinstance(layer, SHARED):
                    call = graph.call_method("clone", (call,))  # the tap keeps the layer's output
            node.replace_all_uses_with(call)
            graph.erase_node(node)
    traced.recompile()
    dropouts = [layer for layer in inspector.layers if isinstance(layer, DROPOUTS)]
    return Traced(
        forward=traced.forward,
        floats_per_example=inspector.floats_per_example,
        may_rearrange=may_rearrange,
        has_dropout=any(layer.training and layer.p for layer in dropouts),
        buffers={buffer for layer in inspector.layers for buffer in layer.buffers()},
    )
