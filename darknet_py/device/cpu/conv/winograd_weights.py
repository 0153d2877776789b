"""Winograd's U: the weights, transformed ahead of time and laid out for the products."""

from collections.abc import Callable
from typing import Any, NamedTuple

from darknet_py.arrays import ceil_div
from darknet_py.device import Conv, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, odd_lines
from darknet_py.device.cpu.conv import scaled
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, TRAILER, Format, Matrix
from darknet_py.device.cpu.conv.scaled import convert_panel, words
from darknet_py.device.cpu.conv.transforms import Cells, transform_weights
from darknet_py.device.cpu.conv.winograd_choice import Choice
from darknet_py.device.cpu.conv.winograd_tiles import Tiling
from darknet_py.device.cpu.runtime.launch import Kernel, Offset, Task, packed_weights, parts_for, span, workspace


class Weights(NamedTuple):
    """An array [group][cell][panel of filters][channel][filter], where the cells are taps or points."""

    data: Floats
    group_stride: int
    panel_stride: int
    cell_stride: int
    channel_stride: int


def plain_taps(weights: Any, conv: Conv) -> Weights:
    channels = conv.input.c // conv.groups
    return Weights(weights, conv.output.c // conv.groups, PANEL, channels * conv.output.c, conv.output.c)


@inline
def cells_at(weights: Weights, group: int, panel: int, channel: int) -> Cells:
    start = group * weights.group_stride + panel * weights.panel_stride + channel * weights.channel_stride
    return Cells(weights.data + start, weights.cell_stride, weights.channel_stride)


@Kernel
def _transform_weights(
    task: Task, taps: Weights, u: Weights, variant: int, groups: int, channels: int, filters: int
) -> None:
    panels = (filters + PANEL - 1) // PANEL
    first, last = span(groups * panels * channels, task.part, task.parts)
    while first < last:
        group, panel, channel = first // channels // panels, first // channels % panels, first % channels
        count = min(channels - channel, last - first)
        source, target = cells_at(taps, group, panel, channel), cells_at(u, group, panel, channel)
        transform_weights(variant, source, target, count, min(PANEL, filters - panel * PANEL))
        first += count


@Kernel
def _convert_weights(
    task: Task, format: Format, u: Weights, factors: Floats, converted: Weights, groups: int, panels: int, points: int,
    channels: int,
) -> None:  # fmt: skip
    first, last = span(groups * panels * points, task.part, task.parts)
    for i in range(first, last):
        source, target = u.data + i * u.panel_stride, converted.data + i * converted.panel_stride
        group, width = i // (points * panels), u.channel_stride
        convert_panel(format, source, factors + group * channels, target, width, channels, width)


def _u_layout(conv: Conv, tiling: Tiling, rows: int) -> Weights:
    """Of transformed weights with so many rows at each point, in the order in which the products read them."""
    filters = conv.output.c // conv.groups
    width = min(PANEL, ceil_div(filters, LANES) * LANES)  # a narrow group's panel would be mostly padding
    panel_stride = odd_lines(rows * width)
    point_stride = ceil_div(filters, PANEL) * panel_stride
    return Weights(None, tiling.n**2 * point_stride, panel_stride, point_stride, width)  # type: ignore[arg-type]


def prepare_weights(
    taps: Callable[[], Weights], conv: Conv, tiling: Tiling, choice: Choice, cache: WeightCache | None
) -> tuple[Weights, Any]:
    """The weights and their factors. `taps` launches whatever it takes to get the plain weights, and is called only
    when they are needed."""
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    u = _u_layout(conv, tiling, channels)
    floats = conv.groups * u.group_stride
    key = "winograd", tiling.variant, conv.weights, choice.format

    def transform(plain: Weights, data: Any) -> None:
        _transform_weights(
            parts_for(floats), plain, u._replace(data=data), tiling.variant, conv.groups, channels, filters
        )

    if choice.format == FLOAT32:
        return u._replace(data=packed_weights(cache, key, floats, lambda data: transform(taps(), data))), None
    converted = _u_layout(conv, tiling, words(choice.format, channels) + TRAILER)
    end = conv.groups * converted.group_stride  # the factors follow

    def convert(data: Any) -> None:
        plain = taps()
        factors = Offset(data, end)
        scaled.find_factors(
            Matrix(plain.data, plain.channel_stride, 1), factors, channels, filters, conv.groups, plain.group_stride,
            conv.window.size**2, plain.cell_stride,
        )  # fmt: skip
        transformed: Any = workspace(floats)
        transform(plain, transformed)
        arrays = u._replace(data=transformed), factors, converted._replace(data=data)
        sizes = conv.groups, ceil_div(filters, PANEL), tiling.n**2, channels
        _convert_weights(parts_for(floats), choice.format, *arrays, *sizes)

    packed = packed_weights(cache, key, end + conv.input.c, convert)
    return converted._replace(data=packed), Offset(packed, end)
