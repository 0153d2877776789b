"""Convolution with one filter per channel. A vector spans channels, so no matrix product is needed.

The backward pass is the same loop with the roles swapped: each pixel of the input gathers from the output's delta.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.arrays import Host, Shape
from darknet_py.device import Conv, WeightCache, Window
from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emit_opaque, inline, routine
from darknet_py.device.cpu.codegen.simd import (
    I64,
    LANES,
    VEC,
    emit_fma,
    emit_load,
    emit_prefetch,
)
from darknet_py.device.cpu.conv.epilogue import Cell, Store, activate_block, emit_epilogue, make_store
from darknet_py.device.cpu.conv.problem import Forward, dense
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span
from darknet_py.device.numba_private import fields, offset, variable

SLIDING_SIZES = (3, 5, 7)  # the common windows, whose weights stay in registers or on the stack
TILES = (8, 4, 2, 1)  # pixels whose sums are kept in registers together


class Taps(NamedTuple):
    """Along one axis, the taps of a window that lie inside the source. All but `number` count floats."""

    number: int
    source: int  # the first one's place in the source
    source_stride: int
    wrap: int  # a place from here on is this much earlier, since rows may be kept in a ring
    weight: int  # the first one's place in the weights
    weight_stride: int


def _at(b: ir.IRBuilder, base: Any, *terms: tuple[Any, Any]) -> Any:
    """base + the sum of stride * index."""
    for stride, index in terms:
        base = offset(b, base, b.mul(stride, index))
    return base


def _source_row(b: ir.IRBuilder, x: Any, rows: Any, ky: Any) -> Any:
    place = b.add(rows.source, b.mul(rows.source_stride, ky))
    return offset(b, x, b.select(b.icmp_signed("<", place, rows.wrap), place, b.sub(place, rows.wrap)))


def _emit_run(
    b: ir.IRBuilder, x: Any, x_stride: Any, weights: Any, y: Any, y_stride: Any, pixels: Any, channels: Any,
    row_taps: Any, column_taps: Any, s: Any,
) -> None:  # fmt: skip
    rows: Any = Taps(*fields(b, row_taps))
    columns: Any = Taps(*fields(b, column_taps))
    x = offset(b, x, columns.source)
    weights = offset(b, weights, b.add(rows.weight, columns.weight))
    done = I64(0)
    for size in TILES:
        tiles = b.udiv(b.sub(pixels, done), I64(size))
        with emit_loop(b, tiles) as tile, emit_loop(b, channels, step=LANES) as c:
            first = b.add(done, b.mul(tile, I64(size)))
            sums = [variable(b, VEC(None)) for _ in range(size)]
            with emit_loop(b, rows.number) as ky:
                row = _source_row(b, _at(b, offset(b, x, c), (x_stride, first)), rows, ky)
                row_weights = _at(b, offset(b, weights, c), (rows.weight_stride, ky))
                with emit_loop(b, columns.number) as kx:
                    weight = emit_load(b, _at(b, row_weights, (columns.weight_stride, kx)))
                    cell = emit_opaque(b, _at(b, row, (columns.source_stride, kx)))
                    for i, total in enumerate(sums):
                        value = emit_load(b, _at(b, cell, (x_stride, I64(i))))
                        b.store(emit_fma(b, weight, value, b.load(total)), total)
            target = emit_opaque(b, _at(b, offset(b, y, c), (y_stride, first)))
            cells = [Cell(_at(b, target, (y_stride, I64(i))), b.load(total), c) for i, total in enumerate(sums)]
            emit_epilogue(b, s, cells, b.sub(channels, c))
        done = b.add(done, b.mul(tiles, I64(size)))


@routine(_emit_run)
def _run(
    x: Floats, x_stride: int, weights: Floats, y: Floats, y_stride: int, pixels: int, channels: int, rows: Taps,
    columns: Taps, s: Store,
) -> None:  # fmt: skip
    """Some pixels of a row that all have the same taps. `columns` are the first pixel's."""


def _emit_slide(
    b: ir.IRBuilder, size: int, x: Any, weights: Any, column_stride: Any, y: Any, pixels: Any, channels: Any,
    rows: Any, s: Any,
) -> None:  # fmt: skip
    half = size // 2
    row_floats = b.mul(pixels, channels)
    last_row = _source_row(b, x, rows, b.sub(rows.number, I64(1)))
    with emit_loop(b, channels, step=LANES) as c:
        starts, taps = [], []
        for ky in map(I64, range(size)):  # a missing row is the first again, with weights of zero
            present = b.icmp_signed("<", ky, rows.number)
            row = b.select(present, ky, I64(0))
            row_weights = _at(b, offset(b, weights, b.add(rows.weight, c)), (rows.weight_stride, row))
            loaded = [emit_load(b, _at(b, row_weights, (column_stride, I64(kx)))) for kx in range(size)]
            taps.append([b.select(present, weight, VEC(None)) for weight in loaded])
            starts.append(_source_row(b, offset(b, x, c), rows, row))
        open_sums = [variable(b, VEC(None)) for _ in range(size - 1)]  # of the windows that have begun

        def slide(column: Any, inside: bool, starts: Any = starts, taps: Any = taps, open_sums: Any = open_sums) -> Any:
            """Add a column of x to each window that it is in. Returns the sum of the one that it completes."""
            sums = [VEC(-0.0), *(b.load(total) for total in open_sums)]
            for start, row in zip(starts, taps, strict=True) if inside else ():
                value = emit_load(b, _at(b, start, (channels, column)))
                sums = [emit_fma(b, weight, value, total) for weight, total in zip(row, sums, strict=True)]
            for total, slot in zip(sums, open_sums, strict=False):
                b.store(total, slot)
            return sums[-1]

        for column in range(half):
            slide(I64(column), True)
        for start, end, inside in ((I64(half), pixels, True), (pixels, b.add(pixels, I64(half)), False)):
            with emit_loop(b, end, start) as column:
                # The hardware does not foresee this order, so the next rows of x and y are prefetched in theirs.
                ahead = b.add(row_floats, b.add(b.mul(c, pixels), b.mul(column, I64(LANES))))
                emit_prefetch(b, offset(b, y, ahead))
                emit_prefetch(b, offset(b, last_row, ahead))
                target = _at(b, offset(b, y, c), (channels, b.sub(column, I64(half))))
                emit_epilogue(b, s, [Cell(target, slide(column, inside), c)], b.sub(channels, c))


def _emit_slides(b: ir.IRBuilder, size: Any, *args: Any) -> None:
    *arrays_and_sizes, rows, s = args
    for known in SLIDING_SIZES:
        with b.if_then(b.icmp_signed("==", size, I64(known))):
            _emit_slide(b, known, *arrays_and_sizes, Taps(*fields(b, rows)), s)  # type: ignore[call-arg]


@routine(_emit_slides)
def _slide(
    size: int, x: Floats, weights: Floats, column_stride: int, y: Floats, pixels: int, channels: int, rows: Taps,
    s: Store,
) -> None:  # fmt: skip
    """A whole row, whose windows are centred on the pixels of x. Each value is loaded once for each row of taps."""


@inline
def _taps(
    at: int, extent: int, ring: int, stride: int, win: Window, backward: int, x_unit: int, weight_unit: int
) -> Taps:
    """For pixel `at` of the target. The source has `extent` pixels, of which the latest `ring` are kept."""
    if backward:  # only every `stride`-th tap has met this pixel
        source, tap = divmod(at + win.pad, stride)
        source_step, tap_step = -win.dilation, stride
        count = (win.size - tap + stride - 1) // stride
    else:
        source, tap = at * stride - win.pad, 0
        source_step, tap_step = win.dilation, 1
        count = win.size
    while count > 0 and not 0 <= source < extent:
        source += source_step
        tap += tap_step
        count -= 1
    while count > 0 and not 0 <= source + (count - 1) * source_step < extent:
        count -= 1
    if ring < extent:
        source %= ring
    return Taps(count, source * x_unit, source_step * x_unit, ring * x_unit, tap * weight_unit, tap_step * weight_unit)


@routine()
def depthwise_row(
    x: Floats, ring: int, weights: Floats, y: Floats, source: Shape, width: int, row: int, win: Window, backward: int,
    s: Store,
) -> None:  # fmt: skip
    """Row `row` of the target, `width` pixels at y. Row i of the source image is row i % ring of x."""
    c = source.c
    reach = (win.size - 1) * win.dilation
    rows = _taps(row, source.h, ring, win.stride_y, win, backward, source.w * c, win.size * c)
    is_centred = win.stride_x == win.stride_y == win.dilation == 1 and reach == 2 * win.pad <= 2 * width
    if is_centred and win.size in SLIDING_SIZES:
        if backward:
            _slide(win.size, x, weights + reach * c, -c, y, width, c, rows, s)
        else:
            _slide(win.size, x, weights, c, y, width, c, rows, s)
    else:
        # Every `period`-th pixel has the same taps, from `inner_start` to `inner_end` where its window is whole.
        if backward:
            period, x_stride = win.stride_x, c
            inner_start, inner_end = reach - win.pad, source.w * period - win.pad
        else:
            period, x_stride = 1, win.stride_x * c
            inner_start = (win.pad + win.stride_x - 1) // win.stride_x
            inner_end = (source.w - 1 + win.pad - reach) // win.stride_x + 1
        inner_end = min(inner_end, width)
        for column in range(period):
            while column < width:
                columns = _taps(column, source.w, source.w, win.stride_x, win, backward, c, c)
                pixels = (inner_end - column + period - 1) // period if inner_start <= column < inner_end else 1
                _run(x, x_stride, weights, y + column * c, period * c, pixels, c, rows, columns, s)
                column += pixels * period
    activate_block(y, s, width, c, c)


@Kernel
def _convolve(
    task: Task,
    x: Floats,
    weights: Floats,
    y: Floats,
    source: Shape,
    target: Shape,
    win: Window,
    backward: int,
    s: Store,
) -> None:
    first, last = span(target.n * target.h, task.part, task.parts)
    for line in range(first, last):
        n, row = divmod(line, target.h)
        image = x + n * source.h * source.w * source.c
        depthwise_row(image, source.h, weights, y + line * target.w * target.c, source, target.w, row, win, backward, s)


def suits(conv: Conv) -> bool:
    win = conv.window
    return conv.depthwise and win.square and (win.dilation == 1 or win.stride_y == win.stride_x == 1)


def takes_layout(p: Forward) -> bool:
    return p.layout == dense(p.conv)


def _parts(target: Shape) -> int:
    return parts_for(2 * target.size, target.n * target.h)


def forward(p: Forward) -> None:
    _convolve(_parts(p.conv.output), p.x, p.weights, p.y, p.conv.input, p.conv.output, p.conv.window, False, p.store)


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None) -> None:
    s = make_store(accumulate=add)
    _convolve(_parts(conv.input), delta, weights, x_delta, conv.output, conv.input, conv.window, True, s)
