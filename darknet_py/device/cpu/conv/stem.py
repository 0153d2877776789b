"""Convolution of an image with very few channels, as in a network's first layer.

Gathering such small patches would cost more than multiplying them. So the products read the windows where they lie, in
a band: a copy of some rows of the input with zeros around them. Each row of a window is one run of the product's depth.
"""

from darknet_py.arrays import Host
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LINE
from darknet_py.device.cpu.conv.epilogue import Store, activate_block, make_store, store_from
from darknet_py.device.cpu.conv.gemm import BLOCK_DEPTH
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, TILE_ROWS, Depth, Matrix, Panel, multiply_panel
from darknet_py.device.cpu.conv.operands import packed_operand
from darknet_py.device.cpu.conv.problem import Forward
from darknet_py.device.cpu.ops.blas import clear_floats, copy_floats, sum_parts
from darknet_py.device.cpu.ops.pooling import maxpool_2x2
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace

MAX_CHANNELS = 4
BAND = 8  # lines of the output whose input is copied at a time
STRIP = 16 * TILE_ROWS  # pixels at a time, so that their outputs or deltas stay in the first-level cache


@inline
def _band_stride(conv: Conv) -> int:
    return (conv.input.w + 2 * conv.window.pad) * conv.input.c


@inline
def _copy_band(x: Floats, band: Floats, conv: Conv, line: int, last: int) -> int:
    """The rows that the output's next lines see, as far as they are of one image. Returns how many lines that is."""
    _, h, w, c = conv.input
    win = conv.window
    n, row = divmod(line, conv.output.h)
    lines = min(BAND, last - line, conv.output.h - row)
    for i in range((lines - 1) * win.stride_y + win.size):
        y = row * win.stride_y - win.pad + i
        target = band + i * _band_stride(conv)
        if 0 <= y < h:
            clear_floats(target, win.pad * c)
            copy_floats(x + (n * h + y) * w * c, target + win.pad * c, w * c)
            clear_floats(target + (win.pad + w) * c, win.pad * c)
        else:
            clear_floats(target, _band_stride(conv))
    return lines


@inline
def _convolve_strip(corner: Floats, packed: Floats, y: Floats, conv: Conv, pixels: int, s: Store) -> None:
    """Some pixels of a line. The first one's window starts at `corner` in the band."""
    win, filters = conv.window, conv.output.c
    windows = Matrix(corner, win.stride_x * conv.input.c, 1)
    depth = Depth(win.size * conv.input.c, win.size, _band_stride(conv))
    for j in range(0, filters, PANEL):
        panel = packed + j * depth.steps * depth.runs
        width = min(PANEL, filters - j)
        b = Panel(panel, PANEL, panel, 0)
        multiply_panel(FLOAT32, windows, b, y + j, filters, pixels, width, depth, store_from(s, j, 0))
    activate_block(y, s, pixels, filters, filters)


@Kernel
def _forward(
    task: Task, x: Floats, packed: Floats, y: Floats, conv: Conv, s: Store, maxpool: int, band_floats: int
) -> None:
    """With `maxpool`, two lines at a time go to scratch, and are pooled from there."""
    out, win = conv.output, conv.window
    band, unpooled = task.scratch, task.scratch + band_floats
    pool = 2 if maxpool else 1
    first, last = span(out.n * out.h // pool, task.part, task.parts)
    line, last = first * pool, last * pool
    while line < last:
        lines = _copy_band(x, band, conv, line, last)
        for i in range(0, lines, pool):
            for left in range(0, out.w, STRIP):
                pixels = min(STRIP, out.w - left)
                target = y + ((line + i) // pool * (out.w // pool) + left // pool) * out.c
                for row in range(pool):
                    corner = band + (i + row) * win.stride_y * _band_stride(conv) + left * win.stride_x * conv.input.c
                    _convolve_strip(
                        corner, packed, unpooled + row * pixels * out.c if maxpool else target, conv, pixels, s
                    )
                if maxpool:
                    maxpool_2x2(unpooled, pixels * out.c, out.c, target, out.c, pixels // 2, out.c)
        line += lines


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, partial: Floats, conv: Conv, s: Store) -> None:
    """For each row of the window, sums[kx, channel][filter] += transpose(windows) @ delta. The depth is the pixels."""
    out, win, band = conv.output, conv.window, task.scratch
    window_row = win.size * conv.input.c
    pixel_stride = win.stride_x * conv.input.c
    line_stride = win.stride_y * _band_stride(conv)
    sums = partial + task.part * win.size * window_row * out.c
    clear_floats(sums, win.size * window_row * out.c)
    strip = min(out.w, 2 * STRIP)
    lines_at_once = max(1, 2 * STRIP // out.w)  # short lines are the runs of one product
    line, last = span(out.n * out.h, task.part, task.parts)
    while line < last:
        lines = _copy_band(x, band, conv, line, last)
        for i in range(0, lines, lines_at_once):
            for left in range(0, out.w, strip):
                deltas = delta + ((line + i) * out.w + left) * out.c
                depth = Depth(min(strip, out.w - left), min(lines_at_once, lines - i), line_stride)
                for j in range(0, out.c, PANEL):
                    b = Panel(deltas + j, out.c, deltas + depth.steps * out.c, min(PANEL, out.c))
                    for ky in range(win.size):
                        corner = band + i * line_stride + ky * _band_stride(conv) + left * pixel_stride
                        c = sums + ky * window_row * out.c + j
                        width = min(PANEL, out.c - j)
                        multiply_panel(
                            FLOAT32, Matrix(corner, 1, pixel_stride), b, c, out.c, window_row, width, depth, s
                        )
        line += lines


def suits(conv: Conv) -> bool:
    win = conv.window
    small = conv.input.c <= MAX_CHANNELS and conv.weights.pixels <= BLOCK_DEPTH and conv.output.w >= 2 * TILE_ROWS
    return small and win.square and win.size > 1 and win.size >= win.stride_y and conv.groups == win.dilation == 1


def _band_floats(conv: Conv) -> int:
    rows = BAND * conv.window.stride_y + conv.window.size
    return (rows * (conv.input.w + 2 * conv.window.pad) * conv.input.c // LINE + 2) * LINE


def _parts(conv: Conv) -> int:
    return parts_for(conv.output.size * conv.window.size, conv.output.n * conv.output.h)


def takes_layout(p: Forward) -> bool:
    return (p.layout.x_pitch, p.layout.y_pitch) == (p.conv.input.c, p.conv.output.c)


def forward(p: Forward) -> None:
    packed = packed_operand(p.weights, p.conv, p.cache).matrix.data
    band = _band_floats(p.conv)
    scratch = band + 2 * STRIP * p.conv.output.c + LINE
    _forward(_parts(p.conv), p.x, packed, p.y, p.conv, p.store, p.layout.maxpool, band, scratch=scratch)


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    parts = _parts(conv)
    partial = workspace(parts * weight_updates.size)
    _updates(parts, x, delta, partial, conv, make_store(accumulate=True), scratch=_band_floats(conv))
    sum_parts(partial, weight_updates, parts, weight_updates.size, add=True)
