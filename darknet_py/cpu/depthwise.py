"""Convolution with one filter per channel. A vector spans channels, so no matrix product is needed."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from darknet_py.arrays import Host, Shape
from darknet_py.cpu.blas import clear_floats, sum_parts
from darknet_py.cpu.finish import Finish, emit_finish, finish_rows, make_finish
from darknet_py.cpu.jit import Floats, inline, routine
from darknet_py.cpu.parallel import Kernel, Task, parts_for, span, workspace
from darknet_py.cpu.simd import FUSE, I64, LANES, VEC, emit_load, load, splat, store
from darknet_py.device import Conv, Window

TILES = (8, 4, 2, 1)  # pixels whose sums are kept in registers together


class Taps(NamedTuple):
    """Along one axis: the cells of a window that lie inside the source."""

    number: int
    source: int  # the first one's place in the source, and the step to the next
    source_step: int
    weight: int  # likewise in the filter
    weight_step: int


def _emit_tiles(b: ir.IRBuilder, size: int, count: Any, done: Any, *args: Any) -> None:
    x, x_step, weights, y, y_step, _, channels, down, across, finish = args
    (rows, _, x_down, _, w_down), (columns, _, x_across, _, w_across) = (
        cgutils.unpack_tuple(b, t) for t in (down, across)
    )

    def at(base: Any, *terms: tuple[Any, Any]) -> Any:
        for step, index in terms:
            base = b.gep(base, [b.mul(step, index)])
        return base

    with cgutils.for_range(b, count) as tile, cgutils.for_range_slice(b, I64(0), channels, I64(LANES)) as (c, _):
        first = b.add(done, b.mul(tile.index, I64(size)))
        sums = [cgutils.alloca_once_value(b, VEC(None)) for _ in range(size)]
        with cgutils.for_range(b, rows) as ky, cgutils.for_range(b, columns) as kx:
            weight = emit_load(b, at(b.gep(weights, [c]), (w_down, ky.index), (w_across, kx.index)))
            cell = at(b.gep(x, [c]), (x_step, first), (x_down, ky.index), (x_across, kx.index))
            for i, total in enumerate(sums):
                product = b.fmul(weight, emit_load(b, at(cell, (x_step, I64(i)))), flags=FUSE)
                b.store(b.fadd(b.load(total), product, flags=FUSE), total)
        target = at(b.gep(y, [c]), (y_step, first))
        cells = [(at(target, (y_step, I64(i))), b.load(total), c) for i, total in enumerate(sums)]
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
    across: Taps, finish: Finish,
) -> None:  # fmt: skip
    """Some pixels of a row that all have the same taps. x and weights are at the first pixel's first tap."""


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
    task: Task, x: Floats, weights: Floats, y: Floats, big: Shape, out: Shape, win: Window, backward: int, f: Finish
) -> None:
    """Each pixel of y sums its taps in x, whose shape is `big`."""
    c, reach = big.c, (win.size - 1) * win.dilation
    period, step = (win.stride_x, 1) if backward else (1, win.stride_x)
    inner = reach - win.pad if backward else (win.pad + step - 1) // step  # the columns whose windows are whole
    outer = min(out.w, big.w * period - win.pad if backward else (big.w - 1 + win.pad - reach) // step + 1)
    first, last = span(out.n * out.h, task.part, task.parts)
    n, row = divmod(first, out.h)
    for line in range(first, last):
        down = _taps(row, big.h, win.stride_y, win, backward, big.w * c, win.size * c)
        for phase in range(period):
            column = phase
            while column < out.w:
                across = _taps(column, big.w, win.stride_x, win, backward, c, c)
                pixels = (outer - column + period - 1) // period if inner <= column < outer else 1
                source, target = (
                    x + n * big.h * big.w * c + down.source + across.source,
                    y + (line * out.w + column) * c,
                )
                _stretch(
                    source,
                    step * c,
                    weights + down.weight + across.weight,
                    target,
                    period * c,
                    pixels,
                    c,
                    down,
                    across,
                    f,
                )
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
    return conv.depthwise and (conv.window.dilation == 1 or conv.window[1:3] == (1, 1))


def forward(x: Host, weights: Host, y: Host, conv: Conv, finish: Finish, prepared: dict[str, Any] | None) -> None:
    parts = parts_for(2 * conv.output.size, conv.output.n * conv.output.h)
    _gather(parts, x, weights, y, conv.input, conv.output, conv.window, False, finish)


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, prepared: dict[str, Any] | None) -> None:
    parts = parts_for(2 * conv.input.size, conv.input.n * conv.input.h)
    _gather(parts, delta, weights, x_delta, conv.output, conv.input, conv.window, True, make_finish(x_delta, add))


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    parts = parts_for(2 * conv.output.size)
    partial = workspace("partial", parts * weight_updates.size)
    _updates(parts, x, delta, partial, conv)
    sum_parts(partial, weight_updates, parts, weight_updates.size, add=True)
