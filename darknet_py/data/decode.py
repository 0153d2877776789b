"""From an image file or a PIL image to upright pixels, with every bit that it has."""

import contextlib
import functools
import importlib
import importlib.util
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from darknet_py.arrays import Host
from darknet_py.data.repair import repaired
from darknet_py.errors import DarknetError, install_command
from darknet_py.files import PathLike

Encoded = PathLike | bytes | bytearray | memoryview | IO[bytes]
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")  # Pillow's others include some that run programs
HAS_HEIF = importlib.util.find_spec("pillow_heif") is not None
UPRIGHT = {  # for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"  # the signature, and the start of the first chunk
PNG_DEPTH = 24  # the offset of the byte that holds the bits per sample
SWAPPED_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}  # big, little and native


@functools.cache
def _formats() -> tuple[str, ...]:
    if not HAS_HEIF:
        return FORMATS
    importlib.import_module("pillow_heif").register_heif_opener()
    return (*FORMATS, "HEIF")


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on any that is malformed."""
    image.load()  # which turns a TIFF by itself
    try:
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # metadata that cannot be parsed gives no orientation
        return image
    return image if turn is None else image.transpose(turn)


def _pixels(image: Image.Image, channels: int) -> Host:
    """With alpha, if the image has any transparency."""
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    image = _upright(image)
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):  # grey, of 16 or 32 bits
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise ValueError(f"its values run from {values.min()} to {values.max()}, and must be from 0 to 65535")
        return np.atleast_3d(values.astype(np.uint16))
    mode = "L" if channels <= 2 or image.mode in ("L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _low_byte_tiles(image: ImageFile.ImageFile) -> list[ImageFile._Tile]:
    """For a 16-bit colour PNG or TIFF that is not loaded yet: its tiles, with the byte order swapped.

    Pillow keeps only the high byte of such a sample. With these tiles it keeps the low one.
    """
    tiles = []
    for tile in image.tile:
        layout, *others = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        found = re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(layout))
        if not found:
            return []
        swapped = found[1] + SWAPPED_ORDER[found[2]]
        tiles.append(tile._replace(args=(swapped, *others) if others else swapped))
    return tiles


def _frame_pixels(image: ImageFile.ImageFile, file: IO[bytes], channels: int) -> Host:
    """Of the frame that `image`, which was opened from `file`, is at."""
    tiles = _low_byte_tiles(image)
    if not tiles:
        return _pixels(image, channels)
    high = _pixels(image, 3)
    low = Image.open(file, formats=_formats())
    low.seek(image.tell())
    low.tile = tiles
    pixels = high.astype(np.uint16)
    pixels <<= 8
    pixels |= _pixels(low, 3)
    return pixels


def _first_frame(file: IO[bytes], channels: int) -> Host:
    try:
        return _frame_pixels(Image.open(file, formats=_formats()), file, channels)
    except (OSError, ValueError, SyntaxError):
        copy = repaired(file)
        if not copy:
            raise
    return _frame_pixels(Image.open(copy, formats=_formats()), copy, channels)


@contextlib.contextmanager
def _explaining(name: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        problem = f"it is not an image in one of {', '.join(_formats())}"
        if not HAS_HEIF and str(name).lower().endswith((".heic", ".heif")):
            problem = f"HEIC needs the `heif` extra: {install_command('heif')}"
        raise DarknetError(f"cannot read {name}: {problem}") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise DarknetError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _opening(source: Encoded) -> contextlib.AbstractContextManager[IO[bytes]]:
    """As a file that can seek. A caller's own file stays open."""
    if isinstance(source, str | os.PathLike):
        return open(source, "rb")
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if hasattr(source, "seekable") and source.seekable():
        return contextlib.nullcontext(source)
    return io.BytesIO(source.read())


def decode_image(source: Encoded | Image.Image, channels: int, name: object) -> Host:
    """The first frame of a file, or the frame that a PIL image is at, with its alpha if it has any.

    With `channels` below 3, an 8-bit image is made grey. `name` is for messages.
    """
    with _explaining(name):
        if isinstance(source, Image.Image):
            return _pixels(source, channels)
        with _opening(source) as file:
            return _first_frame(file, channels)


def has_sixteen_bits(source: Encoded) -> bool:
    """By the header alone. False for a file that cannot be read."""
    try:
        with _opening(source) as file:
            start = file.read(PNG_DEPTH + 1)
            if start.startswith(PNG_START):  # a data set may have a million, and Pillow takes several times as long
                return start[PNG_DEPTH] == 16
            image = Image.open(file, formats=_formats())
            return image.mode.startswith("I") or bool(_low_byte_tiles(image))
    except Exception:  # decoding it will say what is wrong
        return False


def count_frames(path: str) -> int:
    """The pages of a TIFF or the frames of an animation. A file that cannot be read counts as one."""
    try:
        with Image.open(path, formats=("GIF", "TIFF", "WEBP")) as image:
            return int(getattr(image, "n_frames", 1))
    except Exception:  # decoding it will say what is wrong
        return 1


def decode_frames(path: str, count: int) -> Iterator[Host]:
    """The first `count` frames of a file, with the channels that they have."""
    with _explaining(path), _opening(path) as file:
        image = Image.open(file, formats=_formats())
        for number in range(count):
            image.seek(number)
            yield _frame_pixels(image, file, 3)
