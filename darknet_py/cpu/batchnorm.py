"""Batch norm's statistics and gradient."""

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.cpu.blas import clear_floats, vector_span
from darknet_py.cpu.jit import Floats
from darknet_py.cpu.parallel import Kernel, Task, parts_for, span, workspace
from darknet_py.cpu.simd import LANES, load, splat, sqrt, store
from darknet_py.device import BATCHNORM_EPSILON, Neurons


@Kernel
def _block_moments(task: Task, x: Floats, partial: Floats, rows: int, channels: int) -> None:
    """Two passes over a block that fits the cache. The mean is kept as a distance from the very first pixel."""
    first, last = span(rows, task.part, task.parts)
    means, squares = task.scratch, task.scratch + channels + LANES
    clear_floats(means, 2 * (channels + LANES))
    for row in range(first, last):
        for c in range(0, channels, LANES):
            store(means + c, load(means + c) + (load(x + row * channels + c) - load(x + c)), LANES)
    for c in range(0, channels, LANES):
        store(means + c, load(means + c) / (last - first), LANES)
    for row in range(first, last):
        for c in range(0, channels, LANES):
            distance = load(x + row * channels + c) - load(x + c) - load(means + c)
            store(squares + c, load(squares + c) + distance * distance, LANES)
    for c in range(0, channels, LANES):
        store(partial + 2 * task.part * channels + c, load(means + c), channels - c)
        store(partial + (2 * task.part + 1) * channels + c, load(squares + c), channels - c)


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
    blocks = ceil_div(shape.pixels, min(max((1 << 16) // shape.c, 128), 2048))  # short sums round little
    partial = workspace("partial", blocks * 2 * shape.c)
    _block_moments(blocks, x, partial, shape.pixels, shape.c, scratch=2 * (shape.c + LANES))
    _merge_moments(parts_for(blocks * shape.c), x, partial, mean, variance, blocks, shape.pixels, shape.c)


@Kernel
def _batchnorm_gain(task: Task, scales: Floats, variance: Floats, gain: Floats, channels: int) -> None:
    for c in range(0, channels, LANES):
        store(gain + c, load(scales + c) / sqrt(load(variance + c) + BATCHNORM_EPSILON), channels - c)


def batchnorm_gain(scales: Host, variance: Host, gain: Host, channels: int) -> None:
    _batchnorm_gain(1, scales, variance, gain, channels)


@Kernel
def _batchnorm_backward(
    task: Task, x: Floats, f: Neurons[Floats], variance: Floats, sums: Floats, delta: Floats, scale_updates: Floats,
    learns: int, rows: int, channels: int,
) -> None:  # fmt: skip
    shift, tilt = task.scratch, task.scratch + channels + LANES  # what the mean and the variance take back
    for c in range(0, channels, LANES):
        spread, products = load(variance + c) + BATCHNORM_EPSILON, load(sums + channels + c)
        store(shift + c, load(sums + c) / rows, LANES)
        store(tilt + c, products / spread / rows, LANES)
        if learns and task.part == 0:
            store(scale_updates + c, load(scale_updates + c) + products / sqrt(spread), channels - c)
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for c in range(0, channels, LANES):
            at = row * channels + c
            d = load(delta + at) - load(shift + c) - (load(x + at) - load(f.mean + c)) * load(tilt + c)
            store(delta + at, d * load(f.gain + c), channels - c)


def batchnorm_backward(
    x: Host, neurons: Neurons[Host], variance: Host, sums: Host, delta: Host, scale_updates: Host | None, shape: Shape
) -> None:
    parts, scratch = parts_for(shape.size, shape.pixels), 2 * (shape.c + LANES)
    arrays = x, neurons, variance, sums, delta, scale_updates
    _batchnorm_backward(parts, *arrays, scale_updates is not None, shape.pixels, shape.c, scratch=scratch)
