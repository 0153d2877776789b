"""Batches of small matrix products, one for each of Winograd's points.

A call of the microkernel would cost as much as a fifth of such a product. So it is compiled into the loops here, and
without an epilogue. C is scratch, whose rows have room for whole vectors.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.device.cpu.codegen.jit import Floats, emits, indirect, inline, routine
from darknet_py.device.cpu.codegen.simd import LINE, emit_load, prefetch
from darknet_py.device.cpu.conv import fast_inner_product, int16
from darknet_py.device.cpu.conv.epilogue import Cell
from darknet_py.device.cpu.conv.gemm import Upcoming
from darknet_py.device.cpu.conv.microkernel import (
    FLOAT32,
    PANEL,
    Arithmetic,
    Depth,
    Format,
    Matrix,
    Panel,
    Tiles,
    count_register_tiles,
    emit_tiles,
)
from darknet_py.device.numba_private import is_nonzero, write


class Matrices(NamedTuple):
    """One matrix for each point. The columns of B and C lie side by side within a panel, and those of A throughout."""

    data: Floats
    point_stride: int
    row_stride: int
    panel_stride: int  # unused for A


class Batch(NamedTuple):
    """c[point][rows][columns] = a[point][rows][depth] @ b[point][depth][columns], one point after another."""

    format: Format
    a: Matrices
    b: Matrices
    c: Matrices
    points: int
    rows: int
    columns: int
    depth: int  # in words
    next_input: Upcoming  # these two are prefetched meanwhile
    next_output: Upcoming


def _emit_tiles(arithmetic: Arithmetic, prefetches_a: bool, b: ir.IRBuilder, *values: Any) -> None:
    *tiles, accumulate, next_a, a_share = values

    def finish(cells: list[Cell], _lanes: Any) -> None:
        with b.if_else(is_nonzero(b, accumulate)) as (add, overwrite):
            with add:
                for pointer, value, _ in cells:
                    write(b, pointer, b.fadd(value, emit_load(b, pointer)), align=4)
            with overwrite:
                for pointer, value, _ in cells:
                    write(b, pointer, value, align=4)

    args = Tiles(*tiles)
    if prefetches_a:
        args = args._replace(next_a=(next_a, a_share))
    emit_tiles(b, arithmetic, args, finish, prefetches_c=False)


def _inlined_microkernel(arithmetic: Arithmetic, prefetches_a: bool = False) -> Any:
    """With `prefetches_a`, each step of the depth prefetches `a_share` floats from `next_a` on."""

    def tiles(
        a: Matrix, b: Panel, c: Floats, c_stride: int, rows: int, count: int, columns: int, depth: Depth,
        accumulate: int, next_a: Floats, a_share: int,
    ) -> None: ...  # fmt: skip

    return emits(functools.partial(_emit_tiles, arithmetic, prefetches_a))(tiles)


_plain_tiles = _inlined_microkernel(Arithmetic.PLAIN)
_fast_tiles = _inlined_microkernel(Arithmetic.FAST)
_int16_tiles = _inlined_microkernel(Arithmetic.INT16)
_prefetching_tiles = _inlined_microkernel(Arithmetic.PLAIN, prefetches_a=True)


@inline
def _first_share(upcoming: Upcoming, shares: int) -> Upcoming:
    return Upcoming(upcoming.data, (upcoming.floats + shares * LINE - 1) // (shares * LINE) * LINE)


@inline
def _prefetch(share: Upcoming) -> Upcoming:
    """Returns the next share."""
    for i in range(0, share.floats, LINE):
        prefetch(share.data + i)
    return Upcoming(share.data + share.floats, share.floats)


@inline
def _multiply(microkernel: Any, batch: Batch, row_stride: int, column_stride: int, accumulate: int) -> None:
    """The strides are A's. Each caller passes a constant for one of them, which shortens the inner loop."""
    format, a, b, c, points, rows, columns, depth, next_input, next_output = batch
    panels = (columns + PANEL - 1) // PANEL
    input_share, output_share = _first_share(next_input, points * panels), _first_share(next_output, points * panels)
    all_tiles = count_register_tiles(format, rows, columns)
    height, taller_tiles = divmod(rows, all_tiles)
    b_share = min(LINE, (b.row_stride + all_tiles - 1) // all_tiles)  # floats that each step prefetches
    a_share = min(LINE, a.point_stride // (all_tiles * depth * panels) + 1)
    for point in range(points):
        next_a = a.data + (point + 1) * a.point_stride
        for j in range(0, columns, PANEL):
            panel = b.data + point * b.point_stride + j // PANEL * b.panel_stride
            following = panel + b.panel_stride if j + PANEL < columns else b.data + (point + 1) * b.point_stride
            input_share, output_share = _prefetch(input_share), _prefetch(output_share)
            tile, top = 0, 0
            while tile < all_tiles:
                tile_rows, count = (height + 1, taller_tiles) if tile < taller_tiles else (height, all_tiles - tile)
                a_rows = Matrix(a.data + point * a.point_stride + top * row_stride, row_stride, column_stride)
                c_rows = c.data + point * c.point_stride + j // PANEL * c.panel_stride + top * c.row_stride
                b_panel = Panel(panel, b.row_stride, following + tile * depth * b_share, b_share)
                microkernel(
                    a_rows, b_panel, c_rows, c.row_stride, tile_rows, count, min(PANEL, columns - j),
                    Depth(depth, 1, 0), accumulate, next_a, a_share,
                )  # fmt: skip
                tile += count
                next_a = next_a + count * depth * a_share
                top += count * tile_rows


@routine()
def _multiply_float32(batch: Batch) -> None:
    _multiply(_plain_tiles, batch, batch.a.row_stride, 1, 0)


@routine()
def _multiply_fast(batch: Batch) -> None:
    _multiply(_fast_tiles, batch, batch.a.row_stride, 1, 0)


@routine()
def _multiply_int16(batch: Batch) -> None:
    _multiply(_int16_tiles, batch, batch.a.row_stride, 1, 0)


ROUTINES: dict[Format, Any] = {
    FLOAT32: _multiply_float32,
    fast_inner_product.FORMAT: _multiply_fast,
    int16.FORMAT: _multiply_int16,
}


@indirect
def multiply_by(address: int, batch: Batch) -> None:
    """With the one of ROUTINES that is for the batch's format."""


@routine()
def multiply_transposed(batch: Batch, accumulate: int) -> None:
    """In float32, for an `a` that holds the transposes, and is prefetched. It can add to what `c` holds."""
    _multiply(_prefetching_tiles, batch, 1, batch.a.row_stride, accumulate)
