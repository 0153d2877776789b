"""Matrix products: one register-tiled microkernel, and the cache blocking around it."""

from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.arrays import Host, ceil_div
from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emit_opaque, inline, routine
from darknet_py.device.cpu.codegen.simd import (
    F32,
    FUSE,
    I64,
    LANES,
    REGISTERS,
    VEC,
    emit_load,
    emit_prefetch,
    emit_splat,
    load,
    store,
    transpose_square,
)
from darknet_py.device.cpu.conv.epilogue import Epilogue, emit_finish, from_channel, plain
from darknet_py.device.cpu.ops.blas import copy_floats
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span
from darknet_py.device.numba_private import fields, offset, read, variable

# The tile of sums fills three quarters of the registers; the rest hold the operands.
ROWS = 6
VECTORS = REGISTERS // 8
PANEL = VECTORS * LANES  # columns
LINE = 16  # floats in a cache line

DEPTH = 256  # of one block, so that a panel of B stays in the first-level cache
BLOCK = 1 << 15  # floats of B packed at a time, so that they stay in the second
STRIP = 144  # rows of a transposed A packed at a time: a multiple of ROWS, and an odd number of lines
GEMM_SCRATCH = BLOCK + DEPTH * STRIP + LINE


class Matrix(NamedTuple):
    """Element (i, j) is at[i * down + j * across]. For a B that `pack` has made, across is 0 and down its width."""

    at: Floats
    down: int
    across: int


def _emit_tiles(b: ir.IRBuilder, rows: int, vectors: int, *args: Any) -> None:
    a, panel, panel_down, c, c_down, _, count, columns, depth, runs, run_step, ahead, pace, finish = args
    a, a_down, a_across = fields(b, a)

    def at(base: ir.Value, down: ir.Value, i: ir.Value, j: int = 0) -> Any:
        return offset(b, base, b.add(b.mul(down, i), I64(j * LANES)))

    lead = b.select(
        b.icmp_signed("<", b.mul(depth, runs), I64(64)), I64(3 * rows), I64(0)
    )  # a shallow tile is soon done
    with emit_loop(b, count) as tile:
        top = b.mul(tile, I64(rows))
        a, c, ahead = at(a, a_down, top), at(c, c_down, top), at(ahead, pace, b.mul(tile, depth))
        sums = {(i, j): variable(b, VEC(None)) for i in range(rows) for j in range(vectors)}
        for i, j in sums:
            if j * LANES % LINE == 0:
                emit_prefetch(b, at(at(c, c_down, lead), c_down, I64(i), j))
        with emit_loop(b, runs) as run, emit_loop(b, depth) as loop:
            emit_prefetch(b, at(ahead, pace, loop))
            k, column = b.add(b.mul(run, depth), loop), emit_opaque(b, at(at(a, run_step, run), a_across, loop))
            line = [emit_load(b, at(panel, panel_down, k, j)) for j in range(vectors)]
            for i in range(rows):
                x = emit_splat(b, read(b, at(column, a_down, I64(i)), F32))
                for j in range(vectors):
                    b.store(b.fadd(b.fmul(x, line[j], flags=FUSE), b.load(sums[i, j]), flags=FUSE), sums[i, j])
        c = emit_opaque(b, c)
        for j in range(vectors):
            cells = [(at(c, c_down, I64(i), j), b.load(sums[i, j]), I64(j * LANES)) for i in range(rows)]
            emit_finish(b, finish, cells, b.sub(columns, I64(j * LANES)) if j == vectors - 1 else I64(LANES))


def _emit_all_tiles(b: ir.IRBuilder, *args: Any) -> None:
    """One loop for each size of tile, since the number of registers is fixed when compiling."""
    rows, _, columns = args[5:8]
    size = b.add(b.mul(b.udiv(b.sub(columns, I64(1)), I64(LANES)), I64(ROWS)), b.sub(rows, I64(1)))
    for case in range(VECTORS * ROWS):
        with b.if_then(b.icmp_signed("==", size, I64(case))):
            _emit_tiles(b, case % ROWS + 1, case // ROWS + 1, *args)


@routine(_emit_all_tiles)
def _multiply_tiles(
    a: Matrix, b: Floats, b_down: int, c: Floats, c_down: int, rows: int, count: int, columns: int, depth: int,
    runs: int, run_step: int, ahead: Floats, pace: int, finish: Epilogue,
) -> None:  # fmt: skip
    """c = a @ b for `count` tiles, one below another, of up to ROWS rows and PANEL columns.

    A row of `a` is in `runs` pieces of `depth`, which are `run_step` apart.
    Meanwhile memory is fetched from `ahead`, `pace` floats for each step.
    """


@inline
def multiply_panel(
    a: Matrix, b: Floats, b_down: int, c: Floats, c_down: int, rows: int, columns: int, depth: int, next_b: Floats,
    finish: Epilogue, runs: int = 1, run_step: int = 0,
) -> None:  # fmt: skip
    """c = a @ b for up to PANEL columns, while the next b comes in from memory at an even pace."""
    tiles = (rows + ROWS - 1) // ROWS
    height, taller = divmod(rows, tiles)  # a low tile would wait for its own sums
    pace, top = min(LINE, (min(PANEL, b_down) + tiles - 1) // tiles), taller * (height + 1)
    if taller:
        _multiply_tiles(
            a, b, b_down, c, c_down, height + 1, taller, columns, depth, runs, run_step, next_b, pace, finish
        )
    a, c, next_b = Matrix(a.at + top * a.down, a.down, a.across), c + top * c_down, next_b + taller * depth * pace
    _multiply_tiles(
        a, b, b_down, c, c_down, height, tiles - taller, columns, depth, runs, run_step, next_b, pace, finish
    )


@routine()
def _pack(b: Matrix, panels: Floats, depth: int, columns: int) -> None:
    """b[depth][columns] as [columns / PANEL][depth][PANEL], reading it in the order of its memory."""
    if b.across == 1:
        for k in range(depth):
            for j in range(0, columns, LANES):
                store(panels + (j // PANEL * depth + k) * PANEL + j % PANEL, load(b.at + k * b.down + j), LANES)
    else:
        for j in range(0, columns, LANES):
            for k in range(0, depth, LANES):
                target = panels + (j // PANEL * depth + k) * PANEL + j % PANEL
                transpose_square(b.at + j * b.across + k, b.across, target, PANEL, columns - j, depth - k)


@inline
def _block_depth(depth: int) -> int:
    blocks = (depth + DEPTH - 1) // DEPTH
    return (depth + blocks - 1) // blocks


@Kernel
def _pack_all(task: Task, b: Matrix, packed: Floats, depth: int, columns: int, groups: int, group_step: int) -> None:
    panels, step = (columns + PANEL - 1) // PANEL, _block_depth(depth)
    first, last = span(groups * panels, task.part, task.parts)
    for i in range(first, last):
        group, j = i // panels, i % panels * PANEL
        for k in range(0, depth, step):
            block, deep = b.at + group * group_step + k * b.down + j * b.across, min(step, depth - k)
            target = packed + (group * depth + k) * panels * PANEL + j * deep
            _pack(Matrix(block, b.down, b.across), target, deep, min(PANEL, columns - j))


def packed_width(columns: int) -> int:
    return ceil_div(columns, PANEL) * PANEL


def pack(b: tuple[Host, int, int], packed: Host, depth: int, columns: int, groups: int, group_step: int) -> None:
    """Each group's B in the order that `gemm` reads it: depth x packed_width(columns) floats."""
    _pack_all(parts_for(packed.size), b, packed, depth, columns, groups, group_step)


@routine()
def gemm(
    a: Matrix, b: Matrix, c: Floats, c_down: int, rows: int, first: int, last: int, depth: int, finish: Epilogue,
    scratch: Floats,
) -> None:  # fmt: skip
    """Columns `first` to `last` of c = a @ b, on one thread with GEMM_SCRATCH floats. One step of each must be 1."""
    # Too few rows to repay packing: read a few whole rows of b at a time instead, as memory prefers.
    direct = rows <= ROWS and b.across == 1
    step = 16 if direct else _block_depth(depth)
    width = last if direct or not b.across else BLOCK // (step * PANEL) * PANEL
    # A shallow product of wide matrices is bound by c, so it goes along a few rows of that at a time.
    strip = 2 * ROWS if step < 64 and c_down > 512 else STRIP if a.across != 1 else rows
    for j0 in range(first, last, width):
        j1 = min(j0 + width, last)
        for k in range(0, depth, step):
            deep, block = min(step, depth - k), b.at + k * b.down
            if b.across and not direct:
                _pack(Matrix(block + j0 * b.across, b.down, b.across), scratch, deep, j1 - j0)
            panels, down = (block, b.down) if direct else (scratch + -j0 * deep if b.across else block, PANEL)
            for i in range(0, rows, strip):
                left, height = Matrix(a.at + i * a.down + k * a.across, a.down, a.across), min(strip, rows - i)
                if a.across % 64 == 0:  # its columns would share a few cache sets
                    for line in range(deep):
                        copy_floats(left.at + line * a.across, scratch + BLOCK + line * STRIP, height)
                    left = Matrix(scratch + BLOCK, 1, STRIP)
                for j in range(j0, j1, PANEL):
                    panel = panels + (j if direct else j * deep)
                    after = panel + PANEL * deep if j + PANEL < j1 else block + deep * b.down + j0 * step
                    f = from_channel(finish, j, k) if k + deep == depth else plain(finish, finish.add | k)
                    target, columns = c + i * c_down + j, min(PANEL, j1 - j)
                    multiply_panel(
                        left, panel, down, target, c_down, height, columns, deep, panel if b.across else after, f
                    )
