"""Matrix products on one thread: cache blocking and packing around the microkernel, in the manner of BLIS.

Each kind of product is a routine that takes a Product. A launcher picks one and passes its address to the kernel, so
only the kinds that a network uses are compiled.
"""

from typing import Any, NamedTuple

from darknet_py.arrays import Host, ceil_div
from darknet_py.device.cpu.codegen.jit import Floats, indirect, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, LINE, load, store, transpose_square
from darknet_py.device.cpu.conv.epilogue import Store, block_store
from darknet_py.device.cpu.conv.microkernel import (
    FLOAT32,
    PANEL,
    TILE_ROWS,
    Depth,
    Format,
    Matrix,
    Panel,
    multiply_panel,
)
from darknet_py.device.cpu.ops.blas import copy_floats
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span

BLOCK_DEPTH = FLOAT32.block_depth
B_BLOCK = 1 << 15  # floats of B packed at a time, so that they stay in the second-level cache
A_STRIP = 144  # MC, for an A that must be packed: a multiple of TILE_ROWS, and an odd number of cache lines
GEMM_SCRATCH = B_BLOCK + BLOCK_DEPTH * A_STRIP + LINE  # floats
SMALL_B = 1 << 15  # floats. It stays in the cache, so it needs no prefetching
STREAM_DEPTH = 16  # rows of B that `gemm_few_rows` reads side by side


class Columns(NamedTuple):
    """The part of B and C that a task takes. It starts at a whole panel."""

    start: int
    end: int


class Upcoming(NamedTuple):
    """Memory that the caller will read next. A product with a small B has the time to prefetch it."""

    data: Floats
    floats: int


class Operand(NamedTuple):
    """B of a product, with the routine that multiplies by it."""

    gemm: int  # the routine's address, or 0 for no operand
    matrix: Matrix
    group_stride: int
    format: Format
    factors: Floats  # of a scaled format, [group][depth]


class Product(NamedTuple):
    """Some columns of c[rows][...] = a[rows][depth] @ b[depth][...]."""

    a: Matrix
    b: Operand
    c: Floats
    c_stride: int
    rows: int
    columns: Columns
    depth: int
    store: Store
    upcoming: Upcoming


@indirect
def _call_gemm(address: int, product: Product, scratch: Floats) -> None: ...


@inline
def multiply(product: Product, scratch: Floats) -> None:
    """With GEMM_SCRATCH floats of scratch."""
    _call_gemm(product.b.gemm, product, scratch)


@inline
def block_depth(depth: int, most: int) -> int:
    """Of even blocks, none deeper than `most`."""
    blocks = (depth + most - 1) // most
    return (depth + blocks - 1) // blocks


@routine()
def pack_panels(b: Matrix, panels: Floats, depth: int, columns: int) -> None:
    """b[depth][columns] as [columns / PANEL][depth][PANEL]. b is read in the order of its memory."""
    if b.column_stride == 1:
        for k in range(depth):
            for j in range(0, columns, LANES):
                target = panels + (j // PANEL * depth + k) * PANEL + j % PANEL
                store(target, load(b.data + k * b.row_stride + j), LANES)
    else:
        for j in range(0, columns, LANES):
            for k in range(0, depth, LANES):
                target = panels + (j // PANEL * depth + k) * PANEL + j % PANEL
                source = b.data + j * b.column_stride + k
                transpose_square(source, b.column_stride, target, PANEL, columns - j, depth - k)


@inline
def panel_prefetching(panel: Floats, upcoming: Upcoming, steps_done: int, all_steps: int) -> Panel:
    """A packed panel, whose product prefetches its share. All the panels together take `all_steps` steps."""
    per_step = upcoming.floats // all_steps + 1
    return Panel(panel, PANEL, upcoming.data + steps_done * per_step, per_step)


@routine()
def gemm_packed(product: Product, scratch: Floats) -> None:
    """For a B from `pack`: [block of the depth][panel][step][PANEL]. Its row stride is its padded width."""
    a, operand, c, c_stride, rows, columns, depth, s, upcoming = product
    b = operand.matrix
    panels = (columns.end - columns.start + PANEL - 1) // PANEL
    block_steps = block_depth(depth, BLOCK_DEPTH)
    for k in range(0, depth, block_steps):
        steps = min(block_steps, depth - k)
        a_block = Matrix(a.data + k, a.row_stride, 1)
        for j in range(columns.start, columns.end, PANEL):
            panel = b.data + k * b.row_stride + j * steps
            following = panel + PANEL * steps
            if j + PANEL >= columns.end:  # then the next block's first panel follows
                following = b.data + (k + steps) * b.row_stride + columns.start * block_steps
            b_panel = Panel(panel, PANEL, following, PANEL)
            if upcoming.floats and depth * b.row_stride <= SMALL_B:
                steps_done = k * panels + (j - columns.start) // PANEL * steps
                b_panel = panel_prefetching(panel, upcoming, steps_done, depth * panels)
            multiply_panel(
                FLOAT32, a_block, b_panel, c + j, c_stride, rows,
                min(PANEL, columns.end - j), Depth(steps, 1, 0), block_store(s, j, k, k + steps == depth),
            )  # fmt: skip


@routine()
def gemm_few_rows(product: Product, scratch: Floats) -> None:
    """For a row-major B and too few rows to repay packing it. A few of its rows are read from end to end at a time,
    as memory prefers."""
    a, operand, c, c_stride, rows, columns, depth, s, _ = product
    b = operand.matrix
    for k in range(0, depth, STREAM_DEPTH):
        steps = min(STREAM_DEPTH, depth - k)
        a_block = Matrix(a.data + k * a.column_stride, a.row_stride, a.column_stride)
        for j in range(columns.start, columns.end, PANEL):
            panel = b.data + k * b.row_stride + j
            multiply_panel(
                FLOAT32, a_block, Panel(panel, b.row_stride, panel, 0), c + j, c_stride, rows,
                min(PANEL, columns.end - j), Depth(steps, 1, 0), block_store(s, j, k, k + steps == depth),
            )  # fmt: skip


@inline
def _strip_rows(a: Matrix, rows: int, steps: int, c_stride: int) -> int:
    """How many rows of A meet each packed block of B at a time."""
    if steps < 64 and c_stride > 512:  # a shallow product of wide matrices is bound by C, so go along its rows
        return 2 * TILE_ROWS
    return rows if a.column_stride == 1 else A_STRIP


@routine()
def gemm_plain(product: Product, scratch: Floats) -> None:
    """For a row-major or column-major A and B. Each block of B is packed into scratch just before it is used."""
    a, operand, c, c_stride, rows, columns, depth, s, upcoming = product
    b = operand.matrix
    packed_b, packed_a = scratch, scratch + B_BLOCK
    block_steps = block_depth(depth, BLOCK_DEPTH)
    block_width = B_BLOCK // (block_steps * PANEL) * PANEL
    strip = _strip_rows(a, rows, block_steps, c_stride)
    all_steps = (columns.end - columns.start + PANEL - 1) // PANEL * ((rows + strip - 1) // strip) * depth
    steps_done = 0
    for left in range(columns.start, columns.end, block_width):
        width = min(block_width, columns.end - left)
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            b_block = b.data + k * b.row_stride + left * b.column_stride
            pack_panels(Matrix(b_block, b.row_stride, b.column_stride), packed_b, steps, width)
            for top in range(0, rows, strip):
                height = min(strip, rows - top)
                a_block = Matrix(a.data + top * a.row_stride + k * a.column_stride, a.row_stride, a.column_stride)
                if a.column_stride % 64 == 0:  # its columns would compete for a few cache sets
                    for column in range(steps):
                        copy_floats(a_block.data + column * a.column_stride, packed_a + column * A_STRIP, height)
                    a_block = Matrix(packed_a, 1, A_STRIP)
                for j in range(0, width, PANEL):
                    panel = panel_prefetching(packed_b + j * steps, upcoming, steps_done, all_steps)
                    steps_done += steps
                    target = c + top * c_stride + left + j
                    multiply_panel(
                        FLOAT32, a_block, panel, target, c_stride, height,
                        min(PANEL, width - j), Depth(steps, 1, 0), block_store(s, left + j, k, k + steps == depth),
                    )  # fmt: skip


@Kernel
def _pack(task: Task, b: Matrix, packed: Floats, depth: int, columns: int, groups: int, group_stride: int) -> None:
    panels = (columns + PANEL - 1) // PANEL
    block_steps = block_depth(depth, BLOCK_DEPTH)
    first, last = span(groups * panels, task.part, task.parts)
    for i in range(first, last):
        group, j = i // panels, i % panels * PANEL
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            source = b.data + group * group_stride + k * b.row_stride + j * b.column_stride
            target = packed + (group * depth + k) * panels * PANEL + j * steps
            pack_panels(Matrix(source, b.row_stride, b.column_stride), target, steps, min(PANEL, columns - j))


def packed_width(columns: int) -> int:
    return ceil_div(columns, PANEL) * PANEL


def pack(b: Any, packed: Host, depth: int, columns: int, groups: int, group_stride: int) -> None:
    """Each group's B in the order that `gemm_packed` reads it: depth x packed_width(columns) floats."""
    _pack(parts_for(packed.size), b, packed, depth, columns, groups, group_stride)
