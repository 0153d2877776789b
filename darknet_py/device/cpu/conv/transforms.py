"""Winograd's transforms, emitted from their matrices: target = M @ source @ transpose(M). A vector spans channels.

All the variants are compiled together, so that a resize never waits for the compiler.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from darknet_py.arrays import Host
from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emit_opaque, routine
from darknet_py.device.cpu.codegen.simd import (
    F32,
    FUSE,
    I64,
    LANES,
    LINE,
    VEC,
    emit_fma,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_stores,
)
from darknet_py.device.cpu.conv.epilogue import Cell, Store, emit_epilogue
from darknet_py.device.numba_private import call, fields, is_nonzero, offset, read, stack_array, write
from darknet_py.device.toom_cook import polyphase


class Variant(NamedTuple):
    """F(m x m, r x r): m outputs a side from a window of r a side."""

    m: int
    r: int
    stride: int = 1

    @property
    def n(self) -> int:
        """Inputs a side, and points a side once they are transformed."""
        return self.stride * (self.m - 1) + self.r


VARIANTS = [
    *(Variant(m, 3) for m in (2, 4, 5, 6, 7)), Variant(5, 4), Variant(2, 5), Variant(4, 5), Variant(4, 3, stride=2),
]  # fmt: skip
INPUT, OUTPUT, DELTA, UPDATES = range(4)  # the transforms of tiles. The last two give the weights' delta


@functools.cache
def matrices(variant: Variant) -> tuple[Host, Host, Host]:
    """A, G and B' of toom_cook.py. Each row of G is scaled to start with 1, and A makes up for it: weights may be
    transformed again in every pass, and that saves them a third of the arithmetic."""
    a, g, bt = polyphase(*variant)
    leading = g[np.arange(len(g)), (g != 0).argmax(1)][:, None]
    return a * leading, (g / leading).round(12), bt


class Tile(NamedTuple):
    """A square of pixels from `corner`. Those outside rows top..bottom and columns left..right are not touched."""

    corner: Floats
    row_stride: int
    column_stride: int
    top: int
    bottom: int
    left: int
    right: int
    ahead: int  # floats to the tile that comes next, which is prefetched; or 0 if that is in the cache


def _emit_dot(b: ir.IRBuilder, coefficients: Host, values: list[Any]) -> Any:
    """A coefficient of 1 goes first, where it costs no multiplication."""
    total = None
    for j in sorted(np.flatnonzero(coefficients), key=lambda j: coefficients[j] != 1):
        factor = VEC(float(np.float32(coefficients[j])))
        total = b.fmul(factor, values[j], flags=FUSE) if total is None else emit_fma(b, factor, values[j], total)
    return total or VEC(None)


def _mirrored(lines: Host) -> list[int]:
    """Each i where lines i and i + 1 belong to the points p and -p, and so differ only in signs. No line is in
    two pairs."""
    pairs: list[int] = []
    for i in range(len(lines) - 1):
        if i - 1 not in pairs and np.allclose(abs(lines[i]), abs(lines[i + 1])):
            pairs.append(i)
    return pairs


HALF_SUM_AND_DIFFERENCE = np.array([[0.5, 0.5], [0.5, -0.5]])


def emit_product(b: ir.IRBuilder, matrix: Host, values: list[Any]) -> list[Any]:
    """matrix @ values. Mirrored rows or columns share their even and their odd half, which halves the arithmetic."""
    matrix, values = matrix.copy(), list(values)
    if len(matrix) < len(values):  # the points are the columns
        for j in _mirrored(matrix.T):
            values[j : j + 2] = b.fadd(*values[j : j + 2]), b.fsub(*values[j : j + 2])
            matrix[:, j : j + 2] = (matrix[:, j : j + 2] @ HALF_SUM_AND_DIFFERENCE).round(12)
        return [_emit_dot(b, row, values) for row in matrix]
    pairs = _mirrored(matrix)
    for i in pairs:
        matrix[i : i + 2] = (HALF_SUM_AND_DIFFERENCE @ matrix[i : i + 2]).round(12)
    results = [_emit_dot(b, row, values) for row in matrix]
    for i in pairs:
        even, odd = results[i : i + 2]
        results[i : i + 2] = b.fadd(even, odd, flags=FUSE), b.fsub(even, odd, flags=FUSE)
    return results


def _emit_transform(
    b: ir.IRBuilder, kind: int, matrix: Host, between: Any, source: Any, target: Any, channels: Any, s: Any
) -> None:
    """First down each column, into `between`; then along each row. The Store `s` may be None."""
    outs, ins = matrix.shape
    if kind in (INPUT, DELTA):  # a tile of points is whole, so its edges need no code
        target = target._replace(bottom=I64(outs), right=I64(outs))
    else:
        source = source._replace(top=I64(0), bottom=I64(ins), left=I64(0), right=I64(ins))

    def clamp(i: int, low: Any, end: Any) -> Any:
        return call(b, "llvm.smin.i64", I64, call(b, "llvm.smax.i64", I64, I64(i), low), b.sub(end, I64(1)))

    def slot(row: Any, column: Any) -> Any:
        return offset(b, between, b.add(b.mul(row, I64(ins)), column), VEC)

    def prefetch(start: Any, offsets: list[Any], tile: Any, channel: Any) -> None:
        starts_line = b.not_(is_nonzero(b, b.urem(channel, I64(LINE))))
        with b.if_then(b.and_(starts_line, is_nonzero(b, tile.ahead))):
            following = emit_opaque(b, offset(b, start, tile.ahead))
            for at in offsets:
                emit_prefetch(b, offset(b, following, at))

    # Edges cost no branches. A missing row of the source reads the nearest one, times zero. A missing column of the
    # target is written to the last one, before the value that belongs there.
    rows = [clamp(i, source.top, source.bottom) for i in range(ins)]
    row_masks = [emit_splat(b, b.uitofp(b.icmp_signed("==", row, I64(i)), F32)) for i, row in enumerate(rows)]
    source_rows = [b.mul(row, source.row_stride) for row in rows]
    first_column = clamp(0, source.left, source.right)
    end_column = b.add(clamp(ins - 1, source.left, source.right), I64(1))
    target_columns = [b.mul(clamp(j, I64(0), target.right), target.column_stride) for j in range(outs)]
    target_rows = b.add(clamp(outs - 1, I64(0), target.bottom), I64(1))
    with b.if_then(b.icmp_signed("<", b.sub(end_column, first_column), I64(ins))):  # missing columns stay zero
        for i, j in np.ndindex(outs, ins):
            b.store(VEC(None), slot(I64(i), I64(j)))
    with emit_loop(b, channels, step=LANES) as c:
        with emit_loop(b, end_column, start=first_column) as column:
            start = emit_opaque(b, offset(b, source.corner, b.add(b.mul(column, source.column_stride), c)))
            prefetch(start, source_rows, source, c)
            values = [emit_load(b, offset(b, start, at)) for at in source_rows]
            values = [b.fmul(value, mask) for value, mask in zip(values, row_masks, strict=True)]
            for i, value in enumerate(emit_product(b, matrix, values)):
                b.store(value, slot(I64(i), column))
        with emit_loop(b, target_rows) as row:
            start = emit_opaque(b, offset(b, target.corner, b.add(b.mul(row, target.row_stride), c)))
            values = emit_product(b, matrix, [read(b, slot(row, I64(j)), VEC) for j in range(ins)])
            cells = [Cell(offset(b, start, at), value, c) for at, value in zip(target_columns, values, strict=True)]
            prefetch(start, target_columns, target, c)
            cells.reverse()  # right to left, so that the true last column overwrites the missing ones
            if s is None:
                emit_stores(b, [(cell.pointer, cell.value) for cell in cells], b.sub(channels, c))
            else:
                emit_epilogue(b, s, cells, b.sub(channels, c))


def _emit_variants(
    kind: int, b: ir.IRBuilder, number: Any, source: Any, target: Any, channels: Any, s: Any = None
) -> None:
    between = stack_array(b, VEC, max(variant.n for variant in VARIANTS) ** 2)
    for i, variant in enumerate(VARIANTS):
        a, g, bt = matrices(variant)
        matrix = {INPUT: bt, OUTPUT: a.T, DELTA: a, UPDATES: g.T}[kind]
        with b.if_then(b.icmp_signed("==", number, I64(i))):
            _emit_transform(b, kind, matrix, between, Tile(*fields(b, source)), Tile(*fields(b, target)), channels, s)


@routine(functools.partial(_emit_variants, INPUT))
def transform_input(variant: int, source: Tile, target: Tile, channels: int) -> None:
    """n x n pixels to points, for VARIANTS[variant]. What the source leaves out is zero."""


@routine(functools.partial(_emit_variants, OUTPUT))
def transform_output(variant: int, source: Tile, target: Tile, channels: int, s: Store) -> None:
    """n x n points to m x m pixels."""


@routine(functools.partial(_emit_variants, DELTA))
def transform_delta(variant: int, source: Tile, target: Tile, channels: int) -> None:
    """m x m pixels of the output's delta to points."""


@routine(functools.partial(_emit_variants, UPDATES))
def transform_updates(variant: int, source: Tile, target: Tile, channels: int, s: Store) -> None:
    """n x n points to the delta of r x r weights."""


class Cells(NamedTuple):
    """An array [cell][channel][filter], where the cells are a window's taps or a tile's points, row after row."""

    data: Floats
    cell_stride: int
    channel_stride: int


def _emit_weights(
    b: ir.IRBuilder, number: Any, source_record: Any, target_record: Any, channels: Any, filters: Any
) -> None:
    """Weights have no edges, and few enough values that the whole transform stays in registers."""
    source: Any = Cells(*fields(b, source_record))
    target: Any = Cells(*fields(b, target_record))
    for i, variant in enumerate(VARIANTS):
        _, g, _ = matrices(variant)
        chosen = b.icmp_signed("==", number, I64(i))
        with b.if_then(chosen), emit_loop(b, channels) as c, emit_loop(b, filters, step=LANES) as j:
            taps = offset(b, source.data, b.add(b.mul(c, source.channel_stride), j))
            point = offset(b, target.data, b.add(b.mul(c, target.channel_stride), j))
            window = [emit_load(b, offset(b, taps, b.mul(source.cell_stride, I64(k)))) for k in range(variant.r**2)]
            columns = [emit_product(b, g, window[kx :: variant.r]) for kx in range(variant.r)]
            for row in zip(*columns, strict=True):
                for value in emit_product(b, g, list(row)):
                    write(b, point, value, align=4)
                    point = emit_opaque(b, offset(b, point, target.cell_stride))


@routine(_emit_weights)
def transform_weights(variant: int, source: Cells, target: Cells, channels: int, filters: int) -> None:
    """r x r taps to n x n points. It writes whole vectors of filters."""
