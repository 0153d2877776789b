"""Max and average pooling."""

import math

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import Window
from darknet_py.device.cpu.codegen.jit import Floats, Ints, inline
from darknet_py.device.cpu.codegen.simd import LANES, LINE, Vec, as_ints, load, splat, store, store_ints, where
from darknet_py.device.cpu.ops.blas import clear_floats
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span
from darknet_py.device.threads import get_threads


@inline
def maxpool_2x2(x: Floats, down: int, across: int, y: Floats, pitch: int, pixels: int, channels: int) -> None:
    """Of two rows, for a convolution that has just made them."""
    for pixel in range(pixels):
        for c in range(0, channels, LANES):
            best, corner = splat(-math.inf), x + 2 * pixel * across + c
            for value in (load(corner), load(corner + across), load(corner + down), load(corner + down + across)):
                best = where(value > best, value, best)
            store(y + pixel * pitch + c, best, channels - c)


@inline
def _windows(
    x: Floats,
    y: Floats,
    indexes: Ints,
    keep: int,
    big: Shape,
    win: Window,
    count: int,
    cells: tuple[int, int, int, int],
) -> None:
    """Some windows along a row, of which the same cells are inside: rows ky0 to ky1 and columns kx0 to kx1."""
    ky0, ky1, kx0, kx1 = cells
    for column in range(count):
        corner, at = x + column * win.stride_x * big.c, column * big.c
        for c in range(0, big.c, LANES):
            best, index = splat(-math.inf), splat(ky0 * win.size + kx0)
            for ky in range(ky0, ky1):
                for kx in range(kx0, kx1):
                    value = load(corner + (ky * big.w + kx) * big.c + c)
                    index = where(value > best, ky * win.size + kx, index)
                    best = where(value > best, value, best)
            store(y + at + c, best, big.c - c)
            if keep:
                store_ints(indexes + at + c, index, big.c - c)


@Kernel
def _maxpool(task: Task, x: Floats, y: Floats, indexes: Ints, keep: int, big: Shape, small: Shape, win: Window) -> None:
    first, last = span(small.n * small.h, task.part, task.parts)
    outer = min(small.w, (big.w + win.pad - win.size) // win.stride_x + 1)
    for line in range(first, last):
        n, top, column = line // small.h, line % small.h * win.stride_y - win.pad, 0
        while column < small.w:
            left, at = column * win.stride_x - win.pad, (line * small.w + column) * big.c
            cells = max(0, -top), min(win.size, big.h - top), max(0, -left), min(win.size, big.w - left)
            corner, count = x + ((n * big.h + top) * big.w + left) * big.c, max(1, outer - column) if left >= 0 else 1
            if cells[0] + cells[2] == 0 and cells[1] == cells[3] == 2:  # the common windows get unrolled loops
                _windows(corner, y + at, indexes + at, keep, big, win, count, (0, 2, 0, 2))
            elif cells[0] + cells[2] == 0 and cells[1] == cells[3] == 3:
                _windows(corner, y + at, indexes + at, keep, big, win, count, (0, 3, 0, 3))
            else:
                _windows(corner, y + at, indexes + at, keep, big, win, count, cells)
            column += count


def maxpool(x: Host, y: Host, indexes: Host | None, input: Shape, output: Shape, window: Window) -> None:
    parts = parts_for(output.size * window.size**2, output.n * output.h)
    _maxpool(parts, x, y, indexes, indexes is not None, input, output, window)


@Kernel
def _maxpool_backward(
    task: Task, delta: Floats, indexes: Ints, x_delta: Floats, big: Shape, small: Shape, win: Window, add: int
) -> None:
    """A task takes whole images, or else one image's channels, so no two write one cell."""
    shares, offsets, row_size = min(task.parts, big.n), as_ints(task.scratch), big.w * big.c
    first, last = span(big.n, task.part % shares, shares)
    c0, c1 = span((big.c + LINE - 1) // LINE, task.part // shares, task.parts // shares)
    c0, c1 = c0 * LINE, min(c1 * LINE, big.c)
    for cell in range(win.size * win.size):
        offsets[cell] = cell // win.size * row_size + cell % win.size * big.c
    for n in range(first, last):
        image, cleared = x_delta + n * big.h * row_size, big.h * add
        for row in range(small.h):
            top = row * win.stride_y - win.pad
            reach = max(cleared, big.h if row == small.h - 1 else min(big.h, top + win.size))
            if c1 - c0 == big.c:  # zero the rows just ahead of the windows, so that they stay in the cache
                clear_floats(image + cleared * row_size, (reach - cleared) * row_size)
            else:
                for pixel in range(cleared * big.w, reach * big.w):
                    clear_floats(image + pixel * big.c + c0, c1 - c0)
            cleared = reach
            for column in range(small.w):
                corner = image + top * row_size + (column * win.stride_x - win.pad) * big.c
                at = ((n * small.h + row) * small.w + column) * big.c
                for c in range(c0, c1):
                    corner[offsets[indexes[at + c]] + c] += delta[at + c]


def maxpool_backward(
    delta: Host, indexes: Host, x_delta: Host, input: Shape, output: Shape, window: Window, add: bool
) -> None:
    parts = parts_for(input.size, max(input.n, input.c // LINE * input.n))
    parts = min(parts, input.n) if input.n >= get_threads() or parts < input.n else parts // input.n * input.n
    _maxpool_backward(parts, delta, indexes, x_delta, input, output, window, add, scratch=window.size**2)


@inline
def sum_pixels(x: Floats, pixels: int, pitch: int) -> Vec:
    """Of one vector of channels, along a row."""
    total = splat(0.0)
    for i in range(pixels):
        total += load(x + i * pitch)
    return total


@Kernel
def _avgpool(task: Task, x: Floats, y: Floats, shape: Shape) -> None:
    vectors = (shape.c + LANES - 1) // LANES
    first, last = span(shape.n * vectors, task.part, task.parts)
    while first < last:  # takes some channels of one image
        n, c0 = first // vectors, first % vectors * LANES
        c1 = min(shape.c, c0 + (last - first) * LANES)
        clear_floats(y + n * shape.c + c0, c1 - c0)
        for row in range(n * shape.h, (n + 1) * shape.h):  # a sum of row sums rounds less than one long sum
            for c in range(c0, c1, LANES):
                total = sum_pixels(x + row * shape.w * shape.c + c, shape.w, shape.c)
                store(y + n * shape.c + c, load(y + n * shape.c + c) + total / (shape.h * shape.w), c1 - c)
        first = (n + 1) * vectors


def avgpool(x: Host, y: Host, shape: Shape) -> None:
    _avgpool(parts_for(shape.size, ceil_div(shape.n * shape.c, 4 * LINE)), x, y, shape)
