"""The layers as inference runs them: copies are left out, shortcuts and pooling are fused, and buffers are shared."""

import copy
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple, TypeGuard

from darknet_py.arrays import Shape
from darknet_py.device import POOL_2X2, Activation, View, view
from darknet_py.layer import Layer
from darknet_py.layers.convolutional import CONVOLUTIONAL, ConvolutionalLayer
from darknet_py.layers.maxpool import MaxpoolLayer
from darknet_py.layers.route import RouteLayer
from darknet_py.layers.shortcut import ShortcutLayer
from darknet_py.network import Network
from darknet_py.plan.memory import Alias, find_home, share_buffers


class Plan(NamedTuple):
    layers: dict[int, Layer]  # those that run, in order, by the index of the layer whose output each makes
    outputs: list[Layer]


def _only_copies(l: Layer) -> bool:
    return l.type.names[0] == "dropout" or (isinstance(l, RouteLayer) and len(l.sources) == 1 and not l.sliced)


def _fuse_shortcut(l: Layer, layers: dict[int, Layer], readers: Counter[int]) -> None:
    """A convolution that only this shortcut reads takes its place, and adds the other input as it stores."""
    if not isinstance(l, ShortcutLayer) or l.weighting or len(l.terms) != 2 or l.activation >= Activation.RAMP:
        return
    if any(term.shape != l.out_shape or term.scale != 1 for term in l.terms):
        return
    for source, other in (l.sources, l.sources[::-1]):
        if (
            isinstance(conv := layers.get(source), ConvolutionalLayer)
            and readers[source] == 1
            and not (conv.shortcut or conv.halved)
        ):
            conv.index, conv.sources, conv.shortcut = l.index, [*conv.sources, other], l.activation
            layers[l.index] = layers.pop(source)
            return


def _fuse_maxpool(l: Layer, layers: dict[int, Layer], readers: Counter[int]) -> None:
    conv, (_, h, w, _) = layers.get(l.sources[0]), l.in_shape
    if not isinstance(l, MaxpoolLayer) or l.window != POOL_2X2 or h % 2 or w % 2 or readers[l.sources[0]] > 1:
        return
    if isinstance(conv, ConvolutionalLayer) and not conv.shortcut and not conv.halved:
        layers[l.index] = layers.pop(conv.index)
        conv.index, conv.halved, conv.output, conv.output_gpu = l.index, True, l.output, l.output_gpu
        conv.out_shape = l.out_shape


def _is_plain_convolution(l: Layer | None) -> TypeGuard[ConvolutionalLayer]:
    return isinstance(l, ConvolutionalLayer) and l.type is CONVOLUTIONAL and not l.shortcut


def _find_homes(layers: dict[int, Layer], kept: Collection[int]) -> dict[int, Alias]:
    """Convolutions can write and read some channels of a wider array. So one that a route joins writes straight into
    it, as does a route that is joined in turn; and a route that takes a slice is only a view."""
    homes, readers = dict[int, Alias](), defaultdict[int, list[Layer]](list)
    for l in layers.values():
        for source in l.sources:
            readers[source].append(l)

    def can_be_a_view(i: int) -> bool:
        return i not in kept and all(isinstance(l, RouteLayer) or _is_plain_convolution(l) for l in readers[i])

    for l in (l for l in reversed(layers.values()) if isinstance(l, RouteLayer)):
        if l.sliced and len(l.sources) == 1 and l.sources[0] >= 0 and can_be_a_view(l.index):
            homes[l.index] = Alias(l.sources[0], l.parts[0][2].start)
        for i, (*_, target) in zip(l.sources, l.parts, strict=True) if not l.sliced else ():
            writer = layers.get(i)
            joins = isinstance(writer, RouteLayer) and not writer.sliced
            if (joins or (_is_plain_convolution(writer) and not writer.halved)) and can_be_a_view(i):
                homes.setdefault(i, Alias(l.index, target.start))
    return homes


def _skip_copies(l: RouteLayer, layers: dict[int, Layer], homes: dict[int, Alias]) -> None:
    """Leave a route the parts that are not in place already, and tell it where its arrays now lie."""

    def moved(at: View, i: int, shape: Shape) -> View:
        return view(shape._replace(c=layers[find_home(homes, i).owner].out_shape.c), at.start) if i in homes else at

    parts = [
        (i, (shape, block, moved(source, i, shape), moved(target, l.index, l.out_shape)))
        for i, (shape, block, source, target) in zip(l.sources, l.parts, strict=True)
        if homes.get(i) != (l.index, target.start) and homes.get(l.index) != (i, source.start)
    ]
    l.sources, l.parts = [i for i, _ in parts], [part for _, part in parts]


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
        _fuse_maxpool(l, layers, readers)
    homes = _find_homes(layers, kept) if net.input_gpu is None else {}  # OpenCL's buffers have no such views
    share_buffers(list(layers.values()), "output", kept, homes)
    for l in layers.values():
        if isinstance(l, RouteLayer):
            _skip_copies(l, layers, homes)
    return Plan(layers, [layers[i] for i in kept])
