"""[pooling]: Caffe's max or average pooling, for what [maxpool] and [local_avgpool] cannot express.

A window may be oblong, or with `bins` follow the input's size, as in a spatial pyramid. Without padding, Caffe keeps a
last window that starts past the image. Its maximum is the lowest float, as in Caffe, and its average is 0.
Both kinds pool one axis and then the other.
"""

from typing import NamedTuple

import numpy as np

from darknet_py.arrays import A, Host, Shape, ceil_div
from darknet_py.cfg import Section
from darknet_py.device import Window, view
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, pass_buffer, resize_output
from darknet_py.layers.caffe.common import FLOAT_MAX
from darknet_py.layers.caffe.separable import (
    SeparableLayer,
    backward_separable_layer,
    check_sides,
    forward_separable_layer,
    set_matrices,
)
from darknet_py.layers.convolutional import MAX_WINDOW


class Axis(NamedTuple):
    """The windows along one axis."""

    size: int
    stride: int
    pad: int  # at each edge


class Sweep(NamedTuple):
    """A maxpool along one axis, with the array seen as images of one row. The square window's other rows miss it."""

    input: Shape
    output: Shape
    window: Window
    result: Pair  # in the backward pass, the result's delta
    indexes: Pair


class PoolingLayer(SeparableLayer):
    average: bool
    ceil: bool
    bins: int  # windows along each axis, or 0 if the cfg gives their size
    axes: list[Axis]  # down and across
    filled: Shape  # the part of the output whose windows meet the image
    sweeps: list[Sweep]  # across, then down


def _read_axis(section: Section, name: str) -> Axis:
    size = section.integer(f"size_{name}", 1, 1, MAX_WINDOW)
    stride = section.integer(f"stride_{name}", 1, 1, MAX_WINDOW)
    return Axis(size, stride, section.integer(f"padding_{name}", 0, 0, size - 1))


def make_pooling_layer(section: Section, setup: Setup) -> PoolingLayer:
    l = PoolingLayer(POOLING, section, setup)
    l.average = section.choice("type", "max", {"max": False, "average": True})
    l.ceil = section.flag("ceil", True)
    l.bins = section.integer("bins", 0, 0, MAX_WINDOW)
    l.axes = [_read_axis(section, "y"), _read_axis(section, "x")]
    resize_pooling_layer(l, setup)
    return l


def _pyramid_axis(extent: int, bins: int) -> Axis:
    size = ceil_div(extent, bins)
    pad = ceil_div(size * bins - extent, 2)
    if pad >= size or size > MAX_WINDOW:
        raise ShapeError(f"cannot cut {extent} pixels into {bins} bins")
    return Axis(size, size, pad)


def _count_windows(l: PoolingLayer, axis: Axis, extent: int) -> int:
    slack = extent + 2 * axis.pad - axis.size
    steps = ceil_div(slack, axis.stride) if l.ceil else slack // axis.stride
    is_padded = any(each.pad for each in l.axes)
    if is_padded and steps * axis.stride >= extent + axis.pad:
        steps -= 1
    return steps + 1


def _averages(axis: Axis, extent: int, count: int) -> Host:
    """[extent][count]: the share of each pixel in each window. The padding counts, and what lies past it does not."""
    starts = np.arange(count) * axis.stride - axis.pad
    ends = np.minimum(starts + axis.size, extent + axis.pad)
    pixels = np.arange(extent)[:, None]
    shares: Host = np.where((starts <= pixels) & (pixels < ends), 1 / np.maximum(ends - starts, 1), 0)
    return shares


def _sweep(setup: Setup, rows: Shape, axis: Axis, count: int) -> Sweep:
    output = rows._replace(w=count)
    indexes = pass_buffer(setup, output, used=setup.train, dtype=np.int32)
    return Sweep(rows, output, Window(axis.size, 1, axis.stride, axis.pad), pass_buffer(setup, output), indexes)


def resize_pooling_layer(l: PoolingLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    if l.bins:
        l.axes = [_pyramid_axis(h, l.bins), _pyramid_axis(w, l.bins)]
    down, across = l.axes
    height = _count_windows(l, down, h)
    width = _count_windows(l, across, w)
    resize_output(l, setup, Shape(n, height, width, c))
    if l.average:
        check_sides(h, w)
        set_matrices(l, setup, _averages(down, h, height), _averages(across, w, width))
        return
    filled_h = min(height, ceil_div(h + down.pad, down.stride))
    filled_w = min(width, ceil_div(w + across.pad, across.stride))
    l.filled = Shape(n, filled_h, filled_w, c)
    l.sweeps = [
        _sweep(setup, Shape(n * h, 1, w, c), across, filled_w),
        _sweep(setup, Shape(n, 1, h, filled_w * c), down, filled_h),
    ]


def forward_pooling_layer(l: PoolingLayer, s: State[A]) -> None:
    if l.average:
        forward_separable_layer(l, s)
        return
    x = s.input
    for sweep in l.sweeps:
        result = s.dev.pick(*sweep.result)
        indexes = s.dev.pick(*sweep.indexes) if s.train else None
        s.dev.maxpool(x, result, indexes, sweep.input, sweep.output, sweep.window)
        x = result
    output = s.dev.pick(l.output, l.output_gpu)
    if l.filled != l.out_shape:
        s.dev.fill(output, l.out_shape.size, -FLOAT_MAX)
    s.dev.copy(x, output, view(l.filled), view(l.out_shape), l.filled)


def backward_pooling_layer(l: PoolingLayer, s: State[A]) -> None:
    if l.average:
        backward_separable_layer(l, s)
    elif s.delta:
        across, down = l.sweeps
        s.dev.copy(
            s.dev.pick(l.delta, l.delta_gpu), s.dev.pick(*down.result), view(l.out_shape), view(l.filled), l.filled
        )
        for sweep, target, add in ((down, s.dev.pick(*across.result), False), (across, s.delta.array, s.delta.add)):
            delta = s.dev.pick(*sweep.result)
            s.dev.maxpool_backward(
                delta, s.dev.pick(*sweep.indexes), target, sweep.input, sweep.output, sweep.window, add
            )


POOLING: LayerType[PoolingLayer] = LayerType(
    ("pooling",), make_pooling_layer, resize_pooling_layer, forward_pooling_layer, backward_pooling_layer
)
