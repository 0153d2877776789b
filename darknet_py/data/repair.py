"""Image files that Pillow refuses although their pixels are whole."""

import io
import struct
from typing import IO

from PIL import Image

PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"eXIf", b"IEND")
JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"


def _png_without_metadata(data: bytes) -> bytes:
    """Text and colour profiles go, since Pillow gives up on one that is large or has a wrong checksum."""
    kept = [PNG_START]
    start = len(PNG_START)
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + length + 12  # with the length, the kind and the checksum
        if kind in PNG_PIXEL_CHUNKS:
            kept.append(data[start:end])
        start = end
    return b"".join(kept)


def _jpeg_with_end(data: bytes) -> bytes | None:
    """With the end marker, if only that is missing.

    libjpeg makes up the rest of a picture that is cut off. What follows the data then shows in its pixels.
    """
    pictures = []
    for filler in (b"", b"\x5a" * 64):
        with Image.open(io.BytesIO(data + filler + JPEG_END), formats=["JPEG"]) as image:
            pictures.append(image.tobytes())
    return data + JPEG_END if pictures[0] == pictures[1] else None


def repaired(file: IO[bytes]) -> IO[bytes] | None:
    """A copy that Pillow may read, or None if there is nothing to try."""
    file.seek(0)
    start = file.read(len(PNG_START))
    data = None
    if start == PNG_START:
        data = _png_without_metadata(start + file.read())
    elif start.startswith(JPEG_START):
        data = _jpeg_with_end(start + file.read())
    return io.BytesIO(data) if data else None
