"""The first layers of a convolutional network, up to its first pooling.

With their few channels, they take a half to a third of the time in oneDNN's own memory layout.
"""

from collections.abc import Iterator

import torch
from torch import fx, nn


class Stem(nn.Sequential):
    """The tape runs it in that layout, for one device at a time."""


def join_stem(traced: fx.GraphModule) -> None:
    """If the graph begins with such layers, put one `Stem` in their place."""
    nodes = []
    for node, layer in _leading_layers(traced):
        nodes.append((node, layer))
        if isinstance(layer, nn.MaxPool2d):
            break
    else:
        return
    if not isinstance(nodes[0][1], nn.Conv2d):
        return
    traced.add_module("stem", Stem(*(layer for _, layer in nodes)))
    last = nodes[-1][0]
    last.target, last.args = "stem", nodes[0][0].args
    for node, _ in reversed(nodes[:-1]):
        traced.graph.erase_node(node)


def _leading_layers(traced: fx.GraphModule) -> Iterator[tuple[fx.Node, nn.Module]]:
    """Those that only feed the next one, and that oneDNN has."""
    node = next(iter(traced.graph.nodes))
    while len(node.users) == 1 and (node := next(iter(node.users))).op == "call_module":
        if not _onednn_has(layer := traced.get_submodule(str(node.target))):
            return
        yield node, layer


def _onednn_has(layer: nn.Module) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if isinstance(layer, nn.Conv2d):
        is_plain = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        return is_plain and layer.groups == 1 and layer.weight.is_cpu
    if isinstance(layer, nn.BatchNorm2d):
        return layer.affine and layer.track_running_stats and layer.training
    if isinstance(layer, nn.MaxPool2d):
        return layer.dilation == 1 and not layer.ceil_mode
    return isinstance(layer, nn.ReLU)
