"""Proves that a model treats each example on its own, and taps its layers if it does.

A shared pass is right only then. With BatchNorm, say, it would be wrong without any sign, so
nothing counts as safe unless it is listed.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from .purity import FUNCTIONS, LAYERS, METHODS, TAPPED, is_traceable

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.iadd)
_PROBE_SIZES = (7, 11)  # two, so that no size written in the model passes for the batch's

Tap = Callable[[nn.Module, Tensor], Tensor]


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
    return fx.GraphModule(root, graph)


class _Inspector(fx.Interpreter):
    """Runs the graph once, and raises at the first step that might mix examples."""

    def __init__(self, graph: fx.GraphModule, examples: int) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self.examples, self.floats_per_example, self.writes_in_place = examples, 0, False
        self.layers: list[nn.Module] = []

    def run_node(self, node: fx.Node) -> Any:
        versions = {n: v._version for n, v in self.env.items() if isinstance(v, Tensor)}
        value = super().run_node(node)
        for overwritten in (n for n, version in versions.items() if self.env[n]._version > version):
            self.writes_in_place = True
            if overwritten not in self.user_to_last_uses.get(node, ()):
                raise ValueError(f"{node.target} overwrites a value that is used again")
        if node.op == "call_module":
            self.layers.append(self.submodules[str(node.target)])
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
                plain = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
                return plain and value.ndim == layer.weight.ndim
            if isinstance(layer, nn.Softmax | nn.LogSoftmax):
                return layer.dim is not None and layer.dim % value.ndim != 0
            return value.ndim > isinstance(layer, nn.Linear)
        if node.target in (functional.softmax, functional.log_softmax):
            axis = node.kwargs.get("dim")
            return isinstance(axis, int) and axis % value.ndim != 0
        if node.target in _ARITHMETIC:
            return all(self.env[source].ndim == value.ndim for source in node.all_input_nodes)
        return node.op in ("placeholder", "output") or node.target in (*FUNCTIONS, *METHODS)


def tapped(model: nn.Module, example: Tensor) -> tuple[Callable[[Tensor, Tap], Tensor], int]:
    """The model as `forward(inputs, tap)`, which calls `tap(layer, inputs)` for each layer with
    weights, and the floats that an example takes in a pass. Raises if the model is not safe."""
    if not is_traceable(model):
        raise ValueError("a trace might not show all that the model does")
    traced = _trace(model)
    for size in _PROBE_SIZES:
        inspector = _Inspector(traced, size)
        with torch.no_grad():
            inspector.run(example.expand(size, *example.shape[1:]).contiguous())
    used = [id(parameter) for layer in inspector.layers for parameter in layer.parameters()]
    if sorted(used) != sorted(map(id, model.parameters())):
        raise ValueError("a parameter is used twice, or never")

    graph = traced.graph
    with graph.inserting_after(next(iter(graph.nodes))):
        tap = graph.placeholder("tap")
    for node in list(graph.nodes):
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # a tapped layer's output need not be contiguous
        if node.op == "call_module" and type(traced.get_submodule(node.target)) in TAPPED:
            with graph.inserting_before(node):
                call = graph.call_method("__call__", (tap, graph.get_attr(node.target), *node.args))
                if inspector.writes_in_place:  # the tap must keep the layer's own output
                    call = graph.call_method("clone", (call,))
            node.replace_all_uses_with(call)
            graph.erase_node(node)
    traced.recompile()
    return traced.forward, inspector.floats_per_example
