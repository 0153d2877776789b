"""Passes that move or add floats."""

from darknet_py.arrays import Host, Shape
from darknet_py.device import RAMPS, Activation, View
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, load, splat, store, transpose_square, where
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@inline
def vector_span(count: int, task: Task) -> tuple[int, int]:
    """A task's share of range(count), cut at whole vectors."""
    first, last = span((count + LANES - 1) // LANES, task.part, task.parts)
    return first * LANES, min(last * LANES, count)


@inline
def copy_floats(x: Floats, y: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store(y + i, load(x + i), count - i)


@inline
def clear_floats(y: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store(y + i, 0.0, count - i)


@Kernel
def _fill(task: Task, y: Floats, count: int, value: float) -> None:
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        store(y + i, value, last - i)


def fill(y: Host, count: int, value: float) -> None:
    _fill(parts_for(count), y, count, value)


@Kernel
def _copy(
    task: Task, x: Floats, y: Floats, source: View, target: View, block: Shape, scale: float, keep: float, shift: float
) -> None:
    # A single run of floats is shared out along itself, any other block by rows.
    run = block.n * block.h * block.w == 1
    first, last = (0, 1) if run else span(block.n * block.h, task.part, task.parts)
    c0, c1 = vector_span(block.c, task) if run else (0, block.c)
    a, b, offset = splat(scale), splat(keep), splat(shift)
    for line in range(first, last):
        n, row = divmod(line, block.h)
        for column in range(block.w):
            old = x + source.start + n * source.image + row * source.row + column * source.pixel
            new = y + target.start + n * target.image + row * target.row + column * target.pixel
            for c in range(c0, c1, LANES):
                value = load(old + c) * a + offset
                store(new + c, value + load(new + c) * b if keep else value, c1 - c)


def copy(
    x: Host, y: Host, source: View, target: View, block: Shape,
    scale: float = 1.0, keep: float = 0.0, shift: float = 0.0,
) -> None:  # fmt: skip
    n, h, w, c = block
    if source.pixel == target.pixel == c:  # merge the axes that are contiguous on both sides
        w, c = 1, w * c
        if source.row == target.row == c and source.image == target.image == h * c:
            n, h, c = 1, 1, block.size
    _copy(parts_for(block.size), x, y, source, target, (n, h, w, c), scale, keep, shift)


@Kernel
def _add(task: Task, x: Floats, residual: Floats, y: Floats, count: int, slope: float) -> None:
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        total = load(x + i) + load(residual + i)
        store(y + i, where(total > 0, total, total * slope), last - i)


def add(x: Host, residual: Host, y: Host, count: int, activation: int) -> None:
    _add(parts_for(count), x, residual, y, count, RAMPS[Activation(activation)])


@Kernel
def _multiply(task: Task, x: Floats, factors: Floats, y: Floats, shape: Shape, at: View, spread: int, add: int) -> None:
    first, last = span(shape.n * shape.h, task.part, task.parts)
    for line in range(first, last):
        n, row = divmod(line, shape.h)
        for column in range(shape.w):
            i, factor = (line * shape.w + column) * shape.c, factors + at.start + n * at.image + row * at.row
            factor = factor + column * at.pixel
            for c in range(0, shape.c, LANES):
                value = load(x + i + c) * (splat(factor[0]) if spread else load(factor + c))
                store(y + i + c, value + load(y + i + c) if add else value, shape.c - c)


def multiply(x: Host, factors: Host, y: Host, shape: Shape, at: View, spread: bool, add: bool) -> None:
    _multiply(parts_for(shape.size, shape.n * shape.h), x, factors, y, shape, at, spread, add)


@Kernel
def _transpose(task: Task, x: Floats, y: Floats, count: int, rows: int, columns: int) -> None:
    down, across = (rows + LANES - 1) // LANES, (columns + LANES - 1) // LANES
    first, last = span(count * down * across, task.part, task.parts)
    for square in range(first, last):
        matrix, rest = divmod(square, down * across)
        i, j = rest // across * LANES, rest % across * LANES
        start = matrix * rows * columns
        transpose_square(x + start + i * columns + j, columns, y + start + j * rows + i, rows, rows - i, columns - j)


def transpose(x: Host, y: Host, count: int, rows: int, columns: int, add: bool = False) -> None:
    size = count * rows * columns
    if rows > 1 and columns > 1:
        target = workspace(size) if add else y
        _transpose(parts_for(size), x, target, count, rows, columns)
        if not add:
            return
        x = target
    copy(x, y, View(), View(), Shape(1, 1, 1, size), keep=add)


@Kernel
def _sum_parts(task: Task, partial: Floats, y: Floats, parts: int, count: int, add: int) -> None:
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        total = load(y + i) if add else splat(0.0)
        for part in range(parts):
            total += load(partial + part * count + i)
        store(y + i, total, last - i)


def sum_parts(partial: Host, y: Host, parts: int, count: int, add: bool) -> None:
    """The second stage of a reduction: y = the sum of partial[parts][count], always in the same order."""
    _sum_parts(parts_for(parts * count), partial, y, parts, count, add)
