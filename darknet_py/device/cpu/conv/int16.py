"""Products of int16 operands with int32 sums, for `precision=16`. x86 does two for the cost of one in float32.

No calibration is needed. Each row of A is scaled to the norm ROW_NORM as it is used, and each column of B to at most
COLUMN_NORM when it is packed. By the Cauchy-Schwarz inequality no sum can then overflow: rounding adds at most
sqrt(MAX_DEPTH) / 2 to each norm, and (32700 + 32) * (65000 + 32) < 2**31. The scales come off before the epilogue.
"""

import math
from typing import Any

import numpy as np

from darknet_py.arrays import Host, ceil_div
from darknet_py.device.cpu.codegen.jit import FEATURES, Floats, address_getter, inline, jitable, routine
from darknet_py.device.cpu.codegen.simd import (
    LANES,
    LINE,
    Vec,
    first_lanes,
    load,
    odd_lines,
    splat,
    sqrt,
    store,
    sum_lanes,
    where,
)
from darknet_py.device.cpu.codegen.simd_int16 import HAS_VNNI, int16_pairs, store_int16
from darknet_py.device.cpu.conv.epilogue import Store, block_store
from darknet_py.device.cpu.conv.gemm import (
    BLOCK_DEPTH,
    GEMM_SCRATCH,
    SMALL_B,
    Columns,
    Upcoming,
    block_depth,
    pack_panels,
    packed_width,
    panel_prefetching,
)
from darknet_py.device.cpu.conv.microkernel import PANEL, TILE_ROWS, Depth, Matrix, Panel, int16_tiles, multiply_panel
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span

ROW_NORM = 32700.0  # so no element of a row passes LARGEST either
COLUMN_NORM = 65000.0
LARGEST = 32767.0
MAX_DEPTH = 4096  # of one sum
TINY = 1e-37  # the least scale, which zeros get
INT16_BLOCK_DEPTH = 2 * BLOCK_DEPTH  # so a block has the bytes of a float32 one


def _speedup() -> float:
    """Of the microkernel over float32's."""
    if HAS_VNNI:
        return 2.0  # one instruction multiplies and adds
    if "+avx2" in FEATURES and "+avx512f" not in FEATURES:
        return 1.5  # two do, but the additions have a port of their own
    return 1.0  # not so with AVX-512. Only memory traffic is saved


SPEEDUP = _speedup()
AVAILABLE = "+avx2" in FEATURES  # NEON has no product of pairs
_int16_kernel = address_getter(int16_tiles)


@jitable
def words(depth: int) -> int:
    """The 32-bit words that hold so many int16. The scale lies in the word after them."""
    return (depth + 1) // 2


@jitable
def row_words(depth: int) -> int:
    """Room for a quantised row, its scale and the overhang of its last store."""
    return odd_lines(words(depth) + 1 + LANES // 2)


@inline
def _sum_of_squares(row: Floats, depth: int, factor: float) -> Any:
    whole = depth // LANES * LANES
    squares = splat(0.0)
    for k in range(0, whole, LANES):
        value = load(row + k) * factor
        squares += value * value
    if whole < depth:
        tail = first_lanes(load(row + whole), depth - whole) * factor
        squares += tail * tail
    return sum_lanes(squares)


@inline
def _row_scale(row: Floats, depth: int) -> Any:
    """A value is about its int16 times this. It is NaN or infinite if a value is."""
    squares = _sum_of_squares(row, depth, 1.0)
    if 1e-24 < squares < 1e38:  # then no square that matters has left the range of float32
        return math.sqrt(squares) * np.float32(1 / ROW_NORM)
    factor = 2.0**80 if squares < 1 else 2.0**-80  # which brings the squares back into it
    return np.float32(math.sqrt(_sum_of_squares(row, depth, factor)) / (factor * ROW_NORM) + TINY)


@routine()
def quantize_rows(x: Floats, x_stride: int, y: Floats, y_stride: int, rows: int, depth: int) -> None:
    """Rows of A. The scales come first, in a loop of their own, so that no row waits for its square root."""
    whole = depth // LANES * LANES
    for i in range(rows):
        y[i * y_stride + words(depth)] = _row_scale(x + i * x_stride, depth)
    for i in range(rows):
        row, target = x + i * x_stride, y + i * y_stride
        scale = target[words(depth)]
        factor = splat(np.float32(1) / scale)
        for k in range(0, whole, LANES):
            store_int16(target + k // 2, load(row + k) * factor)
        if whole < depth:  # this store may cover the scale
            store_int16(target + whole // 2, first_lanes(load(row + whole), depth - whole) * factor)
            target[words(depth)] = scale


@inline
def _magnitude(x: Vec) -> Vec:
    return where(x < 0, 0 - x, x)


@routine()
def quantize_panel(x: Floats, y: Floats, stride: int, depth: int, columns: int) -> None:
    """Columns of B: x[depth][stride] into y[words(depth) + 1][stride], whose last row has the scales."""
    for j in range(0, columns, LANES):
        largest = splat(TINY * LARGEST)
        for k in range(depth):
            value = _magnitude(load(x + k * stride + j))
            largest = where(value < largest, largest, value)
        squares = splat(0.0)  # relative to the largest, so that they stay in range
        for k in range(depth):
            value = load(x + k * stride + j) / largest
            squares += value * value
        by_norm = sqrt(squares) / COLUMN_NORM
        # scale = max(norm / COLUMN_NORM, largest / LARGEST)
        scale = largest * where(by_norm < 1 / LARGEST, 1 / LARGEST, by_norm)
        factor = 1 / scale
        for k in range(0, depth, 2):
            second = load(x + (k + 1) * stride + j) if k + 1 < depth else splat(0.0)
            store(y + k // 2 * stride + j, int16_pairs(load(x + k * stride + j) * factor, second * factor), LANES)
        store(y + words(depth) * stride + j, scale, LANES)


@routine()
def gemm_int16(
    a: Matrix,
    b: Matrix,
    c: Floats,
    c_stride: int,
    rows: int,
    columns: Columns,
    depth: int,
    s: Store,
    scratch: Floats,
    upcoming: Upcoming,
) -> None:
    """For a B from `pack`: [block of the depth][panel][word, and then the scales][PANEL]."""
    block_steps = block_depth(depth, INT16_BLOCK_DEPTH)
    panels = (columns.end - columns.start + PANEL - 1) // PANEL
    panel_rows = words(block_steps) + 1
    a_stride = row_words(block_steps)
    strip = block_depth(rows, GEMM_SCRATCH // a_stride // TILE_ROWS * TILE_ROWS)
    for top in range(0, rows, strip):
        height = min(strip, rows - top)
        block = b.data
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            quantize_rows(a.data + top * a.row_stride + k, a.row_stride, scratch, a_stride, height, steps)
            next_block = block + panel_rows * b.row_stride
            for j in range(columns.start, columns.end, PANEL):
                panel = block + j * panel_rows
                following = panel + PANEL * panel_rows
                if j + PANEL >= columns.end:
                    following = next_block + columns.start * panel_rows
                b_panel = Panel(panel, PANEL, following, PANEL)
                if upcoming.floats and depth * b.row_stride <= SMALL_B and top + height == rows:
                    steps_done = k // 2 * panels + (j - columns.start) // PANEL * words(steps)
                    b_panel = panel_prefetching(panel, upcoming, steps_done, words(depth) * panels)
                multiply_panel(
                    _int16_kernel(), Matrix(scratch, a_stride, 1), b_panel,
                    c + top * c_stride + j, c_stride, height, min(PANEL, columns.end - j), Depth(words(steps), 1, 0),
                    block_store(s, j, k, k + steps == depth),
                )  # fmt: skip
            block = next_block


@Kernel
def _pack(
    task: Task, b: Matrix, packed: Floats, depth: int, columns: int, groups: int, group_stride: int, group_floats: int
) -> None:
    panels = (columns + PANEL - 1) // PANEL
    block_steps = block_depth(depth, INT16_BLOCK_DEPTH)
    first, last = span(groups * panels, task.part, task.parts)
    for i in range(first, last):
        group, panel = divmod(i, panels)
        width = min(PANEL, columns - panel * PANEL)
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            source = b.data + group * group_stride + k * b.row_stride + panel * PANEL * b.column_stride
            pack_panels(Matrix(source, b.row_stride, b.column_stride), task.scratch, steps, width)
            panels_before = k // block_steps * panels + panel
            target = packed + group * group_floats + panels_before * (words(block_steps) + 1) * PANEL
            quantize_panel(task.scratch, target, PANEL, steps, width)


def packed_floats(depth: int, columns: int) -> int:
    """Of one group."""
    blocks = ceil_div(depth, INT16_BLOCK_DEPTH)
    return blocks * (words(ceil_div(depth, blocks)) + 1) * packed_width(columns)


def pack(b: Any, packed: Host, depth: int, columns: int, groups: int, group_stride: int) -> None:
    """Each group's B in the order that `gemm_int16` reads it."""
    sizes = depth, columns, groups, group_stride, packed_floats(depth, columns)
    _pack(parts_for(packed.size), b, packed, *sizes, scratch=INT16_BLOCK_DEPTH * PANEL + LINE)
