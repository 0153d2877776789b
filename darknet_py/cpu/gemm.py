"""Matrix products: one register-tiled microkernel, and the cache blocking around it."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from darknet_py.cpu.blas import copy_floats
from darknet_py.cpu.jit import Floats, inline, routine
from darknet_py.cpu.simd import (
    FUSE,
    I64,
    LANES,
    REGISTERS,
    VEC,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    load,
    store,
    transpose_square,
)

# The tile of sums fills three quarters of the registers; the rest hold the operands.
ROWS = 6
VECTORS = REGISTERS // 8
PANEL = VECTORS * LANES  # columns
LINE = 16  # floats in a cache line

DEPTH = 256  # of one packed block, so that ROWS rows of A stay in the first-level cache
BLOCK = 1 << 16  # floats of B packed at a time, so that they stay in the second
STRIP = 48  # rows of a transposed A packed at a time: a multiple of ROWS and of LANES
GEMM_SCRATCH = BLOCK + DEPTH * STRIP + LINE


class Matrix(NamedTuple):
    """Element (i, j) is at[i * down + j * across]."""

    at: Floats
    down: int
    across: int


def _emit_tile(b: ir.IRBuilder, rows: int, vectors: int, *args: Any) -> None:
    a, a_down, a_across, panel, panel_down, c, c_down, _, columns, depth, add, ahead = args

    def at(base: ir.Value, down: ir.Value, i: ir.Value, j: int = 0) -> Any:
        return b.gep(base, [b.add(b.mul(down, i), I64(j * LANES))])

    sums = {(i, j): cgutils.alloca_once_value(b, VEC(None)) for i in range(rows) for j in range(vectors)}
    for i, j in sums:
        emit_prefetch(b, at(c, c_down, I64(i), j))
    with cgutils.for_range(b, depth) as loop:
        emit_prefetch(b, at(ahead, I64(LINE), loop.index))
        line = [emit_load(b, at(panel, panel_down, loop.index, j)) for j in range(vectors)]
        for i in range(rows):
            x = emit_splat(b, b.load(at(at(a, a_across, loop.index), a_down, I64(i))))
            for j in range(vectors):
                b.store(b.fadd(b.fmul(x, line[j], flags=FUSE), b.load(sums[i, j]), flags=FUSE), sums[i, j])
    with b.if_then(cgutils.is_true(b, add)):
        for (i, j), total in sums.items():
            b.store(b.fadd(b.load(total), emit_load(b, at(c, c_down, I64(i), j))), total)
    for (i, j), total in sums.items():
        count = b.sub(columns, I64(j * LANES)) if j == vectors - 1 else I64(LANES)
        emit_store(b, at(c, c_down, I64(i), j), b.load(total), count)


def _emit_tiles(b: ir.IRBuilder, *args: Any) -> None:
    """One loop for each size of tile, since the number of registers is fixed when compiling."""
    rows, columns = args[7:9]
    size = b.add(b.mul(b.sdiv(b.sub(columns, I64(1)), I64(LANES)), I64(ROWS)), b.sub(rows, I64(1)))
    for case in range(VECTORS * ROWS):
        with b.if_then(b.icmp_signed("==", size, I64(case))):
            _emit_tile(b, case % ROWS + 1, case // ROWS + 1, *args)


@routine(_emit_tiles)
def multiply_tile(
    a: Floats, a_down: int, a_across: int, b: Floats, b_down: int, c: Floats, c_down: int,
    rows: int, columns: int, depth: int, add: int, ahead: Floats,
) -> None:  # fmt: skip
    """c = a @ b for up to ROWS rows and PANEL columns. Meanwhile `depth` cache lines are fetched from `ahead`."""


@inline
def multiply_panel(
    a: Matrix, b: Floats, c: Floats, rows: int, columns: int, depth: int, add: int, next_b: Floats
) -> None:
    """c[rows][PANEL] = a @ b[depth][PANEL], while the next b comes in from memory."""
    for i in range(0, rows, ROWS):
        ahead = next_b + min(i // ROWS * LINE, PANEL - LINE) * depth
        height = min(ROWS, rows - i)
        multiply_tile(
            a.at + i * a.down, a.down, a.across, b, PANEL, c + i * PANEL, PANEL, height, columns, depth, add, ahead
        )


@inline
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


@routine()
def gemm(
    a: Matrix, b: Matrix, c: Floats, c_down: int, rows: int, columns: int, depth: int, add: int, scratch: Floats
) -> None:
    """c = a @ b on one thread, with GEMM_SCRATCH floats of scratch. One step of each matrix must be 1."""
    # Too few rows to repay packing: read a few whole rows of b at a time instead, as memory prefers.
    direct = rows <= ROWS and b.across == 1
    step = 16 if direct else min(depth, DEPTH)
    width = columns if direct else BLOCK // (step * PANEL) * PANEL
    for j0 in range(0, columns, width):
        j1 = min(j0 + width, columns)
        for k in range(0, depth, step):
            deep = min(step, depth - k)
            block = b.at + k * b.down + j0 * b.across
            if not direct:
                _pack(Matrix(block, b.down, b.across), scratch, deep, j1 - j0)
            for i in range(0, rows, ROWS):
                left, across = a.at + i * a.down + k * a.across, a.across
                if across != 1:
                    if i % STRIP == 0:
                        for line in range(deep):
                            copy_floats(left + line * across, scratch + BLOCK + line * STRIP, min(STRIP, rows - i))
                    left, across = scratch + BLOCK + i % STRIP, STRIP
                for j in range(j0, j1, PANEL):
                    panel, down = (block + j, b.down) if direct else (scratch + (j - j0) * deep, PANEL)
                    size = min(ROWS, rows - i), min(PANEL, j1 - j)
                    target = c + i * c_down + j
                    multiply_tile(
                        left, a.down, across, panel, down, target, c_down, size[0], size[1], deep, add | k, panel
                    )
