"""Between the caller's (N, C, H, W) arrays and the channels-last ones."""

import ctypes

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.device.cpu.codegen.jit import Floats, Ints, inline
from darknet_py.device.cpu.codegen.simd import LANES, as_ints, transpose_square
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span

RUN = 1024  # pixels that are interleaved while they are in the first-level cache
EXPONENT = 0x7F800000  # these bits of a float32 are all set only in NaN and infinity


@inline
def _is_finite(x: Floats, count: int) -> bool:
    bits, largest = as_ints(x), np.int32(0)
    for i in range(count):
        largest = max(largest, np.int32(bits[i] & EXPONENT))
    return bool(largest != EXPONENT)


@Kernel
def _to_nhwc(task: Task, x: Floats, y: Floats, finite: Ints, images: int, channels: int, pixels: int) -> None:
    """Clears finite[0] if x is not. It reads no whole vectors, since nothing lies past the end of a caller's array."""
    runs = (pixels + RUN - 1) // RUN
    first, last = span(images * runs, task.part, task.parts)
    for run in range(first, last):
        n, start = run // runs, run % runs * RUN
        count = min(RUN, pixels - start)
        source = x + n * channels * pixels + start
        target = y + (n * pixels + start) * channels
        if channels == 3:  # the compiler makes shuffles of this
            for i in range(count):
                red, green, blue = source[i], source[pixels + i], source[2 * pixels + i]
                target[3 * i] = red
                target[3 * i + 1] = green
                target[3 * i + 2] = blue
        elif channels == 1:
            for i in range(count):
                target[i] = source[i]
        else:
            for c in range(channels):
                for i in range(count):
                    target[i * channels + c] = source[c * pixels + i]
        if not _is_finite(target, count * channels):
            finite[0] = 0


def set_nchw(x: Host, y: Host, check: bool) -> bool:
    n, c, h, w = x.shape
    sizes = (n, c, h * w) if h * w > 1 else (1, 1, x.size)
    if not x.flags.c_contiguous and x.transpose(0, 2, 3, 1).flags.c_contiguous:
        x, sizes = x.transpose(0, 2, 3, 1), (1, 1, x.size)  # one long image of one channel
    if x.dtype != np.float32 or not (x.flags.c_contiguous and x.flags.aligned):
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, order="C")
    finite = ctypes.c_int32(1)
    _to_nhwc(parts_for(x.size), x, y, ctypes.addressof(finite), *sizes)
    return bool(finite) or not check


@Kernel
def _to_nchw(task: Task, x: Floats, y: Floats, finite: Ints, images: int, channels: int, pixels: int) -> None:
    """Clears finite[0] if x is not."""
    strips = (pixels + LANES - 1) // LANES
    first, last = span(images * strips, task.part, task.parts)
    for strip in range(first, last):
        n, start = strip // strips, strip % strips * LANES
        count = min(LANES, pixels - start)
        source = x + (n * pixels + start) * channels
        if not _is_finite(source, count * channels):
            finite[0] = 0
        for c in range(0, channels, LANES):
            target = y + (n * channels + c) * pixels + start
            transpose_square(source + c, channels, target, pixels, count, channels - c)


def get_nchw(x: Host, shape: Shape) -> tuple[Host, bool]:
    n, h, w, c = shape
    y = np.empty((n, c, h, w), np.float32)
    finite = ctypes.c_int32(1)
    if c == 1 or h * w == 1:  # both layouts are the same
        _to_nhwc(parts_for(y.size), x, y, ctypes.addressof(finite), 1, 1, y.size)
    else:
        _to_nchw(parts_for(y.size), x, y, ctypes.addressof(finite), n, c, h * w)
    return y, bool(finite)
