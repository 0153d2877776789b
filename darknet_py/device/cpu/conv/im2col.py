"""The windows of a block of output pixels as the rows of a matrix, [pixel][cell of the window][channel], and back."""

from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, load, odd_lines, store

GATHER, CLEAR, SCATTER = range(3)


@inline
def patch_floats(conv: Conv) -> int:
    return conv.window.size * (conv.window.size + conv.window.extra_width) * conv.input.c // conv.groups


@inline
def patch_stride(conv: Conv) -> int:
    """Between rows, with room for a last vector to spill."""
    return odd_lines(patch_floats(conv) + LANES)


@inline
def _move_runs(x: Floats, x_stride: int, patches: Floats, stride: int, pixels: int, length: int, mode: int) -> None:
    """A run of floats for each of some pixels. What a gather spills past a run is overwritten by the next."""
    if mode == SCATTER:
        for p in range(pixels):
            for i in range(0, length, LANES):
                cell = x + p * x_stride + i
                store(cell, load(cell) + load(patches + p * stride + i), length - i)
    elif mode == CLEAR:
        for p in range(pixels):
            for i in range(0, length, LANES):
                store(patches + p * stride + i, 0.0, LANES)
    elif length < 4 * LANES:  # the long loop goes inside
        for i in range(0, length, LANES):
            for p in range(pixels):
                store(patches + p * stride + i, load(x + p * x_stride + i), LANES)
    else:
        for p in range(pixels):
            for i in range(0, length, LANES):
                store(patches + p * stride + i, load(x + p * x_stride + i), LANES)


@routine()
def move_patches(
    x: Floats, pitch: int, patches: Floats, conv: Conv, first: int, count: int, mode: int, top: int, bottom: int
) -> None:
    """GATHER one group's patches for `count` output pixels, or SCATTER them by adding them back into x.

    Only lines `top` to `bottom` of x are touched. A line is a row of an image, counted through the whole batch.
    """
    _, h, w, c = conv.input
    out, win = conv.output, conv.window
    window_width = win.size + win.extra_width
    pad_x = win.pad + win.extra_pad
    channels = c // conv.groups
    stride = patch_stride(conv)
    # The windows of output columns `inner_start` to `inner_end` lie wholly between the left and right edges.
    inner_start = (pad_x + win.stride_x - 1) // win.stride_x
    inner_end = min(out.w, (w - 1 + pad_x - (window_width - 1) * win.dilation) // win.stride_x + 1)
    pixel = first
    while pixel < first + count:  # takes a pixel at an edge, or all those between the edges
        line, column = divmod(pixel, out.w)
        n, row = divmod(line, out.h)
        is_inner = inner_start <= column < inner_end
        pixels = min(inner_end - column, first + count - pixel) if is_inner else 1
        runs = 1 if is_inner and channels == pitch and win.dilation == 1 else window_width  # in a row of the window
        length = window_width // runs * channels
        target = patches + (pixel - first) * stride
        for ky in range(win.size):
            y = row * win.stride_y - win.pad + ky * win.dilation
            for kx in range(runs):
                at = column * win.stride_x - pad_x + kx * win.dilation
                inside = 0 <= y < h and 0 <= at < w and top <= n * h + y < bottom
                if inside or mode == GATHER:
                    cells = x + ((n * h + y) * w + at) * pitch
                    _move_runs(cells, win.stride_x * pitch, target, stride, pixels, length, mode if inside else CLEAR)
                target = target + length
        pixel += pixels
