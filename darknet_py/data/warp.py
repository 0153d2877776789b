"""Turning pixels into a network's input: resize, crop, rotate, mirror and recolour in a single pass over the rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device.jit_cache import compile_cached, on_first_use

Rect = tuple[int, int, int, int]  # left, top, right, bottom
Affine = tuple[float, float, float, float, float, float]  # output (x, y) shows (a x + b y + c, d x + e y + f)


class Colour(NamedTuple):
    hue: float = 0.0  # in turns
    saturation: float = 1.0
    exposure: float = 1.0


PLAIN = Colour()
EDGE = 1e-4  # pixels by which rounding may carry a sample outside the image


# The functions down to `_warp` are compiled by numba. Each is a plain loop along one row of the output, so that it is
# vectorised. Every constant is cast, since one float64 would widen the arithmetic around it.


def _inside(h: int, w: int, m: Affine, x: int, y: int) -> bool:
    """Whether the output's pixel (x, y) shows a point of the image."""
    sx = m[0] * x + m[1] * y + m[2]
    sy = m[3] * x + m[4] * y + m[5]
    return -EDGE <= sx <= w - 1 + EDGE and -EDGE <= sy <= h - 1 + EDGE


def _locate(h: int, w: int, c: int, m: Affine, left: int, y: int, count: int, corners: Host, weights: Host) -> None:
    """For `count` pixels from (left, y): the offsets of the four source pixels around each, and its dx and dy."""
    for i in range(count):
        sx = m[0] * (left + i) + m[1] * y + m[2]
        sy = m[3] * (left + i) + m[4] * y + m[5]
        x0: Any = np.int32(max(sx, 0.0))
        y0: Any = np.int32(max(sy, 0.0))
        x1 = min(x0 + 1, w - 1)
        y1 = min(y0 + 1, h - 1)
        corners[0, i] = (y0 * w + x0) * c
        corners[1, i] = (y0 * w + x1) * c
        corners[2, i] = (y1 * w + x0) * c
        corners[3, i] = (y1 * w + x1) * c
        weights[0, i] = sx - x0
        weights[1, i] = sy - y0


def _interpolate(values: Host, count: int, corners: Host, weights: Host, near: Host, plane: Host) -> None:
    """One channel. `values` are the image's, from that channel's first on. `near` is scratch space, (4, count)."""
    f32 = np.float32
    one = f32(1)
    scale = f32(1 / np.iinfo(values.dtype).max)
    for corner in range(4):
        for i in range(count):
            near[corner, i] = values[corners[corner, i]]
    for i in range(count):
        dx = weights[0, i]
        dy = weights[1, i]
        upper = f32(near[0, i]) * (one - dx) + f32(near[1, i]) * dx
        lower = f32(near[2, i]) * (one - dx) + f32(near[3, i]) * dx
        plane[i] = (upper * (one - dy) + lower * dy) * scale


def _from_hsv(phase: Any, value: Any, chroma: Any, exposure: Any) -> Any:
    """One channel lies below the value by a share of the chroma, which is a trapezoid of the hue. All are float32."""
    f32 = np.float32
    phase -= f32(6) * np.floor(phase * f32(1 / 6))
    share = max(f32(0), min(phase, f32(4) - phase, f32(1)))
    return max(f32(0), min((value - chroma * share) * exposure, f32(1)))


def _recolour(red: Host, green: Host, blue: Host, count: int, hue: float, saturation: float, exposure: float) -> None:
    """Through HSV, with the hue in sixths of a turn."""
    f32 = np.float32
    red_sector = f32(6 * hue)
    green_sector = f32(2 + 6 * hue)
    blue_sector = f32(4 + 6 * hue)
    for i in range(count):
        r, g, b = red[i], green[i], blue[i]
        value = max(r, g, b)
        chroma = value - min(r, g, b)
        if value == r:
            rise, sector = g - b, red_sector
        elif value == g:
            rise, sector = b - r, green_sector
        else:
            rise, sector = r - g, blue_sector
        sixths = rise / max(chroma, f32(1e-20)) + sector
        chroma *= f32(saturation)
        red[i] = _from_hsv(sixths + f32(5), value, chroma, f32(exposure))
        green[i] = _from_hsv(sixths + f32(3), value, chroma, f32(exposure))
        blue[i] = _from_hsv(sixths + f32(1), value, chroma, f32(exposure))


def _warp(
    image: Host, out: Host, rect: Rect, m: Affine, fill: float, hue: float, saturation: float, exposure: float
) -> None:
    h, w, c = image.shape
    values = image.reshape(h * w * c)
    width, channels = out.shape[1], out.shape[2]
    recolour = hue != 0 or saturation != 1 or exposure != 1
    corners = np.empty((4, width), np.uint64)  # unsigned indexes spare numba its check for negative ones
    weights = np.empty((2, width), np.float32)
    near = np.empty((4, width), image.dtype)
    planes = np.empty((c, width), np.float32)
    for y in range(rect[1], rect[3]):
        # A row crosses the image once, so what it shows of it is one span.
        left, right = rect[0], rect[2]
        while left < right and not _inside(h, w, m, left, y):
            for k in range(channels):
                out[y, left, k] = fill
            left += 1
        while left < right and not _inside(h, w, m, right - 1, y):
            right -= 1
            for k in range(channels):
                out[y, right, k] = fill
        count = right - left
        _locate(h, w, c, m, left, y, count, corners, weights)
        for k in range(c):
            _interpolate(values[k:], count, corners, weights, near, planes[k])
        if recolour and c >= 3:
            _recolour(planes[0], planes[1], planes[2], count, hue, saturation, exposure)
        elif recolour:
            for i in range(count):
                planes[0, i] = min(planes[0, i] * np.float32(exposure), np.float32(1))
        span = out[y, left:right]
        for k in range(channels):
            plane = planes[k if k < c else 0]  # a grey image fills every channel
            for i in range(count):
                span[i, k] = plane[i]


@on_first_use
def _compiled(dtype: np.dtype[Any]) -> Callable[..., None]:
    from numba import extending, from_dtype, njit, types  # slow to import

    for helper in (_inside, _locate, _interpolate, _from_hsv, _recolour):
        extending.register_jitable(error_model="numpy")(helper)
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
    compiled = _compiled(image.dtype)
    compiled(image, out, rect or (0, 0, out.shape[1], out.shape[0]), m, fill, *colour)
