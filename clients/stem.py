"""The first layers of a convolutional network, up to its first pooling.

With their few channels, they take a half to a third of the time in oneDNN's own memory layout.
"""

import torch
from torch import fx, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available()


class Stem(nn.Sequential):
    """The tape runs it in that layout, for one device at a time."""


def join_stem(traced: fx.GraphModule) -> None:
    """If the graph begins with such layers, put one `Stem` in their place."""
    layers = _up_to_the_first_pooling(traced)
    nodes = list(layers)
    if not nodes or not isinstance(layers[nodes[0]], nn.Conv2d):
        return
    traced.add_module("stem", Stem(*layers.values()))
    nodes[-1].target, nodes[-1].args = "stem", nodes[0].args
    for node in reversed(nodes[:-1]):
        traced.graph.erase_node(node)


def pads_with_a_number_of_zeros(layer: nn.Conv1d | nn.Conv2d) -> bool:
    """Which is all that torch's own kernels do. Any other padding is a step before them."""
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _up_to_the_first_pooling(traced: fx.GraphModule) -> dict[fx.Node, nn.Module]:
    """Empty, unless each of those layers feeds only the next one, and oneDNN has them all."""
    node, layers = next(iter(traced.graph.nodes)), dict[fx.Node, nn.Module]()
    while len(node.users) == 1:
        (node,) = node.users
        if node.op != "call_module":
            break
        layers[node] = traced.get_submodule(str(node.target))
        if not _onednn_has(layers[node]):
            break
        if isinstance(layers[node], nn.MaxPool2d):
            return layers
    return {}


def _onednn_has(layer: nn.Module) -> bool:
    if not HAS_ONEDNN:
        return False
    if isinstance(layer, nn.Conv2d):
        return pads_with_a_number_of_zeros(layer) and layer.groups == 1 and layer.weight.is_cpu
    if isinstance(layer, nn.BatchNorm2d):
        return layer.affine and layer.track_running_stats and layer.training
    if isinstance(layer, nn.MaxPool2d):
        return layer.dilation == 1 and not layer.ceil_mode
    return isinstance(layer, nn.ReLU)
