"""The forms in which an image may be given, and finding image files."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.data.decode import HAS_HEIF, Encoded, decode_image
from darknet_py.data.pixels import DEFAULT_DECODING, Decoding, fit_channels
from darknet_py.errors import DarknetError, install_command, log
from darknet_py.files import reporting

Picture = Encoded | Image.Image | Host
HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
EIGHT_BIT_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".avif"}
SUFFIXES = EIGHT_BIT_SUFFIXES | {".png", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"}
if HAS_HEIF:
    SUFFIXES |= HEIF_SUFFIXES
# Pictures that cannot be read. A folder's other files are passed over in silence, and these are named.
UNREAD_SUFFIXES = {".jxl", ".jp2", ".tga", ".exr", ".psd", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf"}
UNREAD_SUFFIXES |= HEIF_SUFFIXES - SUFFIXES
MAX_PROBLEMS = 1000  # that are listed. More have one cause
MAX_LEFT_OUT = 20  # files that a notice names


def _check_array(array: Host) -> Host:
    pixels = np.atleast_3d(array)
    is_integer = array.dtype in (np.uint8, np.uint16)
    if not is_integer or array.ndim not in (2, 3) or pixels.shape[2] > 4 or not array.size:
        raise DarknetError(f"an image array must be RGB uint8 (H, W, 3) or uint16, not {array.dtype} {array.shape}")
    return pixels


def read_pixels(picture: Picture, channels: int = 3) -> Host:
    """(H, W, C), upright, as uint8 or for a 16-bit image uint16. `channels` below 3 say that grey is enough."""
    if isinstance(picture, np.ndarray):
        return _check_array(picture)
    if isinstance(picture, str | os.PathLike | Image.Image):
        return decode_image(picture, channels, picture)
    if isinstance(picture, bytes | bytearray | memoryview):
        return decode_image(picture, channels, f"these {len(picture)} bytes")
    if hasattr(picture, "read"):
        return decode_image(picture, channels, getattr(picture, "name", "this file object"))
    forms = "a path, a file's bytes, a file object, a PIL image or an array"
    raise DarknetError(f"an image must be {forms}, not {type(picture).__name__}")


def open_image(picture: Picture, channels: int, decoding: Decoding = DEFAULT_DECODING) -> Host:
    """`read_pixels` for a network of so many channels. Grey stays one channel where three are asked for."""
    if not 1 <= channels <= 4:
        raise DarknetError(f"an image has 1 to 4 channels, and this network takes {channels}")
    return fit_channels(read_pixels(picture, channels), channels, decoding)


def is_one_picture(value: object) -> bool:
    """As against a collection of them, though a path, a file and an array can be iterated too."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "uif" and (value.ndim == 2 or (value.ndim == 3 and value.shape[2] <= 4))
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview | Image.Image) or hasattr(value, "read")


def natural_channels(picture: Picture) -> int:
    """An array's own, or else 1 for a grey image and 3 for any other."""
    pixels = np.atleast_3d(picture) if isinstance(picture, np.ndarray) else open_image(picture, 3)
    return int(pixels.shape[2])


def suffix_of(name: str) -> str:
    """In lower case, with its dot."""
    return name[name.rfind(".") :].lower()


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    with reporting(folder):
        return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def _walk(folder: Path) -> Iterator[str]:
    """The visible files at any depth, in a fixed order. Links are followed, but not in a circle."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        unvisited = (name for name in folders if os.path.realpath(Path(parent, name)) not in visited)
        folders[:] = sorted(filter(is_visible, unvisited))
        for name in sorted(filter(is_visible, names)):
            yield parent + os.sep + name


def name_left_out(files: list[str], reason: str) -> None:
    if files:
        log.warning("Left out, since %s:\n%s", reason, listed(files, MAX_LEFT_OUT))


def images_in(folder: Path, suffixes: Collection[str] = SUFFIXES) -> list[str]:
    """At any depth, in a fixed order. Paths are plain strings, since there may be millions."""
    found, heif, unread = list[str](), list[str](), list[str]()
    for file in _walk(folder):
        suffix = suffix_of(file)
        if suffix in suffixes:
            found.append(file)
        elif suffix in UNREAD_SUFFIXES:
            (heif if suffix in HEIF_SUFFIXES else unread).append(file)
    name_left_out(heif, f"HEIC needs the `heif` extra ({install_command('heif')})")
    name_left_out(unread, "their format is not read (convert them to PNG or JPEG)")
    return found


def listed(problems: list[str], most: int) -> str:
    lines = problems[:most]
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more")
    return "\n".join(lines)


def complain(problems: list[str]) -> None:
    if problems:
        raise DarknetError(listed(problems, MAX_PROBLEMS))
