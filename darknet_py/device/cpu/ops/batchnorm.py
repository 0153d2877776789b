"""Batch norm's statistics and gradient."""

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import BATCHNORM_EPSILON, BiasActivation
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, load, prefetch, splat, sqrt, store
from darknet_py.device.cpu.ops.blas import clear_floats, vector_span
from darknet_py.device.cpu.ops.pixel_runs import (
    fold_sums,
    run_length,
    scratch_floats,
    scratch_run,
    tile_bias_activation,
    tile_channels,
)
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@inline
def _sum_distances(x: Floats, count: int, origin: Floats, means: Floats, sums: Floats, run: int, squared: bool) -> None:
    """Of x from the origin, or the squared ones from origin + means. The last three arrays are runs."""
    clear_floats(sums, run)
    for start in range(0, count, run):
        length = min(run, count - start)
        for c in range(0, length, LANES):
            distance = load(x + start + c) - load(origin + c)
            if squared:
                distance -= load(means + c)
                distance *= distance
                prefetch(x + count + start + c)  # this pass reads only the cache, so the next block can be on its way
            store(sums + c, load(sums + c) + distance, length - c)


@Kernel
def _block_moments(task: Task, x: Floats, partial: Floats, rows: int, channels: int, run: int) -> None:
    """partial[task] gets the mean of a block that fits the cache, and its sum of squared deviations.

    The mean is kept as a distance from the very first pixel, so that a large one costs no precision.
    """
    first, last = span(rows, task.part, task.parts)
    block, count = x + first * channels, (last - first) * channels
    mean = partial + 2 * task.part * channels
    origin, means, sums = scratch_run(task, 0, run), scratch_run(task, 1, run), scratch_run(task, 2, run)
    tile_channels(x, origin, channels, run)
    _sum_distances(block, count, origin, means, sums, run, False)
    fold_sums(sums, mean, channels, run, 1 / (last - first))
    tile_channels(mean, means, channels, run)
    _sum_distances(block, count, origin, means, sums, run, True)
    fold_sums(sums, mean + channels, channels, run, 1.0)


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
    run = run_length(shape.c)
    blocks = ceil_div(shape.size, max(1 << 16, 128 * run))  # short sums round little
    partial = workspace(blocks * 2 * shape.c)
    _block_moments(blocks, x, partial, shape.pixels, shape.c, run, scratch=scratch_floats(run))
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
    learns: int, rows: int, channels: int, run: int,
) -> None:  # fmt: skip
    """Through the mean and the variance, each delta loses offset + slope * (x - mean)."""
    offset, slope = scratch_run(task, 3, run), scratch_run(task, 4, run)
    for c in range(0, channels, LANES):
        spread, products = load(variance + c) + BATCHNORM_EPSILON, load(sums + channels + c)
        store(offset + c, load(sums + c) / rows, LANES)
        store(slope + c, products / spread / rows, LANES)
        if learns and task.part == 0:
            store(scale_updates + c, load(scale_updates + c) + products / sqrt(spread), channels - c)
    tile_channels(offset, offset, channels, run)
    tile_channels(slope, slope, channels, run)
    f = tile_bias_activation(task, f, channels, run)
    first, last = span(rows, task.part, task.parts)
    for start in range(first * channels, last * channels, run):
        count = min(run, last * channels - start)
        for c in range(0, count, LANES):
            d = load(delta + start + c) - load(offset + c) - (load(x + start + c) - load(f.mean + c)) * load(slope + c)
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
    arrays = x, bias_activation, variance, sums, delta, scale_updates, scale_updates is not None
    run = run_length(shape.c)
    parts = parts_for(shape.size, shape.pixels)
    _batchnorm_backward(parts, *arrays, shape.pixels, shape.c, run, scratch=scratch_floats(run))
