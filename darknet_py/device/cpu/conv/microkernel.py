"""The microkernel: C = A @ B for a tile of C that stays in registers. BLIS calls its sides MR and NR.

At each step of the depth it loads one row of a panel of B, a few vectors wide, and adds to each row of the tile that
row times one number of A. The same source serves float32 and int16. In int16, each 32-bit word of A and B holds two
steps of the depth, and the word after the last of a row of A, or of a column of B, is its float32 scale.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emit_opaque, indirect, inline, routine
from darknet_py.device.cpu.codegen.simd import (
    F32,
    I64,
    INT_VEC,
    LANES,
    LINE,
    REGISTERS,
    VEC,
    emit_fma,
    emit_load,
    emit_prefetch,
    emit_splat,
)
from darknet_py.device.cpu.codegen.simd_int16 import emit_dot_pairs
from darknet_py.device.cpu.conv.epilogue import Cell, Store, emit_epilogue
from darknet_py.device.numba_private import fields, offset, read, variable

# The tile's sums fill three quarters of the registers. The rest hold the operands.
TILE_ROWS = 6
TILE_VECTORS = REGISTERS // 8
PANEL = TILE_VECTORS * LANES  # columns of the widest tile
SHALLOW = 64  # steps of depth. Such a tile is done before its part of C could arrive, so a later tile's is prefetched


class Matrix(NamedTuple):
    """Element (i, j) is data[i * row_stride + j * column_stride]."""

    data: Floats
    row_stride: int
    column_stride: int


class Panel(NamedTuple):
    """Up to PANEL columns of B."""

    data: Floats
    row_stride: int
    prefetch: Floats  # what the next product will read, to be fetched from memory during this one
    prefetch_width: int  # so many floats of it for each step of the depth


class Depth(NamedTuple):
    """A row of A is `runs` pieces of `steps` words each, which start `run_stride` apart. B's rows just follow on.

    Only `stem` has several runs, which are the rows of a window. int16 takes one.
    """

    steps: int
    runs: int
    run_stride: int


class _Arguments(NamedTuple):
    """Those of `_float32_tiles`, as LLVM values."""

    a: Any
    b: Any
    c: Any
    c_stride: Any
    rows: Any
    tiles: Any
    columns: Any
    depth: Any
    store: Any


def _emit_tiles(builder: ir.IRBuilder, int16: bool, rows: int, vectors: int, args: _Arguments) -> None:
    a: Any = Matrix(*fields(builder, args.a))
    panel: Any = Panel(*fields(builder, args.b))
    depth: Any = Depth(*fields(builder, args.depth))
    places = [(i, j) for i in range(rows) for j in range(vectors)]

    def at(base: Any, stride: Any, index: Any, vector: int = 0) -> Any:
        return offset(builder, base, builder.add(builder.mul(stride, index), I64(vector * LANES)))

    def a_word(column: Any, i: int) -> Any:
        return emit_splat(builder, read(builder, at(column, a.row_stride, I64(i)), F32))

    is_shallow = builder.icmp_signed("<", builder.mul(depth.steps, depth.runs), I64(SHALLOW))
    rows_ahead = builder.select(is_shallow, I64(3 * rows), I64(0))
    with emit_loop(builder, args.tiles) as tile:
        top = builder.mul(tile, I64(rows))
        a_rows = at(a.data, a.row_stride, top)
        c = at(args.c, args.c_stride, top)
        prefetch = at(panel.prefetch, panel.prefetch_width, builder.mul(tile, depth.steps))
        sums = {place: variable(builder, (INT_VEC if int16 else VEC)(None)) for place in places}
        for i, j in places:
            if j * LANES % LINE == 0:
                emit_prefetch(builder, at(c, args.c_stride, builder.add(rows_ahead, I64(i)), j))

        with emit_loop(builder, depth.runs) as run, emit_loop(builder, depth.steps) as step:
            emit_prefetch(builder, at(prefetch, panel.prefetch_width, step))
            k = builder.add(builder.mul(run, depth.steps), step)
            a_column = emit_opaque(builder, at(at(a_rows, depth.run_stride, run), a.column_stride, step))
            b_row = [emit_load(builder, at(panel.data, panel.row_stride, k, j)) for j in range(vectors)]
            multiply_add = emit_dot_pairs if int16 else emit_fma
            for i in range(rows):
                word = a_word(a_column, i)
                for j in range(vectors):
                    builder.store(multiply_add(builder, word, b_row[j], builder.load(sums[i, j])), sums[i, j])

        c = emit_opaque(builder, c)
        for j in range(vectors):
            values = [builder.load(sums[i, j]) for i in range(rows)]
            if int16:
                row_scales = at(a_rows, a.column_stride, depth.steps)
                column_scales = emit_load(builder, at(panel.data, panel.row_stride, depth.steps, j))
                values = [builder.fmul(builder.sitofp(value, VEC), column_scales) for value in values]
                values = [builder.fmul(value, a_word(row_scales, i)) for i, value in enumerate(values)]
            cells = [Cell(at(c, args.c_stride, I64(i), j), value, I64(j * LANES)) for i, value in enumerate(values)]
            lanes = builder.sub(args.columns, I64(j * LANES)) if j == vectors - 1 else I64(LANES)
            emit_epilogue(builder, args.store, cells, lanes)


def _emit_every_size(int16: bool, builder: ir.IRBuilder, *values: Any) -> None:
    """One loop for each size of tile, since the number of registers is fixed when compiling."""
    args = _Arguments(*values)
    vectors_less_one = builder.udiv(builder.sub(args.columns, I64(1)), I64(LANES))
    size = builder.add(builder.mul(vectors_less_one, I64(TILE_ROWS)), args.rows)
    for vectors in range(1, TILE_VECTORS + 1):
        for rows in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", size, I64((vectors - 1) * TILE_ROWS + rows))):
                _emit_tiles(builder, int16, rows, vectors, args)


@routine(functools.partial(_emit_every_size, False))
def _float32_tiles(
    a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth, store: Store
) -> None:
    """So many tiles, one below another, each of up to TILE_ROWS rows and PANEL columns."""


@routine(functools.partial(_emit_every_size, True))
def int16_tiles(
    a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth, store: Store
) -> None:
    """The same in int16. It is called by its address, so that a float32 network never compiles it."""


@indirect
def _call_tiles(
    address: int, a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth,
    store: Store,
) -> None: ...  # fmt: skip


FLOAT32 = 0  # as the `kernel` of `multiply_panel`


@inline
def multiply_panel(
    kernel: int, a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, columns: int, depth: Depth, store: Store
) -> None:
    """c = a @ b for any number of rows and up to PANEL columns. `kernel` is FLOAT32, or the address of `int16_tiles`.

    The rows are cut into tiles of nearly equal heights, since a low tile would wait for its own sums.
    """
    all_tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    height, taller_tiles = divmod(rows, all_tiles)
    width = min(LINE, (b.prefetch_width + all_tiles - 1) // all_tiles)  # each tile prefetches its share
    b = Panel(b.data, b.row_stride, b.prefetch, width)
    for tile_rows, tiles in ((height + 1, taller_tiles), (height, all_tiles - taller_tiles)):
        if tiles and kernel == FLOAT32:
            _float32_tiles(a, b, c, c_stride, tile_rows, tiles, columns, depth, store)
        elif tiles:
            _call_tiles(kernel, a, b, c, c_stride, tile_rows, tiles, columns, depth, store)
        a = Matrix(a.data + tiles * tile_rows * a.row_stride, a.row_stride, a.column_stride)
        b = Panel(b.data, b.row_stride, b.prefetch + tiles * depth.steps * width, width)
        c = c + tiles * tile_rows * c_stride
