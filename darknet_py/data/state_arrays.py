"""Reading the arrays of a run's `_last.state`, which is a NumPy .npz archive."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host

MAX_HASHES = 1 << 30  # bytes
DAMAGE = OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error


def read_array(archive: zipfile.ZipFile, name: str, kind: str, most_bytes: int) -> Host:
    """The header is checked first: NumPy would allocate whatever it claims."""
    with archive.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        shape, _, found = np.lib.format.read_array_header_1_0(file)
        if found != np.dtype(kind) or np.prod(shape, dtype=float) * found.itemsize > most_bytes:
            raise ValueError(f"{name} has the wrong size")
        return np.frombuffer(file.read(most_bytes + 1), found).reshape(shape)


def read_image_hashes(archive: zipfile.ZipFile, split: str) -> Host:
    """What `image_hashes` gave for the run's "train" or "valid" images."""
    return read_array(archive, f"{split}_marks", "<u8", MAX_HASHES).ravel()


def trained_hashes(state: Path) -> Host | None:
    """Of the images that a run trained on. None if its state is missing, damaged or of format 1."""
    try:
        with zipfile.ZipFile(state) as archive:
            return read_image_hashes(archive, "train")
    except DAMAGE:
        return None
