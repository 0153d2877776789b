"""The microkernel: C = A @ B for a tile of C that stays in registers. BLIS calls its sides MR and NR.

At each step of the depth it loads one row of a panel of B, a few vectors wide, and adds to each row of the tile that
row times one number of A. The same source serves three kinds of arithmetic. Besides plain float32 there are those of
`int16` and `fast_inner_product`, whose operands `scaled` has converted.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import llvmlite.binding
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
FAST_TILE_ROWS = (REGISTERS - 4) // TILE_VECTORS - 2  # it also holds two rows of B, two numbers of A and two sums
NARROW_TILE_ROWS = 8  # of a plain tile of one vector. With fewer sums, each would wait for its last addition
PANEL = TILE_VECTORS * LANES  # columns of the widest tile
SHALLOW = 64  # steps of depth. Such a tile is done before its part of C could arrive, so a later tile's is prefetched
TRAILER = 2  # words that end each row of A and each column of B in a scaled format
SCALE, OFFSET = range(TRAILER)

Arithmetic = Enum("Arithmetic", "PLAIN FAST INT16")


class Format(NamedTuple):
    """How a product holds its operands. The first three are addresses of routines, or 0 for plain float32. They are
    called by address so that a network compiles only those that it uses."""

    tiles: int  # the microkernel
    row_converter: int  # for A
    panel_converter: int  # for B
    tile_rows: int
    values: int  # the depth is padded to a multiple of so many values,
    words: int  # which take so many 32-bit words
    block_depth: int  # KC: so that a panel of B stays in or near the first-level cache


FLOAT32 = Format(0, 0, 0, TILE_ROWS, values=1, words=1, block_depth=256)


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

    Only `stem` has several runs, which are the rows of a window. A scaled format takes one.
    """

    steps: int
    runs: int
    run_stride: int


class Tiles(NamedTuple):
    """So many tiles, one below another, as LLVM values."""

    a: Any  # a Matrix
    b: Any  # a Panel
    c: Any
    c_stride: Any
    rows: Any  # of each: up to the format's `tile_rows`, or NARROW_TILE_ROWS
    count: Any
    columns: Any  # up to PANEL
    depth: Any  # a Depth
    next_a: tuple[Any, Any] | None = None  # a pointer and a width, to be prefetched as a Panel's are


Finish = Callable[[list[Cell], Any], None]  # stores so many lanes of a column of a tile's vectors
Sums = dict[tuple[int, int], Any]  # a tile's variables, by row and vector
Words = Callable[[int], Any]  # a word of A in every lane, by row


def _emit_step(b: ir.IRBuilder, multiply_add: Any, sums: Sums, a: Words, b_row: list[Any]) -> None:
    for (i, j), total in sums.items():
        if j == 0:
            word = a(i)
        b.store(multiply_add(b, word, b_row[j], b.load(total)), total)


def _emit_fma_in_place(b: ir.IRBuilder, x: Any, y: Any, total: Any) -> Any:
    """x86's instruction by name. With no register to spare, LLVM's own choices of order and form would spill sums."""
    llvmlite.binding.initialize_native_asmparser()
    return b.asm(ir.FunctionType(VEC, [VEC] * 3), "vfmadd231ps $2, $1, $0", "=v,v,v,0", [x, y, total], True)


def _emit_fast_step(b: ir.IRBuilder, sums: Sums, a0: Words, a1: Words, b0: list[Any], b1: list[Any]) -> None:
    """Two steps of the depth in one multiplication."""
    for (i, j), total in sums.items():
        if j == 0:
            first, second = a0(i), a1(i)
        b.store(_emit_fma_in_place(b, b.fadd(first, b1[j]), b.fadd(second, b0[j]), b.load(total)), total)


MULTIPLY_ADDS = {Arithmetic.PLAIN: emit_fma, Arithmetic.FAST: _emit_fma_in_place, Arithmetic.INT16: emit_dot_pairs}


def _emit_size(
    builder: ir.IRBuilder, arithmetic: Arithmetic, rows: int, vectors: int, args: Tiles, finish: Finish,
    prefetches_c: bool,
) -> None:  # fmt: skip
    a: Any = Matrix(*fields(builder, args.a))
    panel: Any = Panel(*fields(builder, args.b))
    depth: Any = Depth(*fields(builder, args.depth))
    places = [(i, j) for i in range(rows) for j in range(vectors)]
    parts = 3 if arithmetic is Arithmetic.FAST else 1  # of the depth. Each turn of the loop takes a step of each
    turns = builder.udiv(depth.steps, I64(parts))

    def at(base: Any, stride: Any, index: Any, vector: int = 0) -> Any:
        return offset(builder, base, builder.add(builder.mul(stride, index), I64(vector * LANES)))

    def a_words(a_rows: Any, k: Any) -> Words:
        column = emit_opaque(builder, at(a_rows, a.column_stride, k))
        return lambda i: emit_splat(builder, read(builder, at(column, a.row_stride, I64(i)), F32))

    def b_row(k: Any) -> list[Any]:
        return [emit_load(builder, at(panel.data, panel.row_stride, k, j)) for j in range(vectors)]

    def trailers(a_rows: Any, word: int) -> tuple[Words, list[Any]]:
        k = builder.add(depth.steps, I64(word))
        return a_words(a_rows, k), b_row(k)

    streams = [(panel.prefetch, panel.prefetch_width)]
    if args.next_a:
        streams.append(args.next_a)
    is_shallow = builder.icmp_signed("<", builder.mul(depth.steps, depth.runs), I64(SHALLOW))
    rows_ahead = builder.select(is_shallow, I64(3 * rows), I64(0))
    with emit_loop(builder, args.count) as tile:
        top = builder.mul(tile, I64(rows))
        a_rows = at(a.data, a.row_stride, top)
        c = at(args.c, args.c_stride, top)
        steps_before = builder.mul(tile, depth.steps)
        prefetches = [(at(start, width, steps_before), width) for start, width in streams]
        if arithmetic is Arithmetic.FAST:
            row_offsets, column_offsets = trailers(a_rows, OFFSET)
            sums = {(i, j): variable(builder, builder.fadd(row_offsets(i), column_offsets[j])) for i, j in places}
        else:
            zero = (INT_VEC if arithmetic is Arithmetic.INT16 else VEC)(None)
            sums = {place: variable(builder, zero) for place in places}
        for i, j in places:
            if prefetches_c and j * LANES % LINE == 0:
                emit_prefetch(builder, at(c, args.c_stride, builder.add(rows_ahead, I64(i)), j))

        runs = depth.runs if arithmetic is Arithmetic.PLAIN else I64(1)
        with emit_loop(builder, runs) as run, emit_loop(builder, turns) as turn:
            steps = [builder.add(turn, builder.mul(turns, I64(part))) for part in range(parts)]
            for step, (start, width) in itertools.product(steps, prefetches):
                emit_prefetch(builder, at(start, width, step))
            a_run = at(a_rows, depth.run_stride, run)
            if arithmetic is Arithmetic.FAST:
                k0, k1 = steps[:2]
                _emit_fast_step(builder, sums, a_words(a_run, k0), a_words(a_run, k1), b_row(k0), b_row(k1))
            words = a_words(a_run, steps[-1])
            k = builder.add(builder.mul(run, depth.steps), steps[-1])
            _emit_step(builder, MULTIPLY_ADDS[arithmetic], sums, words, b_row(k))

        values = {place: builder.load(total) for place, total in sums.items()}
        if arithmetic is not Arithmetic.PLAIN:
            row_scales, column_scales = trailers(a_rows, SCALE)
            for (i, j), value in values.items():
                total = builder.sitofp(value, VEC) if arithmetic is Arithmetic.INT16 else value
                values[i, j] = builder.fmul(builder.fmul(total, column_scales[j]), row_scales(i))
        c = emit_opaque(builder, c)
        for j in range(vectors):
            cells = [Cell(at(c, args.c_stride, I64(i), j), values[i, j], I64(j * LANES)) for i in range(rows)]
            lanes = builder.sub(args.columns, I64(j * LANES)) if j == vectors - 1 else I64(LANES)
            finish(cells, lanes)


def emit_tiles(builder: ir.IRBuilder, arithmetic: Arithmetic, args: Tiles, finish: Finish, prefetches_c: bool) -> None:
    """One loop for each size of tile, since the number of registers is fixed when compiling."""
    heights: Sequence[int] = range(1, TILE_ROWS + 1)
    if arithmetic is Arithmetic.FAST:  # it is not chosen for few rows, so low tiles are not worth compiling
        heights = 1, FAST_TILE_ROWS - 1, FAST_TILE_ROWS
        is_low = builder.icmp_signed("<", args.rows, I64(heights[1]))
        tiles = builder.select(is_low, builder.mul(args.count, args.rows), args.count)
        args = args._replace(rows=builder.select(is_low, I64(1), args.rows), count=tiles)
    vectors_less_one = builder.udiv(builder.sub(args.columns, I64(1)), I64(LANES))
    size = builder.add(builder.mul(vectors_less_one, I64(NARROW_TILE_ROWS)), args.rows)
    for vectors in range(1, TILE_VECTORS + 1):
        for rows in range(1, NARROW_TILE_ROWS + 1) if vectors == 1 and arithmetic is Arithmetic.PLAIN else heights:
            with builder.if_then(builder.icmp_signed("==", size, I64((vectors - 1) * NARROW_TILE_ROWS + rows))):
                _emit_size(builder, arithmetic, rows, vectors, args, finish, prefetches_c)


def _emit_with_epilogue(arithmetic: Arithmetic, builder: ir.IRBuilder, *values: Any) -> None:
    *tiles, store = values
    emit_tiles(builder, arithmetic, Tiles(*tiles), functools.partial(emit_epilogue, builder, store), prefetches_c=True)


@routine(functools.partial(_emit_with_epilogue, Arithmetic.PLAIN))
def _float32_tiles(
    a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth, store: Store
) -> None:
    """So many tiles, one below another, each of up to TILE_ROWS (or NARROW_TILE_ROWS) rows and PANEL columns."""


@routine(functools.partial(_emit_with_epilogue, Arithmetic.INT16))
def int16_tiles(
    a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth, store: Store
) -> None:
    """The same in int16, with up to TILE_ROWS rows."""


@routine(functools.partial(_emit_with_epilogue, Arithmetic.FAST))
def fast_tiles(
    a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth, store: Store
) -> None:
    """The same by the fast inner product, with up to FAST_TILE_ROWS rows."""


@indirect
def _call_tiles(
    address: int, a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, tiles: int, columns: int, depth: Depth,
    store: Store,
) -> None: ...  # fmt: skip


@inline
def count_register_tiles(format: Format, rows: int, columns: int) -> int:
    """Down a product's rows. Callers give them nearly equal heights, since a low tile would wait for its own sums."""
    most = NARROW_TILE_ROWS if columns <= LANES and not format.tiles else format.tile_rows
    return (rows + most - 1) // most


@inline
def multiply_panel(
    format: Format, a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, columns: int, depth: Depth, store: Store
) -> None:
    """c = a @ b for any number of rows and up to PANEL columns."""
    all_tiles = count_register_tiles(format, rows, columns)
    height, taller_tiles = divmod(rows, all_tiles)
    width = min(LINE, (b.prefetch_width + all_tiles - 1) // all_tiles)  # each tile prefetches its share
    b = Panel(b.data, b.row_stride, b.prefetch, width)
    for tile_rows, tiles in ((height + 1, taller_tiles), (height, all_tiles - taller_tiles)):
        if tiles and not format.tiles:
            _float32_tiles(a, b, c, c_stride, tile_rows, tiles, columns, depth, store)
        elif tiles:
            _call_tiles(format.tiles, a, b, c, c_stride, tile_rows, tiles, columns, depth, store)
        a = Matrix(a.data + tiles * tile_rows * a.row_stride, a.row_stride, a.column_stride)
        b = Panel(b.data, b.row_stride, b.prefetch + tiles * depth.steps * width, width)
        c = c + tiles * tile_rows * c_stride
