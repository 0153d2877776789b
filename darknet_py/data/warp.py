"""The one loop that turns pixels into a network's input: resize, crop, rotate, mirror and recolour in a single pass."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device.jit_cache import compile_cached

Rect = tuple[int, int, int, int]  # left, top, right, bottom
Affine = tuple[float, float, float, float, float, float]  # output (x, y) shows (a x + b y + c, d x + e y + f)


class Colour(NamedTuple):
    hue: float = 0.0  # in turns
    saturation: float = 1.0
    exposure: float = 1.0


PLAIN = Colour()
EDGE = 1e-4  # pixels by which rounding may carry a sample outside the image
_loading = threading.Lock()  # numba cannot be imported by two threads at once


def _warp(
    image: Host, out: Host, rect: Rect, m: Affine, fill: float, hue: float, saturation: float, exposure: float
) -> None:
    """Compiled by numba. Every constant is cast, since one float64 would widen the arithmetic around it."""
    f32 = np.float32
    zero, one = f32(0), f32(1)
    h, w, c = image.shape
    channels = out.shape[2]
    scale = f32(1 / np.iinfo(image.dtype).max)
    recolour = hue != 0 or saturation != 1 or exposure != 1
    for y in range(rect[1], rect[3]):
        for x in range(rect[0], rect[2]):
            sx = m[0] * x + m[1] * y + m[2]
            sy = m[3] * x + m[4] * y + m[5]
            if not (-EDGE <= sx <= w - 1 + EDGE and -EDGE <= sy <= h - 1 + EDGE):
                for k in range(channels):
                    out[y, x, k] = fill
                continue
            # The four pixels around (sx, sy). Unsigned indexes spare numba its check for negative ones.
            x0, y0 = np.uint32(max(sx, 0.0)), np.uint32(max(sy, 0.0))
            x1, y1 = np.uint32(min(x0 + 1, w - 1)), np.uint32(min(y0 + 1, h - 1))
            dx, dy = f32(sx - x0), f32(sy - y0)
            for k in range(c):
                upper = f32(image[y0, x0, k]) * (one - dx) + f32(image[y0, x1, k]) * dx
                lower = f32(image[y1, x0, k]) * (one - dx) + f32(image[y1, x1, k]) * dx
                out[y, x, k] = (upper * (one - dy) + lower * dy) * scale
            if recolour and c < 3:
                out[y, x, 0] = min(out[y, x, 0] * f32(exposure), one)
            elif recolour:
                # To HSV, with the hue in sixths of a turn.
                r, g, b = out[y, x, 0], out[y, x, 1], out[y, x, 2]
                value = max(r, g, b)
                chroma = value - min(r, g, b)
                if value == r:
                    rise, sector = g - b, 0
                elif value == g:
                    rise, sector = b - r, 2
                else:
                    rise, sector = r - g, 4
                sixths = rise / max(chroma, f32(1e-20)) + f32(sector + 6 * hue)
                # Back to RGB: a channel lies below the value by a share of the chroma, a trapezoid of the hue.
                for k in range(3):
                    phase = sixths + f32(5 - 2 * k)
                    phase -= f32(6) * np.floor(phase * f32(1 / 6))
                    share = max(zero, min(phase, f32(4) - phase, one))
                    out[y, x, k] = max(zero, min((value - chroma * f32(saturation) * share) * f32(exposure), one))
            for k in range(c, channels):  # a grey image fills every channel
                out[y, x, k] = out[y, x, 0]


@functools.cache
def _compiled(dtype: np.dtype[Any]) -> Callable[..., None]:
    from numba import from_dtype, njit, types  # slow to import

    image = types.Array(from_dtype(dtype), 3, "C", readonly=True)
    out = types.Array(types.float32, 3, "C")
    real = types.float64
    signature = image, out, types.UniTuple(types.int64, 4), types.UniTuple(real, 6), real, real, real, real
    compiled: Callable[..., None] = compile_cached(
        functools.partial(njit, signature, nogil=True, error_model="numpy"), _warp
    )
    return compiled


def warp(image: Host, out: Host, m: Affine, fill: float, colour: Colour = PLAIN, rect: Rect | None = None) -> None:
    """Sample a uint8 or uint16 image (H, W, 1 or C) bilinearly into out (h, w, C), as 0..1. Beyond it lies `fill`."""
    with _loading:
        compiled = _compiled(image.dtype)
    compiled(image, out, rect or (0, 0, out.shape[1], out.shape[0]), m, fill, *colour)
