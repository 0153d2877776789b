"""Layer norm over the channels of each pixel, without its scales and biases."""

import math

from darknet_py.arrays import Host, Shape
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, Vec, load, splat, store
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


@inline
def _sum_lanes(sums: Vec, scratch: Floats) -> float:
    store(scratch, sums, LANES)
    total = 0.0
    for lane in range(LANES):
        total += scratch[lane]
    return total


@inline
def _mean(x: Floats, count: int, scratch: Floats) -> float:
    whole = count - count % LANES
    sums = splat(0.0)
    for i in range(0, whole, LANES):
        sums += load(x + i)
    total = _sum_lanes(sums, scratch)
    for i in range(whole, count):
        total += x[i]
    return total / count


@inline
def _mean_product(a: Floats, b: Floats, shift: float, count: int, scratch: Floats) -> float:
    """The mean of (a - shift) * (b - shift)."""
    whole = count - count % LANES
    sums = splat(0.0)
    for i in range(0, whole, LANES):
        sums += (load(a + i) - shift) * (load(b + i) - shift)
    total = _sum_lanes(sums, scratch)
    for i in range(whole, count):
        total += (a[i] - shift) * (b[i] - shift)
    return total / count


@Kernel
def _layernorm(task: Task, x: Floats, y: Floats, gains: Floats, pixels: int, channels: int, epsilon: float) -> None:
    first, last = span(pixels, task.part, task.parts)
    for pixel in range(first, last):
        at = pixel * channels
        mean = _mean(x + at, channels, task.scratch)
        gain = 1 / math.sqrt(_mean_product(x + at, x + at, mean, channels, task.scratch) + epsilon)
        gains[pixel] = gain
        for c in range(0, channels, LANES):
            store(y + at + c, (load(x + at + c) - mean) * gain, channels - c)


def layernorm(x: Host, y: Host, gains: Host, shape: Shape, epsilon: float) -> None:
    _layernorm(parts_for(shape.size, shape.pixels), x, y, gains, shape.pixels, shape.c, epsilon, scratch=LANES)


@Kernel
def _layernorm_backward(
    task: Task, y: Floats, gains: Floats, delta: Floats, x_delta: Floats, pixels: int, channels: int, add: int
) -> None:
    first, last = span(pixels, task.part, task.parts)
    for pixel in range(first, last):
        at = pixel * channels
        shift = _mean(delta + at, channels, task.scratch)  # what the mean takes back
        tilt = _mean_product(delta + at, y + at, 0.0, channels, task.scratch)  # and the variance
        for c in range(0, channels, LANES):
            value = (load(delta + at + c) - shift - load(y + at + c) * tilt) * gains[pixel]
            store(x_delta + at + c, value + load(x_delta + at + c) if add else value, channels - c)


def layernorm_backward(y: Host, gains: Host, delta: Host, x_delta: Host, shape: Shape, add: bool) -> None:
    parts = parts_for(shape.size, shape.pixels)
    _layernorm_backward(parts, y, gains, delta, x_delta, shape.pixels, shape.c, add, scratch=LANES)
