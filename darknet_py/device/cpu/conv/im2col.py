"""The windows of a block of output pixels, as the rows of a matrix: [pixel][window cell * channel]."""

from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, load, store
from darknet_py.device.cpu.conv.gemm import LINE

GATHER, CLEAR, SCATTER = range(3)


@inline
def patch_floats(conv: Conv) -> int:
    return conv.window.size * (conv.window.size + conv.window.extra_width) * conv.input.c // conv.groups


@inline
def patch_step(conv: Conv) -> int:
    """Between rows: room for a last vector to spill, and an odd number of lines so that rows use all cache sets."""
    return ((patch_floats(conv) + LANES + LINE - 1) // LINE | 1) * LINE


@inline
def _move_runs(cells: Floats, cell_step: int, patches: Floats, step: int, pixels: int, length: int, mode: int) -> None:
    """A run of floats for each of some pixels. What a gather spills past a run is overwritten by the next."""
    if mode == SCATTER:
        for p in range(pixels):
            for i in range(0, length, LANES):
                cell = cells + p * cell_step + i
                store(cell, load(cell) + load(patches + p * step + i), length - i)
    elif mode == CLEAR:
        for p in range(pixels):
            for i in range(0, length, LANES):
                store(patches + p * step + i, 0.0, LANES)
    elif length < 4 * LANES:  # the long loop goes inside
        for i in range(0, length, LANES):
            for p in range(pixels):
                store(patches + p * step + i, load(cells + p * cell_step + i), LANES)
    else:
        for p in range(pixels):
            for i in range(0, length, LANES):
                store(patches + p * step + i, load(cells + p * cell_step + i), LANES)


@routine()
def move_patches(x: Floats, pitch: int, patches: Floats, conv: Conv, first: int, count: int, mode: int) -> None:
    """GATHER one group's patches for `count` output pixels, or SCATTER them by adding them back into x."""
    (_, h, w, c), out, win, step = conv.input, conv.output, conv.window, patch_step(conv)
    width, pad = win.size + win.extra_width, win.pad + win.extra_pad
    channels, reach, pixel = c // conv.groups, (width - 1) * win.dilation, first
    inner, outer = (pad + win.stride_x - 1) // win.stride_x, (w - 1 + pad - reach) // win.stride_x + 1
    while pixel < first + count:  # a pixel at the left or right edge, or a stretch between the edges
        line, column = divmod(pixel, out.w)
        between, (n, row) = inner <= column < outer, divmod(line, out.h)
        pixels = min(min(outer, out.w) - column, first + count - pixel) if between else 1
        runs = 1 if between and channels == pitch and win.dilation == 1 else width  # a window's row is often one run
        target, length = patches + (pixel - first) * step, channels if runs > 1 else width * channels
        for ky in range(win.size):
            for kx in range(runs):
                y, at = (
                    row * win.stride_y - win.pad + ky * win.dilation,
                    column * win.stride_x - pad + kx * win.dilation,
                )
                inside = 0 <= y < h and 0 <= at < w
                if inside or mode == GATHER:
                    cells = x + ((n * h + y) * w + at) * pitch
                    _move_runs(cells, win.stride_x * pitch, target, step, pixels, length, mode if inside else CLEAR)
                target = target + length
        pixel += pixels
