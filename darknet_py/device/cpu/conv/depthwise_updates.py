"""The weights' delta of a depthwise convolution. A vector spans channels, and 3x3 taps have their sums in registers."""

from darknet_py.arrays import Host
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, Vec, load, prefetch, splat, store
from darknet_py.device.cpu.ops.blas import clear_floats, sum_parts
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace

Rows = tuple[int, int, int]  # where three rows of taps start in x, or -1 for one outside the image or the window
Sums = tuple[Vec, Vec, Vec]  # of a column of taps


@inline
def _row_offset(conv: Conv, line: int, ky: int) -> int:
    _, h, w, c = conv.input
    n, row = divmod(line, conv.output.h)
    y = row * conv.window.stride_y - conv.window.pad + ky * conv.window.dilation
    return (n * h + y) * w * c if ky < conv.window.size and 0 <= y < h else -1


@inline
def _multiply_add(cell: Floats, rows: Rows, delta: Vec, sums: Sums) -> Sums:
    """A missing row reads row 0 of x, and its sum is never used."""
    return (
        sums[0] + load(cell + max(rows[0], 0)) * delta,
        sums[1] + load(cell + max(rows[1], 0)) * delta,
        sums[2] + load(cell + max(rows[2], 0)) * delta,
    )


@inline
def _add_column(totals: Floats, row_stride: int, rows: Rows, sums: Sums, lanes: int) -> None:
    for i in range(3):
        if rows[i] >= 0:
            store(totals + i * row_stride, load(totals + i * row_stride) + sums[i], lanes)


@inline
def _add_line(
    x: Floats, rows: Rows, kx: int, deltas: Floats, totals: Floats, conv: Conv, next_x: Floats, next_deltas: Floats
) -> None:  # fmt: skip
    """For three rows of taps, and columns kx to kx + 2. The hardware does not foresee this order of reading, so what
    the next line needs is prefetched in the order of memory."""
    _, _, w, channels = conv.input
    win = conv.window
    columns = min(3, win.size - kx)
    for c in range(0, channels, LANES):
        left = middle = right = splat(0.0), splat(0.0), splat(0.0)  # each column of taps has a sum for each row
        for pixel in range(conv.output.w):
            delta = load(deltas + pixel * channels + c)
            at = pixel * win.stride_x - win.pad + kx * win.dilation
            if 0 <= at < w:
                left = _multiply_add(x + at * channels + c, rows, delta, left)
            at += win.dilation
            if 0 <= at < w and columns > 1:
                middle = _multiply_add(x + at * channels + c, rows, delta, middle)
            at += win.dilation
            if 0 <= at < w and columns > 2:
                right = _multiply_add(x + at * channels + c, rows, delta, right)
            prefetch(next_deltas)
            next_deltas = next_deltas + LANES
            for _ in range(win.stride_y * win.stride_x):
                prefetch(next_x)
                next_x = next_x + LANES
        _add_column(totals + c, win.size * channels, rows, left, channels - c)
        if columns > 1:
            _add_column(totals + channels + c, win.size * channels, rows, middle, channels - c)
        if columns > 2:
            _add_column(totals + 2 * channels + c, win.size * channels, rows, right, channels - c)


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, partial: Floats, conv: Conv) -> None:
    """Each task has sums of its own, partial[task][ky][kx][channel]."""
    _, h, w, c = conv.input
    out, win = conv.output, conv.window
    totals = partial + task.part * win.size * win.size * c
    clear_floats(totals, win.size * win.size * c)
    first, last = span(out.n * out.h, task.part, task.parts)
    for line in range(first, last):
        n, row = divmod(line, out.h)
        deltas = delta + line * out.w * c
        next_x = x + (n * h + row * win.stride_y - win.pad + win.size) * w * c
        for ky in range(0, win.size, 3):
            rows = _row_offset(conv, line, ky), _row_offset(conv, line, ky + 1), _row_offset(conv, line, ky + 2)
            for kx in range(0, win.size, 3):
                _add_line(x, rows, kx, deltas, totals + (ky * win.size + kx) * c, conv, next_x, deltas + out.w * c)


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    parts = parts_for(2 * conv.output.size)
    partial = workspace(parts * weight_updates.size)
    _updates(parts, x, delta, partial, conv)
    sum_parts(partial, weight_updates, parts, weight_updates.size, add=True)
