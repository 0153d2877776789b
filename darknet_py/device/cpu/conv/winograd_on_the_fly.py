"""Winograd's F(4x4, 3x3) for few tiles, with the weights transformed as they are used.

Transformed weights are four times as large, and with few tiles it takes longer to fetch them than to multiply by them.
So U = G @ taps @ transpose(G) never reaches memory. The first product, H = G @ taps, goes as far as the first-level
cache, for a square of channels and filters. The second stays in the registers of a microkernel, which takes one row of
the points for a bundle of tiles.

V is shared by all tasks, as [chunk of channels][bundle][point][tile of the bundle][SIDE]. M is one such chunk.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from darknet_py.arrays import Shape, ceil_div
from darknet_py.device import Conv, View, view
from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emit_opaque, inline, routine
from darknet_py.device.cpu.codegen.simd import (
    F32,
    I64,
    LANES,
    LINE,
    REGISTERS,
    VEC,
    emit_fma,
    emit_load,
    emit_prefetch,
    emit_splat,
    transpose_square,
)
from darknet_py.device.cpu.conv.epilogue import Store, store_from
from darknet_py.device.cpu.conv.problem import Forward, Layout
from darknet_py.device.cpu.conv.transforms import Cells, emit_product, matrices, transform_input
from darknet_py.device.cpu.conv.winograd_choice import BUNDLE, ON_THE_FLY, SIDE
from darknet_py.device.cpu.conv.winograd_tiles import Tiling, input_tile, make_tiling, store_tile, whole_tile
from darknet_py.device.cpu.ops.blas import copy
from darknet_py.device.cpu.runtime.launch import Kernel, Offset, Task, packed_weights, parts_for, span, workspace
from darknet_py.device.numba_private import fields, is_nonzero, offset, read, variable, write
from darknet_py.device.threads import get_threads

N, R = ON_THE_FLY.n, ON_THE_FLY.r
HALF = N // 2  # rows of H that are made at a time, and points of a row that the microkernel takes
HEIGHTS = (2, 1) if REGISTERS >= 32 else (1,)  # bundles that it takes
MAX_BUNDLES = 16  # of a task, so that its M stays in the second-level cache

# In floats:
POINT = BUNDLE * SIDE
ROW = N * POINT
BUNDLE_FLOATS = N * ROW
H_ROW = SIDE * R * LANES
SPARE = R * R * SIDE * SIDE  # for transposed taps, or a tile before it is pooled


class Taps(NamedTuple):
    """Weights that are not transformed. Either their filters or their channels lie side by side."""

    data: Floats
    tap_stride: int
    channel_stride: int
    filter_stride: int  # within LINE filters
    line_stride: int  # from those to the next LINE


class Prefetch(NamedTuple):
    """What the microkernel fetches for the next square: one tap, as SIDE rows of two lines, and a share of V."""

    tap: Floats
    row_stride: int
    line_stride: int
    v: Floats


def _emit_columns(b: ir.IRBuilder, record: Any, h: Any, channels: Any, first_row: Any) -> None:
    taps: Any = Cells(*fields(b, record))
    _, g, _ = matrices(ON_THE_FLY)
    for first in (0, HALF):
        with b.if_then(b.icmp_signed("==", first_row, I64(first))), emit_loop(b, channels) as c:
            source = emit_opaque(b, offset(b, taps.data, b.mul(c, taps.channel_stride)))
            target = offset(b, h, b.mul(c, I64(R * LANES)))
            window = [emit_load(b, offset(b, source, b.mul(taps.cell_stride, I64(tap)))) for tap in range(R * R)]
            for kx in range(R):
                for row, value in enumerate(emit_product(b, g, window[kx::R])[first : first + HALF]):
                    write(b, offset(b, target, I64(row * H_ROW + kx * LANES)), value, align=4)


@routine(_emit_columns)
def _transform_columns(taps: Cells, h: Floats, channels: int, first_row: int) -> None:
    """HALF rows of H for one vector of filters, as h[row][channel][kx][LANES]."""


def _emit_tile(
    b: ir.IRBuilder, half: int, height: int, h: Any, v: Any, m: Any, channels: Any, accumulate: Any, prefetch: Any
) -> None:
    """The microkernel: half of a row's points for `height` bundles. The compiler drops the other half of U."""
    _, g, _ = matrices(ON_THE_FLY)
    points = range(half * HALF, (half + 1) * HALF)
    tiles = [bundle * BUNDLE_FLOATS + t * SIDE for bundle, t in np.ndindex(height, BUNDLE)]
    sums = {(point, point * POINT + tile): variable(b, VEC(None)) for point in points for tile in tiles}
    with b.if_then(is_nonzero(b, accumulate)):
        for (_, at), total in sums.items():
            b.store(emit_load(b, offset(b, m, I64(at))), total)
    next_tap = offset(b, prefetch.tap, b.mul(prefetch.line_stride, I64(half)))
    next_v = offset(b, prefetch.v, I64(half * (height - 1) * BUNDLE_FLOATS))
    with emit_loop(b, channels) as c:
        emit_prefetch(b, offset(b, next_tap, b.mul(c, prefetch.row_stride)))
        emit_prefetch(b, offset(b, next_v, b.mul(c, I64(ROW * LANES // SIDE**2))))
        row = offset(b, h, b.mul(c, I64(R * LANES)))
        u = emit_product(b, g, [emit_load(b, offset(b, row, I64(kx * LANES))) for kx in range(R)])
        for (point, at), total in sums.items():
            value = emit_splat(b, read(b, offset(b, v, b.add(c, I64(at))), F32))
            b.store(emit_fma(b, u[point], value, b.load(total)), total)
    for (_, at), total in sums.items():
        write(b, offset(b, m, I64(at)), b.load(total), align=4)


def _emit_row(
    b: ir.IRBuilder, h: Any, v: Any, m: Any, bundles: Any, channels: Any, accumulate: Any, record: Any
) -> None:
    prefetch: Any = Prefetch(*fields(b, record))
    done = I64(0)
    for height in HEIGHTS:
        end = b.sub(bundles, b.urem(bundles, I64(height)))
        with emit_loop(b, end, done, step=height) as bundle:
            start = b.mul(bundle, I64(BUNDLE_FLOATS))
            own_v, own_m, next_v = (emit_opaque(b, offset(b, array, start)) for array in (v, m, prefetch.v))
            for half in range(2):
                _emit_tile(b, half, height, h, own_v, own_m, channels, accumulate, prefetch._replace(v=next_v))
        done = end


@routine(_emit_row)
def _multiply_row(
    h: Floats, v: Floats, m: Floats, bundles: int, channels: int, accumulate: int, prefetch: Prefetch
) -> None:
    """One row of the points of M, for one vector of filters."""


@inline
def _corner(taps: Taps, channel: int, filter: int) -> Floats:
    line, rest = divmod(filter, LINE)
    return taps.data + channel * taps.channel_stride + line * taps.line_stride + rest * taps.filter_stride


@inline
def _vector_of_taps(corner: Floats, taps: Taps, channels: int, filters: int, spare: Floats) -> Cells:
    """If the filters do not lie side by side, they are transposed into `spare`."""
    if taps.filter_stride == 1:
        return Cells(corner, taps.tap_stride, taps.channel_stride)
    for tap in range(R * R):
        for c in range(0, channels, LANES):
            source, target = corner + tap * taps.tap_stride + c, spare + (c * R * R + tap) * LANES
            transpose_square(source, taps.filter_stride, target, R * R * LANES, filters, LANES)
    return Cells(spare, LANES, R * R * LANES)


@inline
def _prefetch(corner: Floats, taps: Taps, v: Floats, j: int, row: int) -> Prefetch:
    """For the product of this row and of filter j of a square. Together those take each tap at least once."""
    tap = (j // LANES * N + row) * R * R // (SIDE // LANES * N)
    share = v + row * ROW + j * (ROW // SIDE)
    if taps.tap_stride == LINE:  # packed weights are fetched in the order of their memory
        return Prefetch(corner + tap * SIDE * LINE, LINE, taps.line_stride, share)
    if taps.filter_stride == 1:
        return Prefetch(corner + tap * taps.tap_stride, taps.channel_stride, taps.line_stride, share)
    return Prefetch(corner + tap * taps.tap_stride, taps.filter_stride, LINE, share)


@inline
def _tile_start(tile: int) -> int:
    return tile // BUNDLE * BUNDLE_FLOATS + tile % BUNDLE * SIDE


@Kernel
def _transform_inputs(task: Task, x: Floats, v: Floats, conv: Conv, tiling: Tiling, pitch: int) -> None:
    chunk_floats = (tiling.tiles + BUNDLE - 1) // BUNDLE * BUNDLE_FLOATS
    chunks = (conv.input.c + SIDE - 1) // SIDE
    first, last = span(tiling.tiles * chunks, task.part, task.parts)
    for i in range(first, last):
        chunk, tile = divmod(i, tiling.tiles)
        source = input_tile(x + chunk * SIDE, pitch, conv, tiling, tile)
        target = whole_tile(v + chunk * chunk_floats + _tile_start(tile), N, POINT, SIDE)
        transform_input(tiling.variant, source, target, min(SIDE, conv.input.c - chunk * SIDE))


@Kernel
def _convolve(
    task: Task, v: Floats, taps: Taps, y: Floats, conv: Conv, tiling: Tiling, slabs: int, s: Store, layout: Layout
) -> None:
    """Task `part` takes share part // slabs of the bundles, and slab part % slabs of the filters."""
    all_bundles = (tiling.tiles + BUNDLE - 1) // BUNDLE
    first_bundle, end_bundle = span(all_bundles, task.part // slabs, task.parts // slabs)
    first_line, end_line = span((conv.output.c + LINE - 1) // LINE, task.part % slabs, slabs)
    end_filter = min(end_line * LINE, conv.output.c)
    bundles = end_bundle - first_bundle
    v = v + first_bundle * BUNDLE_FLOATS
    h = task.scratch
    spare = h + HALF * H_ROW
    m = spare + SPARE
    chunk_floats = all_bundles * BUNDLE_FLOATS
    for first_filter in range(first_line * LINE, end_filter, SIDE):
        filters = min(SIDE, end_filter - first_filter)
        for first_channel in range(0, conv.input.c, SIDE):
            channels = min(SIDE, conv.input.c - first_channel)
            next_channel, next_filter = first_channel + SIDE, first_filter
            if next_channel >= conv.input.c:
                next_channel, next_filter = 0, first_filter + SIDE
            next_square = _corner(taps, next_channel, next_filter)
            chunk, next_chunk = v + first_channel // SIDE * chunk_floats, v + next_channel // SIDE * chunk_floats
            for j in range(0, filters, LANES):
                corner = _corner(taps, first_channel, first_filter + j)
                vector = _vector_of_taps(corner, taps, channels, filters - j, spare)
                for row in range(N):
                    if row % HALF == 0:
                        _transform_columns(vector, h, channels, row)
                    _multiply_row(
                        h + row % HALF * H_ROW, chunk + row * ROW, m + row * ROW + j, bundles, channels,
                        int(first_channel > 0), _prefetch(next_square, taps, next_chunk, j, row),
                    )  # fmt: skip
        first_tile = first_bundle * BUNDLE
        for t in range(min(bundles * BUNDLE, tiling.tiles - first_tile)):
            source = whole_tile(m + _tile_start(t), N, POINT, 0)
            filters_store = store_from(s, first_filter, 0)
            store_tile(source, y + first_filter, spare, conv, tiling, first_tile + t, filters, filters_store, layout)


def _convolve_taps(p: Forward, taps: Taps) -> None:
    conv, threads = p.conv, get_threads()
    tiling = make_tiling(conv, ON_THE_FLY)
    bundles, chunks = ceil_div(tiling.tiles, BUNDLE), ceil_div(conv.input.c, SIDE)
    v = workspace(chunks * bundles * BUNDLE_FLOATS)
    _transform_inputs(parts_for(2 * v.size), p.x, v, conv, tiling, p.layout.x_pitch)
    slabs = min(ceil_div(conv.output.c, LINE), threads)
    shares = max(ceil_div(bundles, MAX_BUNDLES), min(bundles, threads // slabs))
    scratch = HALF * H_ROW + SPARE + ceil_div(bundles, shares) * BUNDLE_FLOATS + LINE
    _convolve(shares * slabs, v, taps, p.y, conv, tiling, slabs, p.store, p.layout, scratch=scratch)


def forward(p: Forward, weights: Callable[[], Any]) -> None:
    """`weights` launches whatever it takes to get them. Those that last are packed, so as to be read in one run."""
    channels, filters = p.conv.input.c, p.conv.output.c
    if p.cache is None or filters % LINE:
        _convolve_taps(p, Taps(weights(), channels * filters, filters, 1, LINE))
        return
    block = Shape(filters // LINE, channels, R * R, LINE)

    def pack(packed: Any) -> None:
        copy(weights(), packed, View(0, LINE, filters, channels * filters), view(block), block)

    packed = packed_weights(p.cache, ("winograd", "taps", p.conv.weights), block.size, pack)
    _convolve_taps(p, Taps(packed, LINE, R * R * LINE, 1, block.flat.c))


def backward(p: Forward, weights: Any) -> None:
    """The problem is the transposed convolution, but the weights are those of the forward pass."""
    channels = p.conv.input.c
    tap_stride = channels * p.conv.output.c
    last_tap: Any = Offset(weights, (R * R - 1) * tap_stride)
    _convolve_taps(p, Taps(last_tap, -tap_stride, 1, channels, LINE * channels))
