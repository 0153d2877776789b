"""Boxes drawn on their image."""

import colorsys
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darknet_py.data.images import Picture, read_pixels
from darknet_py.data.pixels import Decoding, fit_channels, measure_range, to_pillow
from darknet_py.inference.detector import Detection

MAX_STACK, MAX_NAMES = 3, 100  # how far a name moves, and how many others it keeps clear of
GOLDEN_RATIO = 0.618034  # of a turn between hues, which keeps any number of classes apart


@functools.lru_cache(8)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has accents, Greek and Cyrillic. Pillow's own has only ASCII."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def displayed(picture: Picture) -> Image.Image:
    """A new RGB image. The band of values that a 16-bit image uses is stretched, so that it can be seen."""
    pixels = read_pixels(picture)
    pixel_range = measure_range([pixels]) if pixels.dtype == np.uint16 else None
    return to_pillow(fit_channels(pixels, 3, Decoding(pixel_range=pixel_range))).convert("RGB")


def draw_detections(picture: Picture, found: Sequence[Detection]) -> Image.Image:
    """A new RGB image."""
    image = displayed(picture)
    size, draw = max(11, min(image.size) // 36), ImageDraw.Draw(image)
    tags = []
    for d in sorted(found, key=lambda d: d.score):
        colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(d.class_id * GOLDEN_RATIO % 1, 0.65, 1))
        left, right = (min(max(x, 0), image.width - 1) for x in sorted((d.box[0], d.box[0] + d.box[2])))
        top, bottom = (min(max(y, 0), image.height - 1) for y in sorted((d.box[1], d.box[1] + d.box[3])))
        draw.rectangle((left, top, right, bottom), outline=colour, width=max(1, size // 6))
        tags.append((f" {d.name[:60]} {d.score:.0%} ", left, top, colour))
    placed: list[tuple[float, float, float]] = []
    for text, left, top, colour in reversed(tags):
        width, height = draw.textlength(text, _font(size)), 1.3 * size
        left, top = max(0, min(left, image.width - width)), max(0, top - height)
        for _ in range(MAX_STACK):  # move down from under a better detection's name
            if any(left < x + w and x < left + width and abs(top - y) < height for x, y, w in placed[-MAX_NAMES:]):
                top += height
        placed.append((left, top, width))
        draw.rectangle((left, top, left + width, top + height), colour)
        draw.text((left, top + height / 2), text, "black", _font(size), "lm")
    return image
