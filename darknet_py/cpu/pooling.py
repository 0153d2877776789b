"""Max and average pooling."""

import math

from darknet_py.arrays import Host, Shape
from darknet_py.cpu.blas import clear_floats
from darknet_py.cpu.jit import Floats, Ints
from darknet_py.cpu.parallel import Kernel, Task, parts_for, span
from darknet_py.cpu.simd import LANES, equal_ints, load, splat, store, store_ints, where
from darknet_py.device import Window


@Kernel
def _maxpool(task: Task, x: Floats, y: Floats, indexes: Ints, keep: int, big: Shape, small: Shape, win: Window) -> None:
    first, last = span(small.n * small.h, task.part, task.parts)
    for line in range(first, last):
        n, top = line // small.h, line % small.h * win.stride_y - win.pad
        ky0, ky1 = max(0, -top), min(win.size, big.h - top)
        for column in range(small.w):
            left = column * win.stride_x - win.pad
            kx0, kx1 = max(0, -left), min(win.size, big.w - left)
            corner, at = x + ((n * big.h + top) * big.w + left) * big.c, (line * small.w + column) * big.c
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


def maxpool(x: Host, y: Host, indexes: Host | None, input: Shape, output: Shape, window: Window) -> None:
    _maxpool(parts_for(input.size, output.n * output.h), x, y, indexes, indexes is not None, input, output, window)


@Kernel
def _maxpool_backward(
    task: Task, delta: Floats, indexes: Ints, x_delta: Floats, big: Shape, small: Shape, win: Window, add: int
) -> None:
    """Each input cell asks the windows that cover it whether it won, so no two tasks write one cell."""
    first, last = span(big.n * big.h, task.part, task.parts)
    for line in range(first, last):
        n, y = line // big.h, line % big.h + win.pad
        row0, row1 = max(0, (y - win.size) // win.stride_y + 1), min(small.h, y // win.stride_y + 1)
        column0, column1 = 0, 0
        for x in range(win.pad, big.w + win.pad):
            while column0 * win.stride_x + win.size <= x:
                column0 += 1
            while column1 * win.stride_x <= x and column1 < small.w:
                column1 += 1
            target = x_delta + (line * big.w + x - win.pad) * big.c
            for c in range(0, big.c, LANES):
                total = load(target + c) if add else splat(0.0)
                for row in range(row0, row1):
                    for column in range(column0, column1):
                        at = ((n * small.h + row) * small.w + column) * big.c + c
                        cell = (y - row * win.stride_y) * win.size + x - column * win.stride_x
                        total += where(equal_ints(indexes + at, cell), load(delta + at), 0)
                store(target + c, total, big.c - c)


def maxpool_backward(
    delta: Host, indexes: Host, x_delta: Host, input: Shape, output: Shape, window: Window, add: bool
) -> None:
    _maxpool_backward(parts_for(input.size, input.n * input.h), delta, indexes, x_delta, input, output, window, add)


@Kernel
def _avgpool(task: Task, x: Floats, y: Floats, shape: Shape) -> None:
    first, last = span(shape.n, task.part, task.parts)
    for n in range(first, last):
        clear_floats(y + n * shape.c, shape.c)
        for row in range(n * shape.h, (n + 1) * shape.h):  # a sum of row sums rounds less than one long sum
            for c in range(0, shape.c, LANES):
                total = splat(0.0)
                for column in range(shape.w):
                    total += load(x + (row * shape.w + column) * shape.c + c)
                store(y + n * shape.c + c, load(y + n * shape.c + c) + total / (shape.h * shape.w), shape.c - c)


def avgpool(x: Host, y: Host, shape: Shape) -> None:
    _avgpool(parts_for(shape.size, shape.n), x, y, shape)
