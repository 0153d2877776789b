"""Boxes drawn on their image, and cut out of it."""

import colorsys
import functools
import importlib.util
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darknet_py.arrays import Host
from darknet_py.data.images import Picture, read_pixels
from darknet_py.data.outputs import DRAWN
from darknet_py.data.pixels import Decoding, fit_channels, measure_range, to_pillow
from darknet_py.inference.detector import Detection

GOLDEN_RATIO = 0.618034  # of a turn between hues, which keeps any number of classes apart
MAX_LABELS = 200  # for the best boxes. More could not be read
MAX_HIDDEN = 0.2  # the share of a box that labels may cover
MAX_OVERLAP = 0.05  # the share of a label that may lie on other labels


@functools.lru_cache(8)
def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has accents, Greek and Cyrillic. Pillow's own has only ASCII."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def class_colour(class_id: int) -> tuple[int, ...]:
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(class_id * GOLDEN_RATIO % 1, 0.65, 1))


def displayed(picture: Picture) -> Image.Image:
    """A new RGB image. The band of values that a 16-bit image uses is stretched, so that it can be seen."""
    pixels = read_pixels(picture)
    pixel_range = measure_range([pixels]) if pixels.dtype == np.uint16 else None
    return to_pillow(fit_channels(pixels, 3, Decoding(pixel_range=pixel_range))).convert("RGB")


def _edges(found: Sequence[Detection], image: Image.Image) -> Host:
    """[box][left, top, right, bottom] in whole pixels, within the image and at least one pixel wide and high."""
    boxes = np.array([d.box for d in found], float).reshape(-1, 4)
    corners = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    low = np.minimum(*corners).round().clip(0, np.subtract(image.size, 1))
    high = np.maximum(*corners).round().clip(low + 1, image.size)
    return np.hstack([low, high]).astype(int)


def _shared_areas(a: Host, b: Host) -> Host:
    """[len(a)][len(b)], of rectangles given by their edges."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    areas: Host = sides.clip(0).prod(2)
    return areas


def _places(box: Host, width: int, height: int, image: Image.Image) -> Host:
    """The rectangles where a box's label may go, likeliest first: above it, inside, below and beside it."""
    left, top, right, bottom = box
    above = [(left, top - height), (right - width, top - height)]
    inside = [(left, top), (left, bottom - height)]
    below = [(left, bottom), (right - width, bottom)]
    beside = [(right, top), (left - width, top)]
    size = np.array([width, height])
    low = np.array(above + inside + below + beside).clip(0, np.maximum(image.size - size, 0))
    return np.hstack([low, low + size])


def _draw_labels(image: Image.Image, found: Sequence[Detection], boxes: Host, size: int) -> None:
    """Best first, each takes the first place where it hides no box and no label. Where there is none it goes without
    its score, and then is left out: the box's colour still gives its class."""
    draw = ImageDraw.Draw(image)
    height = math.ceil(1.25 * size)
    allowance = MAX_HIDDEN * (boxes[:, 2:] - boxes[:, :2]).prod(1)  # pixels of each box that may still be covered
    labels = np.zeros((0, 4), int)
    for d, box in zip(found[:MAX_LABELS], boxes, strict=False):
        name = " ".join(d.name.split())[:60]
        for text in (f" {name} {d.score:.0%} ", f" {name} "):
            width = math.ceil(font(size).getlength(text))
            places = _places(box, width, height, image)
            covered = _shared_areas(places, boxes)
            hides_no_box = (covered <= allowance).all(1)
            hides_no_label = _shared_areas(places, labels).sum(1) <= MAX_OVERLAP * width * height
            free = np.flatnonzero(hides_no_box & hides_no_label)
            if len(free):
                allowance -= covered[free[0]]
                labels = np.vstack([labels, places[free[0]]])
                left, top, right, bottom = labels[-1].tolist()
                draw.rectangle((left, top, right - 1, bottom - 1), class_colour(d.class_id))
                draw.text((left, top + height / 2), text, "black", font(size), "lm")
                break


def draw_detections(picture: Picture, found: Sequence[Detection]) -> Image.Image:
    """A new RGB image."""
    image = displayed(picture)
    found = sorted(found, key=lambda d: -d.score)
    boxes = _edges(found, image)
    size = max(11, min(image.size) // 36)  # of the font
    draw = ImageDraw.Draw(image)
    for d, (left, top, right, bottom) in zip(found[::-1], boxes[::-1].tolist(), strict=True):  # the best on top
        line = max(1, min(max(2, size // 6), (right - left) // 12, (bottom - top) // 12))
        draw.rectangle((left, top, right - 1, bottom - 1), outline=class_colour(d.class_id), width=line)
    _draw_labels(image, found, boxes, size)
    if found:
        image.info["comment"] = DRAWN  # which Pillow writes into a JPEG file
    return image


def crops(picture: Picture, found: Sequence[Detection]) -> Iterator[Image.Image]:
    image = displayed(picture)
    for left, top, right, bottom in _edges(found, image).tolist():
        yield image.crop((left, top, right, bottom))
