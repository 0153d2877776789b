"""The one loop that turns bytes into a network's input: resize, crop, rotate, mirror and recolour in a single pass."""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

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
_loading = threading.Lock()  # numba cannot be imported by two threads at once


def _warp(
    image: Host, out: Host, rect: Rect, m: Affine, fill: float, hue: float, saturation: float, exposure: float
) -> None:
    (h, w, c), channels, f32 = image.shape, out.shape[2], np.float32
    recolour, edge, zero, one = hue != 0 or saturation != 1 or exposure != 1, 1e-4, f32(0), f32(1)
    for y in range(rect[1], rect[3]):
        for x in range(rect[0], rect[2]):
            sx, sy = m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]
            if not (-edge <= sx <= w - 1 + edge and -edge <= sy <= h - 1 + edge):
                for k in range(channels):
                    out[y, x, k] = fill
                continue
            x0, y0 = np.uint32(max(sx, 0.0)), np.uint32(max(sy, 0.0))
            x1, y1, dx, dy = np.uint32(min(x0 + 1, w - 1)), np.uint32(min(y0 + 1, h - 1)), f32(sx - x0), f32(sy - y0)
            for k in range(c):
                upper = f32(image[y0, x0, k]) * (one - dx) + f32(image[y0, x1, k]) * dx
                lower = f32(image[y1, x0, k]) * (one - dx) + f32(image[y1, x1, k]) * dx
                out[y, x, k] = (upper * (one - dy) + lower * dy) * f32(1 / 255)
            if recolour and c < 3:
                out[y, x, 0] = min(out[y, x, 0] * f32(exposure), one)
            elif recolour:  # through HSV, with the hue in sixths of a turn
                r, g, b = out[y, x, 0], out[y, x, 1], out[y, x, 2]
                value = max(r, g, b)
                chroma = value - min(r, g, b)
                rise, base = (g - b, 0) if value == r else (b - r, 2) if value == g else (r - g, 4)
                sixths = rise / max(chroma, f32(1e-20)) + f32(base + 6 * hue)
                for k in range(3):
                    at = sixths + f32(5 - 2 * k)
                    at -= f32(6) * np.floor(at * f32(1 / 6))
                    dip = max(zero, min(at, f32(4) - at, one))
                    out[y, x, k] = max(zero, min((value - chroma * f32(saturation) * dip) * f32(exposure), one))
            for k in range(c, channels):  # grey
                out[y, x, k] = out[y, x, 0]


@functools.cache
def _compiled() -> Callable[..., None]:
    from numba import njit, types  # slow to import

    arrays = types.Array(types.uint8, 3, "C", readonly=True), types.Array(types.float32, 3, "C")
    signature = *arrays, types.UniTuple(types.int64, 4), types.UniTuple(types.float64, 6), *[types.float64] * 4
    compiled: Callable[..., None] = compile_cached(
        functools.partial(njit, signature, nogil=True, error_model="numpy"), _warp
    )
    return compiled


def warp(image: Host, out: Host, m: Affine, fill: float, colour: Colour = PLAIN, rect: Rect | None = None) -> None:
    """Sample uint8 image (H, W, 1 or C) bilinearly into out (h, w, C), as 0..1. Beyond the image lies `fill`."""
    with _loading:
        compiled = _compiled()
    compiled(image, out, rect or (0, 0, out.shape[1], out.shape[0]), m, fill, *colour)
