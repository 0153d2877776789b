"""Convolution of an image with very few channels, as in a first layer.

Gathering such small patches would cost more than multiplying them. So the products read a line's windows
where they lie, in a copy of the input's rows that has zeros around it.
"""

from darknet_py.arrays import Host
from darknet_py.device import Conv, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.conv.epilogue import Epilogue, Layout, dense, finish_rows, from_channel, make_finish
from darknet_py.device.cpu.conv.gemm import DEPTH, LINE, PANEL, ROWS, Matrix, multiply_panel
from darknet_py.device.cpu.conv.implicit_gemm import right_matrix
from darknet_py.device.cpu.ops.blas import clear_floats, copy_floats, sum_parts
from darknet_py.device.cpu.ops.pooling import halve
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace

CHANNELS = 4  # at most
BAND = 8  # lines of the output whose input is copied at a time
STRETCH = 16 * ROWS  # pixels at a time, so that their outputs or deltas stay in the first-level cache


@inline
def _pitch(conv: Conv) -> int:
    return (conv.input.w + 2 * conv.window.pad) * conv.input.c


@inline
def _copy_band(x: Floats, band: Floats, conv: Conv, line: int, last: int) -> int:
    """The rows that the next lines of one image see. Returns how many lines that is."""
    (_, h, w, c), win, (n, row) = conv.input, conv.window, divmod(line, conv.output.h)
    lines = min(BAND, last - line, conv.output.h - row)
    for i in range((lines - 1) * win.stride_y + win.size):
        y, target = row * win.stride_y - win.pad + i, band + i * _pitch(conv)
        if 0 <= y < h:
            clear_floats(target, win.pad * c)
            copy_floats(x + (n * h + y) * w * c, target + win.pad * c, w * c)
            clear_floats(target + (win.pad + w) * c, win.pad * c)
        else:
            clear_floats(target, _pitch(conv))
    return lines


@Kernel
def _forward(task: Task, x: Floats, packed: Floats, y: Floats, conv: Conv, f: Epilogue, half: int, band: int) -> None:
    """If `half`, two lines at a time go to scratch, which starts after the band, and are pooled from there."""
    out, win, pitch = conv.output, conv.window, _pitch(conv)
    run, step, pair = win.size * conv.input.c, win.stride_x * conv.input.c, task.scratch + band
    line, last = span(out.n * out.h >> half, task.part, task.parts)
    line, last = line << half, last << half
    while line < last:
        lines = _copy_band(x, task.scratch, conv, line, last)
        for i in range(0, lines, 1 + half):
            for left in range(0, out.w, STRETCH):
                pixels = min(STRETCH, out.w - left)
                for row in range(1 + half):
                    windows = Matrix(task.scratch + (i + row) * win.stride_y * pitch + left * step, step, 1)
                    cells = pair + row * pixels * out.c if half else y + ((line + i) * out.w + left) * out.c
                    for j in range(0, out.c, PANEL):
                        b, columns, finish = packed + j * win.size * run, min(PANEL, out.c - j), from_channel(f, j, 0)
                        multiply_panel(
                            windows, b, PANEL, cells + j, out.c, pixels, columns, run, b, finish, win.size, pitch
                        )
                    finish_rows(cells, f, pixels, out.c, out.c)
                target = y + ((line + i) // 2 * (out.w // 2) + left // 2) * out.c
                halve(pair, pixels * out.c, out.c, target, out.c, half * pixels // 2, out.c)
        line += lines


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, partial: Floats, conv: Conv, f: Epilogue) -> None:
    out, win, pitch = conv.output, conv.window, _pitch(conv)
    run, step = win.size * conv.input.c, win.stride_x * conv.input.c
    (line, last), sums = span(out.n * out.h, task.part, task.parts), partial + task.part * win.size * run * out.c
    clear_floats(sums, win.size * run * out.c)
    while line < last:
        lines = _copy_band(x, task.scratch, conv, line, last)
        # Short lines are taken together, as the runs of one product.
        pixels, runs = min(out.w, 2 * STRETCH), max(1, 2 * STRETCH // out.w)
        for i in range(0, lines, runs):
            for left in range(0, out.w, pixels):
                cells, depth = delta + ((line + i) * out.w + left) * out.c, min(pixels, out.w - left)
                for j in range(0, out.c, PANEL):
                    for ky in range(win.size):
                        a = Matrix(task.scratch + (i * win.stride_y + ky) * pitch + left * step, 1, step)
                        c, columns, count = sums + ky * run * out.c + j, min(PANEL, out.c - j), min(runs, lines - i)
                        multiply_panel(
                            a,
                            cells + j,
                            out.c,
                            c,
                            out.c,
                            run,
                            columns,
                            depth,
                            cells + depth * out.c,
                            f,
                            count,
                            win.stride_y * pitch,
                        )
        line += lines


def suits(conv: Conv) -> bool:
    win, c = conv.window, conv.input.c
    fits = c <= CHANNELS and win.size**2 * c <= DEPTH and conv.output.w >= 2 * ROWS
    return fits and win.square and 1 < win.size >= win.stride_y and conv.groups == win.dilation == 1


def _band(conv: Conv) -> int:
    floats = (BAND * conv.window.stride_y + conv.window.size) * (conv.input.w + 2 * conv.window.pad) * conv.input.c
    return (floats // LINE + 2) * LINE


def _parts(conv: Conv) -> int:
    return parts_for(conv.output.size * conv.window.size, conv.output.n * conv.output.h)


def takes(conv: Conv, layout: Layout) -> bool:
    return layout[:2] == dense(conv)[:2]


def forward(
    x: Host, weights: Host, y: Host, conv: Conv, finish: Epilogue, layout: Layout, cache: WeightCache | None
) -> None:
    packed = right_matrix(weights, conv, False, cache, True)[0][0]
    scratch = _band(conv) + 2 * STRETCH * conv.output.c + LINE
    _forward(_parts(conv), x, packed, y, conv, finish, layout.halved, _band(conv), scratch=scratch)


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    partial = workspace(_parts(conv) * weight_updates.size)
    _updates(_parts(conv), x, delta, partial, conv, make_finish(partial, add=True), scratch=_band(conv))
    sum_parts(partial, weight_updates, _parts(conv), weight_updates.size, add=True)
