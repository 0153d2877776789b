"""Pictures of several images with their labels, side by side."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from darknet_py.arrays import Host, ceil_div
from darknet_py.boxes import corners
from darknet_py.inference.drawing import font

TEXT = 14  # pixels
LINE = 18
MARGIN = 6
Colour = tuple[int, ...]


class Mark(NamedTuple):
    box: Host  # x, y, w and h, as fractions of the image
    colour: Colour
    text: str


class Tile(NamedTuple):
    image: Image.Image
    caption: list[str]  # its lines


def resized(image: Image.Image, side: int) -> Image.Image:
    """With this longer side. A small image keeps its pixels apart, since they are all that a network sees."""
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BILINEAR)


def _one_line(text: str, width: float) -> str:
    """Cut to so many pixels."""
    text = " ".join(text[:200].encode(errors="replace").decode().split())
    while len(text) > 1 and font(TEXT).getlength(text) > width:
        text = text[:-2] + "\u2026"
    return text


def marked(image: Image.Image, marks: Sequence[Mark]) -> Image.Image:
    """A copy with the boxes drawn, later ones on top."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    places = []
    for mark in marks:
        low, high = (corner.clip(0, 1) * (image.width - 1, image.height - 1) for corner in corners(mark.box))
        draw.rectangle((*low, *high), outline=mark.colour, width=2)
        places.append(low)
    for mark, (left, top) in zip(marks, places, strict=True):
        if mark.text:
            text = _one_line(mark.text, image.width)
            width = font(TEXT).getlength(text) + 4
            left = max(0, min(left, image.width - width))
            top = max(0, top - TEXT - 2)
            draw.rectangle((left, top, left + width, top + TEXT + 2), mark.colour)
            draw.text((left + 2, top), text, "black", font(TEXT))
    return image


def sheet(tiles: Sequence[Tile], columns: int | None = None) -> Image.Image:
    """In rows, each with its caption above it."""
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    caption_height = LINE * max(len(tile.caption) for tile in tiles)
    width = max(max(tile.image.size) for tile in tiles) + MARGIN
    height = max(tile.image.height for tile in tiles) + caption_height + MARGIN
    page = Image.new("RGB", (columns * width + MARGIN, ceil_div(len(tiles), columns) * height + MARGIN), "white")
    draw = ImageDraw.Draw(page)
    for i, tile in enumerate(tiles):
        left = MARGIN + i % columns * width
        top = MARGIN + i // columns * height
        for number, line in enumerate(tile.caption):
            draw.text((left, top + number * LINE), _one_line(line, width - MARGIN), "black", font(TEXT))
        page.paste(tile.image, (left, top + caption_height))
    return page
