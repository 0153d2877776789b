"""Decoding images, and finding their files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, find_file, read_lines, reporting, search_folders

Picture = PathLike | Image.Image | Host
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")  # Pillow's others include some that run programs
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
MAX_PROBLEMS = 1000  # that are listed. More have one cause
LISTS = {".txt", ".list"}


def _pixels(image: Image.Image, channels: int) -> Host:
    if image.getexif().get(0x0112, 1) != 1:  # orientation
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != MODES[channels] and (image.mode, channels) != ("L", 3):
        image = image.convert(MODES[channels])
    return np.atleast_3d(np.asarray(image))


def open_image(picture: Picture, channels: int) -> Host:
    """uint8 (H, W, channels), upright. Grey stays one channel where three are asked for. Alpha is dropped."""
    if channels not in MODES:
        raise DarknetError(f"an image has 1 to 4 channels, and this network takes {channels}")
    if isinstance(picture, np.ndarray):
        array = np.atleast_3d(picture)
        if picture.dtype != np.uint8 or picture.ndim not in (2, 3) or array.shape[2] > 4 or not picture.size:
            raise DarknetError(f"an image array must be RGB uint8 (H, W, 3), not {picture.dtype} {picture.shape}")
        if array.shape[2] == channels or (array.shape[2], channels) == (1, 3):
            return np.ascontiguousarray(array)
        picture = Image.fromarray(array[:, :, 0] if array.shape[2] == 1 else array)
    if not isinstance(picture, Image.Image | str | os.PathLike):
        raise DarknetError(f"an image must be a path, a PIL image or an array, not {type(picture).__name__}")
    return decode_image(picture, channels, picture)


def decode_image(source: PathLike | BinaryIO | Image.Image, channels: int, name: object) -> Host:
    try:
        if isinstance(source, Image.Image):
            if not source.width * source.height:
                raise ValueError("it has no pixels")
            return _pixels(source, channels)
        with Image.open(source, formats=FORMATS) as image:
            return _pixels(image, channels)
    except UnidentifiedImageError:
        raise DarknetError(f"cannot read {name}: it is not an image in one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise DarknetError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def natural_channels(picture: Picture) -> int:
    """An array's own, or else 1 for a grey image and 3 for any other."""
    return int((np.atleast_3d(picture) if isinstance(picture, np.ndarray) else open_image(picture, 3)).shape[2])


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    with reporting(folder):
        return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def images_in(folder: Path) -> list[str]:
    """At any depth, in a fixed order. Paths are plain strings, since there may be millions."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(f for f in folders if is_visible(f) and os.path.realpath(Path(parent, f)) not in visited)
        pictures = (name for name in sorted(names) if is_visible(name) and name[name.rfind(".") :].lower() in SUFFIXES)
        found += [parent + os.sep + name for name in pictures]
    return found


def listed(problems: list[str], most: int) -> str:
    return "\n".join(problems[:most] + [f"... and {len(problems) - most} more"] * (len(problems) > most))


def complain(problems: list[str]) -> None:
    if problems:
        raise DarknetError(listed(problems, MAX_PROBLEMS))


def read_list(path: Path, problems: list[str]) -> list[tuple[int, str]]:
    """The image files of a list that exist, with their line numbers."""
    files, lines, folders = [], read_lines(path), search_folders(path)
    for number, line in lines:
        if file := find_file(line, folders, os.path.isfile):
            files.append((number, file))
        else:
            problems.append(f"{path}:{number}: there is no file {line}")
    if not lines:
        raise DarknetError(f"{path} lists no images")
    return files


def expand(sources: Iterable[PathLike]) -> list[str]:
    """Files, folders and lists, as files."""
    files, problems = list[str](), list[str]()
    for source in sources:
        path = Path(source)
        if path.is_dir():
            if not (found := images_in(path)):
                raise DarknetError(f"there are no images in {path}")
            files += found
        else:
            files += (
                [file for _, file in read_list(path, problems)] if path.suffix.lower() in LISTS else [os.fspath(source)]
            )
    complain(problems)
    return files
