"""Matrix products whose operands are scaled and converted first: those of `int16` and of `fast_inner_product`.

Both formats round in proportion to the norms of a row of A and a column of B, and not to each term. So:

1. Each row of B is divided by its mean magnitude, its factor, and A's column is multiplied by that. Then a large input
   with small weights does not drown out the others. This is known as inside scaling.
2. Each row of A and each column of B is scaled to a bounded norm. The microkernel takes these scales off again.

B is converted when it is packed, and A as it is used.
"""

import math
from typing import Any

import numpy as np

from darknet_py.arrays import Host, ceil_div
from darknet_py.device.cpu.codegen.jit import Floats, indirect, inline, jitable, routine
from darknet_py.device.cpu.codegen.simd import (
    LANES,
    LINE,
    Vec,
    clip,
    first_lanes,
    load,
    magnitude,
    odd_lines,
    splat,
    sqrt,
    store,
    sum_lanes,
    where,
)
from darknet_py.device.cpu.conv.epilogue import block_store
from darknet_py.device.cpu.conv.gemm import (
    GEMM_SCRATCH,
    SMALL_B,
    Product,
    block_depth,
    pack_panels,
    packed_width,
    panel_prefetching,
)
from darknet_py.device.cpu.conv.microkernel import PANEL, TRAILER, Depth, Format, Matrix, Panel, multiply_panel
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span

ROW_NORM = 32700.0  # which int16 can hold
TINY = 1e-37  # the least scale, which zeros get
ROWS_FLOATS = 3072  # of A that are converted at a time, so that they stay in the first-level cache between the steps


@jitable
def words(format: Format, depth: int) -> int:
    """The 32-bit words that hold so many values. The trailer follows them."""
    return (depth + format.values - 1) // format.values * format.words


@jitable
def row_words(format: Format, depth: int) -> int:
    """Room for a converted row, its trailer and the overhang of its last store."""
    return odd_lines(words(format, depth) + TRAILER + LANES * format.words // format.values)


@indirect
def _convert_rows(
    address: int, x: Floats, x_stride: int, factors: Floats, y: Floats, y_stride: int, rows: int, depth: int
) -> None: ...


@inline
def convert_rows(
    format: Format, x: Floats, x_stride: int, factors: Floats, y: Floats, y_stride: int, rows: int, depth: int
) -> None:
    """Rows of A: x[rows][depth] * factors[depth] into y[rows][row_words]."""
    step = max(4, ROWS_FLOATS // depth)
    for i in range(0, rows, step):
        count = min(step, rows - i)
        _convert_rows(
            format.row_converter, x + i * x_stride, x_stride, factors, y + i * y_stride, y_stride, count, depth
        )


@indirect
def _convert_panel(address: int, x: Floats, y: Floats, stride: int, depth: int, columns: int) -> None: ...


@inline
def convert_panel(format: Format, x: Floats, factors: Floats, y: Floats, stride: int, depth: int, columns: int) -> None:
    """Columns of B: x[depth][stride] / factors[depth] into y[words + TRAILER][stride]. x is used up."""
    for k in range(depth):
        inverse = splat(np.float32(1) / factors[k])
        for j in range(k * stride, k * stride + columns, LANES):
            store(x + j, load(x + j) * inverse, LANES)
    _convert_panel(format.panel_converter, x, y, stride, depth, columns)


@inline
def _sum_of_squares(row: Floats, factors: Floats, depth: int, gain: float) -> Any:
    whole = depth // LANES * LANES
    squares = splat(0.0)
    for k in range(0, whole, LANES):
        value = load(row + k) * load(factors + k) * gain
        squares += value * value
    if whole < depth:
        tail = first_lanes(load(row + whole) * load(factors + whole), depth - whole) * gain
        squares += tail * tail
    return sum_lanes(squares)


@inline
def row_scale(row: Floats, factors: Floats, depth: int) -> Any:
    """The norm of row * factors, over ROW_NORM. It is NaN or infinite if a value is."""
    squares = _sum_of_squares(row, factors, depth, 1.0)
    if 1e-24 < squares < 1e38:  # then no square that matters has left the range of float32
        return math.sqrt(squares) * np.float32(1 / ROW_NORM)
    gain = 2.0**80 if squares < 1 else 2.0**-80  # which brings the squares back into it
    return np.float32(math.sqrt(_sum_of_squares(row, factors, depth, gain)) / (gain * ROW_NORM) + TINY)


@inline
def column_scales(x: Floats, stride: int, depth: int, norm: float) -> Vec:
    """For a vector of columns: the least divisors that leave none with a norm over `norm`, or a value over ROW_NORM."""
    largest = splat(TINY * ROW_NORM)
    for k in range(depth):
        value = magnitude(load(x + k * stride))
        largest = where(value < largest, largest, value)
    inverse = 1 / largest
    squares = splat(0.0)  # relative to the largest, so that they stay in range
    for k in range(depth):
        value = load(x + k * stride) * inverse
        squares += value * value
    by_norm = sqrt(squares) / norm
    return largest * where(by_norm < 1 / ROW_NORM, 1 / ROW_NORM, by_norm)


@Kernel
def _find_factors(
    task: Task, b: Matrix, factors: Floats, depth: int, columns: int, groups: int, group_stride: int, taps: int,
    tap_stride: int,
) -> None:  # fmt: skip
    vectors = (depth + LANES - 1) // LANES
    first, last = span(groups * vectors, task.part, task.parts)
    for i in range(first, last):
        group, k = i // vectors, i % vectors * LANES
        sums = splat(0.0)  # of the magnitudes in rows k to k + LANES
        for tap in range(taps):
            rows = b.data + group * group_stride + tap * tap_stride + k * b.row_stride
            if b.column_stride == 1:
                for row in range(min(LANES, depth - k)):
                    total = splat(0.0)
                    for j in range(0, columns, LANES):
                        total += first_lanes(magnitude(load(rows + row * b.row_stride + j)), columns - j)
                    task.scratch[row] = sum_lanes(total)
                sums += load(task.scratch)
            else:
                for j in range(columns):
                    sums += magnitude(load(rows + j * b.column_stride))
        store(factors + group * depth + k, clip(sums / (taps * columns), TINY, 1 / TINY), depth - k)


def find_factors(
    b: Matrix, factors: Any, depth: int, columns: int, groups: int, group_stride: int, taps: int = 1,
    tap_stride: int = 0,
) -> None:  # fmt: skip
    """factors[group][depth] = the mean magnitude of each row, over the matrices of all taps."""
    parts = parts_for(groups * taps * depth * columns)
    _find_factors(parts, b, factors, depth, columns, groups, group_stride, taps, tap_stride, scratch=LANES)


@routine()
def gemm_scaled(product: Product, scratch: Floats) -> None:
    """For a B from `pack`: [block of the depth][panel][word, and then the trailer][PANEL]."""
    a, operand, c, c_stride, rows, columns, depth, s, upcoming = product
    b, format = operand.matrix, operand.format
    block_steps = _block_steps(format, depth)
    panels = (columns.end - columns.start + PANEL - 1) // PANEL
    panel_rows = words(format, block_steps) + TRAILER
    a_stride = row_words(format, block_steps)
    strip = block_depth(rows, GEMM_SCRATCH // a_stride)
    for top in range(0, rows, strip):
        height = min(strip, rows - top)
        block = b.data
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            a_block = a.data + top * a.row_stride + k
            convert_rows(format, a_block, a.row_stride, operand.factors + k, scratch, a_stride, height, steps)
            next_block = block + panel_rows * b.row_stride
            block_words = words(format, steps)
            for j in range(columns.start, columns.end, PANEL):
                panel = block + j * panel_rows
                following = panel + PANEL * panel_rows
                if j + PANEL >= columns.end:
                    following = next_block + columns.start * panel_rows
                b_panel = Panel(panel, PANEL, following, PANEL)
                if upcoming.floats and depth * b.row_stride <= SMALL_B and top + height == rows:
                    words_done = words(format, k) * panels + (j - columns.start) // PANEL * block_words
                    b_panel = panel_prefetching(panel, upcoming, words_done, words(format, depth) * panels)
                multiply_panel(
                    format, Matrix(scratch, a_stride, 1), b_panel, c + top * c_stride + j, c_stride, height,
                    min(PANEL, columns.end - j), Depth(block_words, 1, 0), block_store(s, j, k, k + steps == depth),
                )  # fmt: skip
            block = next_block


@jitable
def _block_steps(format: Format, depth: int) -> int:
    """Of even blocks, which need no padding but for the last."""
    blocks = (depth + format.block_depth - 1) // format.block_depth
    return (depth + blocks * format.values - 1) // (blocks * format.values) * format.values


@Kernel
def _pack(
    task: Task, format: Format, b: Matrix, factors: Floats, packed: Floats, depth: int, columns: int, groups: int,
    group_stride: int, group_floats: int,
) -> None:  # fmt: skip
    panels = (columns + PANEL - 1) // PANEL
    block_steps = _block_steps(format, depth)
    first, last = span(groups * panels, task.part, task.parts)
    for i in range(first, last):
        group, panel = divmod(i, panels)
        width = min(PANEL, columns - panel * PANEL)
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            source = b.data + group * group_stride + k * b.row_stride + panel * PANEL * b.column_stride
            pack_panels(Matrix(source, b.row_stride, b.column_stride), task.scratch, steps, width)
            panels_before = k // block_steps * panels + panel
            target = packed + group * group_floats + panels_before * (words(format, block_steps) + TRAILER) * PANEL
            convert_panel(format, task.scratch, factors + group * depth + k, target, PANEL, steps, width)


def packed_floats(format: Format, depth: int, columns: int) -> int:
    """Of one group."""
    steps = _block_steps(format, depth)
    return ceil_div(depth, steps) * (words(format, steps) + TRAILER) * packed_width(columns)


def pack(
    format: Format, b: Matrix, factors: Any, packed: Host, depth: int, columns: int, groups: int, group_stride: int
) -> None:
    """Each group's B in the order that `gemm_scaled` reads it, and its factors."""
    sizes = depth, columns, groups, group_stride
    find_factors(b, factors, *sizes)
    scratch = format.block_depth * PANEL + LINE
    _pack(
        parts_for(packed.size),
        format,
        b,
        factors,
        packed,
        *sizes,
        packed_floats(format, depth, columns),
        scratch=scratch,
    )
