"""Decoded images: (H, W, C) arrays of uint8 or uint16. C is 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from darknet_py.arrays import Host

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow and OpenCV
FULL_RANGE = (0, 65535)


class Decoding(NamedTuple):
    """How a network reads what an image has beyond 8-bit colour."""

    drop_alpha: bool = False  # in place of compositing on grey
    pixel_range: tuple[int, int] | None = None  # the 16-bit values that become black and white. None is the full range


DEFAULT_DECODING = Decoding()


def white(pixels: Host) -> int:
    return int(np.iinfo(pixels.dtype).max)


def eight_bit(pixels: Host) -> Host:
    if pixels.dtype == np.uint8:
        return pixels
    return np.rint(pixels / np.float32(257)).astype(np.uint8)


def to_pillow(pixels: Host) -> Image.Image:
    """With 8 bits to a channel."""
    pixels = eight_bit(pixels)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def measure_range(images: Iterable[Host]) -> tuple[int, int] | None:
    """The band of values that these 16-bit images use, with a margin. None if it is most of the full range.

    Thermal, depth and 12-bit cameras use a narrow band, in which a network would see almost no contrast.
    """
    low, high = 65535, 0
    for pixels in images:
        values = pixels[(pixels > 0) & (pixels < 65535)]  # the ends mark dead, saturated or opaque pixels
        low = min(low, int(values.min(initial=low)))
        high = max(high, int(values.max(initial=high)))
    if not 0 < high - low < 32768:
        return None
    margin = (high - low) // 8 + 1  # for images that were not measured
    return max(low - margin, 0), min(high + margin, 65535)


def _stretch(pixels: Host, low: int, high: int) -> Host:
    """Values within the range stay distinct, and those outside it become black or white."""
    stretched: Host = (pixels - np.float32(low)) * np.float32(65535 / (high - low))
    return stretched.round().clip(0, 65535).astype(np.uint16)


def _to_grey(rgb: Host) -> Host:
    if rgb.dtype == np.uint8:
        return np.atleast_3d(np.asarray(Image.fromarray(rgb).convert("L")))
    return np.atleast_3d(np.rint(rgb @ LUMA).astype(rgb.dtype))


def _on_grey(colour: Host, alpha: Host) -> Host:
    """Composite on mid-grey, against which black and white ink both show."""
    opaque = white(alpha)
    if alpha.min() == opaque:
        return colour
    if not alpha.any() and (colour != colour[0, 0]).any():  # RGBX, as screen grabs have: the fourth byte is padding
        return colour
    if colour.dtype == np.uint8:  # Pillow gives the same values several times faster, and without wider copies
        image = to_pillow(colour)
        ground = Image.new(image.mode, image.size, (128,) * colour.shape[2])
        ground.paste(image, mask=to_pillow(alpha))
        return np.atleast_3d(np.asarray(ground))
    alpha = alpha.astype(np.uint32)
    grey = 128 * (opaque // 255)
    blend: Host = (colour * alpha + grey * (opaque - alpha) + opaque // 2) // opaque
    return blend.astype(colour.dtype)


def fit_channels(pixels: Host, channels: int, decoding: Decoding = DEFAULT_DECODING) -> Host:
    """A contiguous array for a network of so many channels. Grey stays one channel where three are asked for."""
    has_alpha = pixels.shape[2] in (2, 4)
    colour = pixels[:, :, :-1] if has_alpha else pixels
    if decoding.pixel_range and pixels.dtype == np.uint16:
        colour = _stretch(colour, *decoding.pixel_range)
    if channels <= 2 and colour.shape[2] == 3:
        colour = _to_grey(colour)
    if channels in (2, 4):  # the network takes alpha as a channel
        fitted = np.empty((*pixels.shape[:2], channels), pixels.dtype)
        fitted[:, :, :-1] = colour
        fitted[:, :, -1] = pixels[:, :, -1] if has_alpha else white(pixels)
        return fitted
    if has_alpha and not decoding.drop_alpha:
        colour = _on_grey(colour, pixels[:, :, -1:])
    return np.ascontiguousarray(colour)
