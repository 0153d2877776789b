"""A second list of layers, for inference: copies are left out, shortcuts are fused, and buffers are shared."""

import copy
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from darknet_py.device import Activation
from darknet_py.layer import Layer
from darknet_py.layers.convolutional import ConvolutionalLayer
from darknet_py.layers.route import RouteLayer
from darknet_py.layers.shortcut import ShortcutLayer
from darknet_py.network import Network
from darknet_py.sharing import share_buffers


class Plan(NamedTuple):
    layers: dict[int, Layer]  # those that run, in order, by the index of the layer whose output each makes
    outputs: list[Layer]


def _only_copies(l: Layer) -> bool:
    return l.type.names[0] == "dropout" or (isinstance(l, RouteLayer) and len(l.sources) == l.groups == 1)


def _fuse_shortcut(l: Layer, layers: dict[int, Layer], readers: Counter[int]) -> None:
    """A convolution that only this shortcut reads takes its place, and adds the other input as it stores."""
    if not isinstance(l, ShortcutLayer) or l.weighting or len(l.terms) != 2 or l.activation >= Activation.RAMP:
        return
    if any(term.shape != l.out_shape or term.scale != 1 for term in l.terms):
        return
    for source, other in (l.sources, l.sources[::-1]):
        if isinstance(conv := layers.get(source), ConvolutionalLayer) and readers[source] == 1 and not conv.shortcut:
            conv.index, conv.sources, conv.shortcut = l.index, [*conv.sources, other], l.activation
            layers[l.index] = layers.pop(source)
            return


def make_plan(net: Network, wanted: Collection[int]) -> Plan:
    origin, layers = {-1: -1}, {}
    for l in net.layers[: max(wanted) + 1]:
        sources = [origin[i] for i in l.sources]
        origin[l.index] = sources[0] if _only_copies(l) and (sources[0] >= 0 or l.index not in wanted) else l.index
        if origin[l.index] == l.index:
            layers[l.index] = copy.copy(l)
            layers[l.index].sources = sources
    kept = [origin[i] for i in wanted]
    readers = Counter(kept)
    for l in reversed(list(layers.values())):
        if readers[l.index]:
            readers.update(l.sources)
        else:
            del layers[l.index]
    for l in list(layers.values()):
        _fuse_shortcut(l, layers, readers)
    share_buffers(list(layers.values()), "output", kept)
    return Plan(layers, [layers[i] for i in kept])
