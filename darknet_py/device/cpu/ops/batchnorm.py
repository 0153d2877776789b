"""Batch norm's statistics and gradient."""

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import BATCHNORM_EPSILON, BiasActivation
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.codegen.simd import LANES, load, splat, sqrt, store
from darknet_py.device.cpu.ops.blas import clear_floats, vector_span
from darknet_py.device.cpu.ops.wide import narrow, wide, wide_bias_activation, wide_row, wide_scratch, widen
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@Kernel
def _block_moments(task: Task, x: Floats, partial: Floats, rows: int, channels: int, width: int) -> None:
    """Two passes over a block that fits the cache. The mean is kept as a distance from the very first pixel."""
    first, last = span(rows, task.part, task.parts)
    origin, means, sums = (wide_row(task, 0, width), wide_row(task, 1, width), wide_row(task, 2, width))
    widen(x, origin, channels, width)
    for second in range(2):
        result = partial + (2 * task.part + second) * channels
        clear_floats(sums, width)
        for start in range(first * channels, last * channels, width):
            count = min(width, last * channels - start)
            for c in range(0, count, LANES):
                distance = load(x + start + c) - load(origin + c)
                if second:
                    distance = (distance - load(means + c)) * (distance - load(means + c))
                store(sums + c, load(sums + c) + distance, count - c)
        narrow(sums, result, channels, width, 1.0 if second else 1 / (last - first))
        widen(result, means, channels, 0 if second else width)


@Kernel
def _merge_moments(
    task: Task, x: Floats, partial: Floats, mean: Floats, variance: Floats, blocks: int, rows: int, channels: int
) -> None:
    c0, c1 = vector_span(channels, task)
    for c in range(c0, c1, LANES):
        centre, squares = splat(0.0), splat(0.0)
        for block in range(blocks):  # Chan's update: the spread within blocks plus the spread between them
            first, last = span(rows, block, blocks)
            step, share = load(partial + 2 * block * channels + c) - centre, (last - first) / last
            centre += step * share
            squares += load(partial + (2 * block + 1) * channels + c) + step * step * (first * share)
        store(mean + c, load(x + c) + centre, c1 - c)
        store(variance + c, squares / rows, c1 - c)


def moments(x: Host, mean: Host, variance: Host, shape: Shape) -> None:
    width = wide(shape.c)
    blocks = ceil_div(shape.size, max(1 << 16, 128 * width))  # short sums round little
    partial = workspace(blocks * 2 * shape.c)
    _block_moments(blocks, x, partial, shape.pixels, shape.c, width, scratch=wide_scratch(width))
    _merge_moments(parts_for(blocks * shape.c), x, partial, mean, variance, blocks, shape.pixels, shape.c)


@Kernel
def _batchnorm_gain(task: Task, scales: Floats, variance: Floats, gain: Floats, channels: int) -> None:
    for c in range(0, channels, LANES):
        store(gain + c, load(scales + c) / sqrt(load(variance + c) + BATCHNORM_EPSILON), channels - c)


def batchnorm_gain(scales: Host, variance: Host, gain: Host, channels: int) -> None:
    _batchnorm_gain(1, scales, variance, gain, channels)


@Kernel
def _batchnorm_roll(task: Task, new: Floats, rate: Floats, rolling: Floats, channels: int, scale: float) -> None:
    for c in range(0, channels, LANES):
        store(rolling + c, load(rolling + c) * (1 - rate[0]) + load(new + c) * (rate[0] * scale), channels - c)


def batchnorm_roll(new: Host, rate: Host, rolling: Host, channels: int, scale: float) -> None:
    _batchnorm_roll(1, new, rate, rolling, channels, scale)


@Kernel
def _batchnorm_backward(
    task: Task, x: Floats, f: BiasActivation[Floats], variance: Floats, sums: Floats, delta: Floats,
    scale_updates: Floats,
    learns: int, rows: int, channels: int, width: int,
) -> None:  # fmt: skip
    shift, tilt = wide_row(task, 3, width), wide_row(task, 4, width)  # what the mean and the variance take back
    for c in range(0, channels, LANES):
        spread, products = load(variance + c) + BATCHNORM_EPSILON, load(sums + channels + c)
        store(shift + c, load(sums + c) / rows, LANES)
        store(tilt + c, products / spread / rows, LANES)
        if learns and task.part == 0:
            store(scale_updates + c, load(scale_updates + c) + products / sqrt(spread), channels - c)
    widen(shift, shift, channels, width)
    widen(tilt, tilt, channels, width)
    f = wide_bias_activation(task, f, channels, width)
    first, last = span(rows, task.part, task.parts)
    for start in range(first * channels, last * channels, width):
        count = min(width, last * channels - start)
        for c in range(0, count, LANES):
            d = load(delta + start + c) - load(shift + c) - (load(x + start + c) - load(f.mean + c)) * load(tilt + c)
            store(delta + start + c, d * load(f.gain + c), count - c)


def batchnorm_backward(
    x: Host,
    bias_activation: BiasActivation[Host],
    variance: Host,
    sums: Host,
    delta: Host,
    scale_updates: Host | None,
    shape: Shape,
) -> None:
    arrays, width = (x, bias_activation, variance, sums, delta, scale_updates, scale_updates is not None), wide(shape.c)
    parts = parts_for(shape.size, shape.pixels)
    _batchnorm_backward(parts, *arrays, shape.pixels, shape.c, width, scratch=wide_scratch(width))
