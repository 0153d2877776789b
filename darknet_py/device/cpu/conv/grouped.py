"""Groups that are narrower than a vector are merged. Their weights become blocks on a diagonal, with zeros beside them:
multiplying those costs less than part-filled vectors and tiny products do."""

from collections.abc import Iterator
from typing import Any

from darknet_py.arrays import Host, Shape
from darknet_py.device import Conv, View, WeightCache
from darknet_py.device.cpu.ops.blas import copy, fill
from darknet_py.device.cpu.runtime.launch import packed_weights

MAX_FILTERS = 16  # in a merged group


def merged(conv: Conv) -> Conv:
    if conv.groups == 1 or conv.depthwise or conv.input.h * conv.input.w == 1:
        return conv
    most = max(1, MAX_FILTERS * conv.groups // conv.output.c)
    members = next(count for count in range(most, 0, -1) if conv.groups % count == 0)
    return conv._replace(groups=conv.groups // members)


def _diagonal(conv: Conv) -> Iterator[tuple[View, View, Shape]]:
    """For the i-th member of every merged group: where its weights lie, where they go in the merged weights, and their
    block, [tap][channel][merged group][filter]."""
    groups = merged(conv).groups
    members = conv.groups // groups
    taps_y, taps_x, channels, all_filters = conv.weights
    filters = all_filters // conv.groups
    block = Shape(taps_y * taps_x, channels, groups, filters)
    for i in range(members):
        plain = View(i * filters, channels * all_filters, all_filters, members * filters)
        wide = View(
            i * (channels * all_filters + filters), members * channels * all_filters, all_filters, members * filters
        )
        yield plain, wide, block


def merged_weights(weights: Host, conv: Conv, cache: WeightCache | None) -> Any:
    def pack(wide: Host) -> None:
        fill(wide, wide.size, 0.0)
        for source, target, block in _diagonal(conv):
            copy(weights, wide, source, target, block)

    return packed_weights(cache, ("merged groups",), merged(conv).weights.size, pack)


def add_diagonal(wide: Host, weight_updates: Host, conv: Conv) -> None:
    for target, source, block in _diagonal(conv):
        copy(wide, weight_updates, source, target, block, keep=1.0)
