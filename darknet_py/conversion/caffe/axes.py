"""Converters of the layers that join, cut, reorder or reduce the axes of a blob. The batch always stays first."""

import itertools

from darknet_py.conversion.caffe.builder import Builder
from darknet_py.conversion.caffe.elementwise import formula
from darknet_py.errors import DarknetError

MAX_TILES = 4096
FLAT = [-1, 1, 1]  # a [reorg]'s shape


def concat(b: Builder) -> int:
    p = b.layer.concat_param
    axis = b.axis(p.concat_dim if p.HasField("concat_dim") else p.axis)
    parts = [b.swap_with_channels(blob.layer, axis) for blob in b.node.bottoms]
    return b.swap_with_channels(b.route(parts), axis)


def tile(b: Builder) -> int:
    p = b.layer.tile_param
    axis = b.axis(p.axis)
    if not 1 <= p.tiles <= MAX_TILES:
        raise DarknetError(f"needs from 1 to {MAX_TILES} tiles")
    return b.swap_with_channels(b.route([b.swap_with_channels(b.source, axis)] * p.tiles), axis)


def slice_(b: Builder) -> list[int]:
    """Equal parts stay equal after a resize, and after the last slice_point comes all the rest."""
    p = b.layer.slice_param
    axis = b.axis(p.slice_dim if p.HasField("slice_dim") else p.axis)
    source = b.swap_with_channels(b.source, axis)
    length = b.draft.shape(source).c
    count = len(b.node.tops)
    fits = len(p.slice_point) == count - 1 if p.slice_point else length % count == 0
    if not fits:
        raise DarknetError(f"cannot cut an axis of {length} into these {count} parts")
    if p.slice_point:
        cuts = [0, *p.slice_point]
        parts = [b.route([source], first_channel=a, channels=z - a) for a, z in itertools.pairwise(cuts)]
        parts.append(b.route([source], first_channel=cuts[-1]))
    else:
        parts = [b.route([source], groups=count, group_id=i) for i in range(count)]
    return [b.swap_with_channels(part, axis) for part in parts]


def permute(b: Builder) -> int:
    """The axes that the order leaves out follow it, as they were."""
    order = list(b.layer.permute_param.order)
    if len(set(order)) < len(order) or max(order, default=0) >= b.axes or order[:1] not in ([], [0]):
        raise DarknetError("needs an order of its input's axes that starts with 0")
    return b.add("permute", {"order": order + [axis for axis in range(4) if axis not in order]})


def shuffle_channel(b: Builder) -> int:
    return b.add("shuffle", {"groups": b.layer.shuffle_channel_param.group})


def _moved(axes: list[int], to: int) -> list[int]:
    """The order that puts these neighbouring axes at position `to`, and leaves the others in sequence."""
    others = [axis for axis in range(4) if axis not in axes]
    return others[:to] + axes + others[to:]


def _reshape(b: Builder, first: int, end: int, new: list[int]) -> int:
    """Axes `first` to `end` - 1 become `new`, in which 0 keeps a side and -1 takes the rest, as in [reorg]."""
    if not 0 <= first <= end <= b.axes:
        raise DarknetError("names axes that its input lacks")
    leading = [0] * first + new
    trailing = list(range(end, b.axes))
    b.axes = len(leading) + len(trailing)
    if not leading or leading[0] not in (0, 1, -1) or leading.count(-1) > 1 or b.axes > 4:
        raise DarknetError("must keep the batch, and give at most 4 axes")
    # A 0 keeps a side only in its place. So that the trailing sides follow a resize, they wait in the last places.
    last_places = list(range(4 - len(trailing), 4))
    source = b.permute(b.source, _moved(trailing, 4 - len(trailing)))
    sides = leading[1:] + [1] * (4 - b.axes) + [0] * len(trailing)
    reshaped = b.add("reorg", {"shape": sides}, after=source)
    return b.permute(reshaped, _moved(last_places, len(leading)))


def flatten(b: Builder) -> int:
    p = b.layer.flatten_param
    return _reshape(b, b.axis(p.axis), b.axis(p.end_axis) + 1, [-1])


def reshape(b: Builder) -> int:
    p = b.layer.reshape_param
    first = p.axis if p.axis >= 0 else p.axis + b.axes + 1
    return _reshape(b, first, b.axes if p.num_axes < 0 else first + p.num_axes, list(p.shape.dim))


def reduction(b: Builder) -> int:
    p = b.layer.reduction_param
    b.axes = b.axis(p.axis)
    terms = b.source
    if p.operation == p.ASUM:
        terms = formula(b, "abs")
    elif p.operation == p.SUMSQ:
        terms = formula(b, "power", power=2)
    return b.add("reduction", {"axis": b.axes, "mean": p.operation == p.MEAN, "scale": p.coeff}, after=terms)


def argmax(b: Builder) -> int:
    """Without an axis, it is over each whole image, and gives (N, 1, top_k), or with the values (N, 2, top_k)."""
    p = b.layer.argmax_param
    if p.HasField("axis"):
        axis = b.axis(p.axis)
        best = b.add("argmax", {"top_k": p.top_k, "values": p.out_max_val}, after=b.swap_with_channels(b.source, axis))
        return b.swap_with_channels(best, axis)
    flat = b.add("reorg", {"shape": FLAT})
    parts = [b.add("argmax", {"top_k": p.top_k}, after=flat)]
    if p.out_max_val:
        parts.append(b.add("argmax", {"top_k": p.top_k, "values": 1}, after=flat))
    b.axes = max(b.axes, 3)
    return b.add("reorg", {"shape": [len(parts), p.top_k, 1]}, after=b.route(parts))
