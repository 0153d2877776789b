"""Groups that are narrower than a panel are merged. Their weights become blocks on a diagonal, with zeros beside them:
multiplying those costs less than part-filled vectors and tiny products do."""

from typing import Any

from darknet_py.arrays import Host, Shape
from darknet_py.device import Conv, View, WeightCache
from darknet_py.device.cpu.ops.blas import copy, fill
from darknet_py.device.cpu.runtime.launch import packed_weights, workspace

WIDTH = 16  # filters in a merged group, at most


def merged(conv: Conv) -> Conv:
    most = 1 if conv.depthwise or conv.input.h * conv.input.w == 1 else max(1, WIDTH * conv.groups // conv.output.c)
    return conv._replace(groups=conv.groups // next(k for k in range(most, 0, -1) if conv.groups % k == 0))


def _blocks(conv: Conv) -> list[tuple[View, View, Shape]]:
    """For each group of a merged one: where its weights lie, where they go, and [cell][channel][group][filter]."""
    groups, row = merged(conv).groups, conv.output.c
    count, channels, filters = conv.groups // groups, conv.input.c // conv.groups, row // conv.groups
    plain, wide = (View(0, rows * row, row, count * filters) for rows in (channels, count * channels))
    block = Shape(conv.window.size * (conv.window.size + conv.window.extra_width), channels, groups, filters)
    return [
        (plain._replace(start=i * filters), wide._replace(start=i * (channels * row + filters)), block)
        for i in range(count)
    ]


def blank(weights: Host, conv: Conv) -> Host:
    """Zeros, in the shape of the merged weights."""
    wide = workspace(weights.size * conv.groups // merged(conv).groups)
    fill(wide, wide.size, 0.0)
    return wide


def spread(weights: Host, conv: Conv, cache: WeightCache | None) -> Any:
    def pack(wide: Host) -> None:
        fill(wide, wide.size, 0.0)
        for source, target, block in _blocks(conv):
            copy(weights, wide, source, target, block)

    return packed_weights(cache, ("merged",), merged(conv).weights.size, pack)


def add_diagonal(wide: Host, weight_updates: Host, conv: Conv) -> None:
    for target, source, block in _blocks(conv):
        copy(wide, weight_updates, source, target, block, keep=1.0)
