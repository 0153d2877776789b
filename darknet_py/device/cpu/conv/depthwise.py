"""Convolution with one filter per channel. A vector spans channels, so no matrix product is needed."""

from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.arrays import Host, Shape
from darknet_py.device import Conv, WeightCache, Window
from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emit_opaque, inline, routine
from darknet_py.device.cpu.codegen.simd import FUSE, I64, LANES, VEC, emit_load, emit_prefetch, load, splat, store
from darknet_py.device.cpu.conv.epilogue import Epilogue, Layout, emit_finish, finish_rows, make_finish
from darknet_py.device.cpu.ops.blas import clear_floats, sum_parts
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace
from darknet_py.device.numba_private import fields, offset, variable

WINDOWS = (3, 5)  # the common windows
TILES = (8, 4, 2, 1)  # pixels whose sums are kept in registers together


class Taps(NamedTuple):
    """Along one axis: the cells of a window that lie inside the source."""

    number: int
    source: int  # the first one's place in the source, and the step to the next
    source_step: int
    weight: int  # likewise in the filter
    weight_step: int


def _at(b: ir.IRBuilder, base: Any, *terms: tuple[Any, Any]) -> Any:
    for step, index in terms:
        base = offset(b, base, b.mul(step, index))
    return base


def _fma(b: ir.IRBuilder, x: Any, y: Any, z: Any) -> Any:
    return b.fadd(z, b.fmul(x, y, flags=FUSE), flags=FUSE)


def _emit_tiles(b: ir.IRBuilder, size: int, count: Any, done: Any, *args: Any) -> None:
    x, x_step, weights, y, y_step, _, channels, down, across, finish = args
    (rows, _, x_down, _, w_down), (columns, _, x_across, _, w_across) = (fields(b, t) for t in (down, across))
    with emit_loop(b, count) as tile, emit_loop(b, channels, step=LANES) as c:
        first = b.add(done, b.mul(tile, I64(size)))
        sums = [variable(b, VEC(None)) for _ in range(size)]
        with emit_loop(b, rows) as ky:
            row, taps = (
                _at(b, offset(b, x, c), (x_step, first), (x_down, ky)),
                _at(b, offset(b, weights, c), (w_down, ky)),
            )
            with emit_loop(b, columns) as kx:
                weight, cell = emit_load(b, _at(b, taps, (w_across, kx))), emit_opaque(b, _at(b, row, (x_across, kx)))
                for i, total in enumerate(sums):
                    b.store(_fma(b, weight, emit_load(b, _at(b, cell, (x_step, I64(i)))), b.load(total)), total)
        target = emit_opaque(b, _at(b, offset(b, y, c), (y_step, first)))
        cells = [(_at(b, target, (y_step, I64(i))), b.load(total), c) for i, total in enumerate(sums)]
        emit_finish(b, finish, cells, b.sub(channels, c))


def _emit_stretch(b: ir.IRBuilder, *args: Any) -> None:
    done = I64(0)
    for size in TILES:
        count = b.udiv(b.sub(args[5], done), I64(size))
        _emit_tiles(b, size, count, done, *args)
        done = b.add(done, b.mul(count, I64(size)))


@routine(_emit_stretch)
def _stretch(
    x: Floats, x_step: int, weights: Floats, y: Floats, y_step: int, pixels: int, channels: int, down: Taps,
    across: Taps, finish: Epilogue,
) -> None:  # fmt: skip
    """Some pixels of a row that all have the same taps. x and weights are at the first pixel's first tap."""


def _emit_slide(b: ir.IRBuilder, size: int, x: Any, weights: Any, w_across: Any, y: Any, *args: Any) -> None:
    pixels, channels, down, _, finish = args
    (rows, _, x_down, _, w_down), half = fields(b, down), size // 2
    with emit_loop(b, channels, step=LANES) as c:
        starts, taps, open_sums = [], [], [variable(b, VEC(None)) for _ in range(size - 1)]
        for ky in map(I64, range(size)):  # a missing row is the first again, with weights of zero
            row = b.select(present := b.icmp_signed("<", ky, rows), ky, I64(0))
            cells = (_at(b, offset(b, weights, c), (w_down, row), (w_across, I64(kx))) for kx in range(size))
            taps.append([b.select(present, emit_load(b, cell), VEC(None)) for cell in cells])
            starts.append(_at(b, offset(b, x, c), (x_down, row)))

        def slide(column: Any, reads: bool) -> Any:
            """Add a column of x to each window that it is in. Returns the sum of the one that it completes."""
            sums = [VEC(-0.0), *(b.load(total) for total in open_sums)]
            for start, row in zip(starts, taps, strict=True) if reads else ():
                value = emit_load(b, _at(b, start, (channels, column)))
                sums = [_fma(b, weight, value, total) for weight, total in zip(row, sums, strict=True)]
            for total, slot in zip(sums, open_sums, strict=False):
                b.store(total, slot)
            return sums[-1]

        for column in range(half):
            slide(I64(column), True)
        for start, end, reads in ((I64(half), pixels, True), (pixels, b.add(pixels, I64(half)), False)):
            with emit_loop(b, end, start) as column:
                cell = _at(b, offset(b, y, c), (channels, b.sub(column, I64(half))))
                # The hardware does not foresee this order, so the next rows are fetched here in theirs.
                ahead = _at(b, y, (c, pixels), (column, I64(LANES)), (pixels, channels))
                emit_prefetch(b, ahead)
                emit_prefetch(b, _at(b, x, (c, pixels), (column, I64(LANES)), (b.mul(pixels, channels), rows)))
                emit_finish(b, finish, [(cell, slide(column, reads), c)], b.sub(channels, c))


def _emit_slides(b: ir.IRBuilder, *args: Any) -> None:
    for size in WINDOWS:
        with b.if_then(b.icmp_signed("==", args[7], I64(size))):
            _emit_slide(b, size, *args)


@routine(_emit_slides)
def _slide(
    x: Floats, weights: Floats, w_across: int, y: Floats, pixels: int, channels: int, down: Taps, size: int,
    finish: Epilogue,
) -> None:  # fmt: skip
    """A whole row, whose windows are centred on the pixels of x. The filter stays in registers."""


@inline
def _taps(at: int, extent: int, stride: int, win: Window, backward: int, source_unit: int, weight_unit: int) -> Taps:
    """Going backward, the source is the output's delta, and only every `stride`-th cell of the filter meets a pixel."""
    if backward:
        source, weight = divmod(at + win.pad, stride)
        source, step, weight_step, cells = source, -win.dilation, stride, (win.size - weight + stride - 1) // stride
    else:
        source, weight, step, weight_step, cells = at * stride - win.pad, 0, win.dilation, 1, win.size
    while cells > 0 and not 0 <= source < extent:
        source, weight, cells = source + step, weight + weight_step, cells - 1
    while cells > 0 and not 0 <= source + (cells - 1) * step < extent:
        cells -= 1
    return Taps(cells, source * source_unit, step * source_unit, weight * weight_unit, weight_step * weight_unit)


@Kernel
def _gather(
    task: Task, x: Floats, weights: Floats, y: Floats, big: Shape, out: Shape, win: Window, backward: int, f: Epilogue
) -> None:
    """Each pixel of y sums its taps in x, whose shape is `big`."""
    c, reach = big.c, (win.size - 1) * win.dilation
    period, step = (win.stride_x, 1) if backward else (1, win.stride_x)
    inner = reach - win.pad if backward else (win.pad + step - 1) // step  # the columns whose windows are whole
    outer = min(out.w, big.w * period - win.pad if backward else (big.w - 1 + win.pad - reach) // step + 1)
    first, last = span(out.n * out.h, task.part, task.parts)
    n, row = divmod(first, out.h)
    centred = win.stride_x == win.stride_y == win.dilation == 1 and reach == 2 * win.pad <= 2 * out.w
    centred = centred and win.size in WINDOWS
    for line in range(first, last):
        down = _taps(row, big.h, win.stride_y, win, backward, big.w * c, win.size * c)
        source, target, taps = x + n * big.h * big.w * c + down.source, y + line * out.w * c, weights + down.weight
        if centred and backward:
            _slide(source, taps + reach * c, -c, target, out.w, c, down, win.size, f)
        elif centred:
            _slide(source, taps, c, target, out.w, c, down, win.size, f)
        for phase in range(0 if centred else period):
            column = phase
            while column < out.w:
                across = _taps(column, big.w, win.stride_x, win, backward, c, c)
                pixels = (outer - column + period - 1) // period if inner <= column < outer else 1
                cell, first_tap = source + across.source, taps + across.weight
                _stretch(cell, step * c, first_tap, target + column * c, period * c, pixels, c, down, across, f)
                column += pixels * period
        finish_rows(y + line * out.w * c, f, out.w, c, c)
        n, row = (n, row + 1) if row + 1 < out.h else (n + 1, 0)


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, partial: Floats, conv: Conv) -> None:
    (_, h, w, c), out, win = conv.input, conv.output, conv.window
    partial, step = partial + task.part * win.size * win.size * c, win.stride_x * c
    clear_floats(partial, win.size * win.size * c)
    first, last = span(out.n * out.h, task.part, task.parts)
    for line in range(first, last):
        n, row = divmod(line, out.h)
        for kx in range(win.size):
            left = kx * win.dilation - win.pad
            start, end = max(0, -(left // win.stride_x)), min(out.w, -((left - w) // win.stride_x))
            for ky in range(win.size):
                y, sums = row * win.stride_y - win.pad + ky * win.dilation, partial + (ky * win.size + kx) * c
                for i in range(0, c if 0 <= y < h else 0, LANES):
                    a, b = x + ((n * h + y) * w + left) * c + start * step + i, delta + (line * out.w + start) * c + i
                    s0 = s1 = s2 = s3 = splat(0.0)  # four sums, so that none waits for its last addition
                    for _ in range((end - start) // 4):
                        s0, s1 = s0 + load(a) * load(b), s1 + load(a + step) * load(b + c)
                        s2, s3 = s2 + load(a + 2 * step) * load(b + 2 * c), s3 + load(a + 3 * step) * load(b + 3 * c)
                        a, b = a + 4 * step, b + 4 * c
                    for j in range(max(end - start, 0) % 4):
                        s0 += load(a + j * step) * load(b + j * c)
                    store(sums + i, load(sums + i) + (s0 + s1) + (s2 + s3), c - i)


def suits(conv: Conv) -> bool:
    return conv.depthwise and conv.window.square and (conv.window.dilation == 1 or conv.window[1:3] == (1, 1))


def takes(conv: Conv, layout: Layout) -> bool:
    return False


def forward(
    x: Host, weights: Host, y: Host, conv: Conv, finish: Epilogue, layout: Layout, cache: WeightCache | None
) -> None:
    parts = parts_for(2 * conv.output.size, conv.output.n * conv.output.h)
    _gather(parts, x, weights, y, conv.input, conv.output, conv.window, False, finish)


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None) -> None:
    parts = parts_for(2 * conv.input.size, conv.input.n * conv.input.h)
    _gather(parts, delta, weights, x_delta, conv.output, conv.input, conv.window, True, make_finish(x_delta, add))


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    parts = parts_for(2 * conv.output.size)
    partial = workspace(parts * weight_updates.size)
    _updates(parts, x, delta, partial, conv)
    sum_parts(partial, weight_updates, parts, weight_updates.size, add=True)
