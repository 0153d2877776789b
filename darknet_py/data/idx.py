"""IDX files, as MNIST and its relatives come."""

import gzip
import math
import re
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Dataset, Split, whole_split
from darknet_py.data.images import is_visible
from darknet_py.data.names import is_run_names, read_names
from darknet_py.errors import DarknetError
from darknet_py.files import reporting

IMAGES = re.compile(r"(.*)images([-.]idx)[34](-ubyte(\.gz)?)")


def read_idx(path: Path, dimensions: tuple[int, ...]) -> Host:
    """The array, mapped from the disk. A compressed one is unpacked into a temporary file."""
    packed = path.suffix == ".gz"
    with reporting(path), (gzip.open if packed else open)(path, "rb") as file, tempfile.TemporaryFile() as unpacked:
        try:
            magic = file.read(4)
            if magic[:3] != b"\0\0\x08" or magic[3:] not in [bytes([count]) for count in dimensions]:
                raise DarknetError(f"{path} is not an IDX file of bytes in {dimensions[0]} dimensions")
            shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
            size = math.prod(shape)
            start = 0 if packed else file.tell()
            while packed and unpacked.tell() <= size:  # no further, however much the file would unpack to
                if not unpacked.write(file.read(1 << 20)):
                    break
        except (EOFError, struct.error, zlib.error):
            raise DarknetError(f"{path} is cut off or damaged") from None
        if not size or size != (unpacked.tell() if packed else path.stat().st_size - start):
            raise DarknetError(f"{path} does not hold the {' x '.join(map(str, shape))} bytes that its header promises")
        return np.asarray(np.memmap(unpacked if packed else path, np.uint8, "r", start, shape))


def find_idx(folder: Path) -> list[Path]:
    with reporting(folder):
        return sorted(p for p in folder.iterdir() if IMAGES.fullmatch(p.name) and is_visible(p.name) and p.is_file())


def _split(files: list[Path]) -> Split | None:
    if not files:
        return None
    if len({IMAGES.sub(r"\1", file.name) for file in files}) > 1:
        raise DarknetError(f"{files[0].parent} holds several data sets: {', '.join(file.name for file in files)}")
    path = files[0].with_name(IMAGES.sub(r"\1labels\g<2>1\3", files[0].name))
    images = read_idx(files[0], (3, 4))
    labels = read_idx(path, (1,))
    if len(images) != len(labels):
        raise DarknetError(f"{files[0]} has {len(images)} images, but {path} has {len(labels)} labels")
    return whole_split(images, labels.astype(np.int32))


def read_idx_folder(folder: Path) -> Dataset:
    files = find_idx(folder)
    tests = [file for file in files if re.search("t10k|test|val", file.name)]
    train = _split([file for file in files if file not in tests])
    valid = _split(tests)
    classes = 1 + max(int(split.labels.max()) for split in (train, valid) if split)
    found = sorted(folder.glob("[!.]*.names"))
    found = [path for path in found if not is_run_names(path)] or found
    names = read_names(found[0]) if len(found) == 1 else []
    if 0 < len(names) < classes:
        raise DarknetError(f"{found[0]} has {len(names)} names, but the labels run up to {classes - 1}")
    inputs = {path.resolve() for path in found}
    source = found[0] if names else None
    return Dataset(folder, train, valid, len(names) or classes, names, inputs=inputs, class_source=source)
