"""Writing results so that a later run may replace them, and never a file of the user's.

A picture or video that we wrote ends with a signature, which an editor drops when it saves the file. A text has no
room for one, so a hidden file beside it holds its SHA-256.
"""

import hashlib
import io
import os
import re
import struct
from pathlib import Path

from PIL import Image

from darknet_py.data.repair import JPEG_END
from darknet_py.errors import DarknetError, log
from darknet_py.files import replacing, reporting, set_aside

SIGNATURE = b"written by darknet_py"
JPEG_ENDING = b"\xff\xfe" + struct.pack(">H", 2 + len(SIGNATURE)) + SIGNATURE + JPEG_END  # a comment segment
DRAWN = b"boxes drawn by darknet_py"  # the comment of a JPEG file that has detections drawn on it
HEADER_BYTES = 128  # which hold that comment
MP4_ENDING = struct.pack(">I", 8 + len(SIGNATURE)) + b"free" + SIGNATURE  # a box that players skip


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def is_ours(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2 * len(SIGNATURE)))
            if file.read().endswith((JPEG_ENDING, MP4_ENDING)):
                return True
            checksum = _checksum_file(path).read_bytes()
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest().encode() == checksum
    except OSError:
        return False


def is_drawing(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return DRAWN in file.read(HEADER_BYTES)
    except OSError:
        return False


def is_foreign(path: Path) -> bool:
    """Whether writing here would replace something that we did not write. An empty file holds nothing to lose."""
    if not os.path.lexists(path) or is_ours(path):
        return False
    return not (os.path.isfile(path) and os.path.getsize(path) == 0)


def refuse_foreign(path: Path) -> None:
    if is_foreign(path):
        raise DarknetError(f"{path} exists already, and darknet-py did not write it. Give another name, or delete it")


def make_way(path: Path) -> None:
    """For the names that Darknet fixes, such as predictions.jpg, which scripts go on to read."""
    if is_foreign(path):
        log.warning("%s was not written by darknet-py, so it is kept as %s.", path, set_aside(path))


def make_folder(folder: Path) -> None:
    with reporting(folder, "write to"):
        folder.mkdir(parents=True, exist_ok=True)


def file_name_for(name: str) -> str:
    """A class's name as part of a file's, with nothing that leads to another folder."""
    return re.sub(r"[^\w .-]|^\.|[. ]$", "_", name)[:100] or "_"


def write_jpeg(path: Path, image: Image.Image) -> None:
    refuse_foreign(path)
    with replacing(path) as file:
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=90)
        file.write(encoded.getvalue().removesuffix(JPEG_END) + JPEG_ENDING)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_bytes(path: Path, data: bytes) -> None:
    refuse_foreign(path)
    with replacing(path) as file, replacing(_checksum_file(path)) as checksum:
        file.write(data)
        checksum.write(hashlib.sha256(data).hexdigest().encode())
