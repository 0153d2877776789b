"""Caffe's LMDB databases of images."""

import weakref
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.data.caffe_proto import parse_binary
from darknet_py.data.dataset import MAX_CLASSES, Dataset, Split, whole_split
from darknet_py.data.decode import decode_image, has_sixteen_bits
from darknet_py.data.images import Picture
from darknet_py.data.pixels import fit_channels
from darknet_py.data.settings import blue_first
from darknet_py.errors import DarknetError, extra

_open = weakref.WeakValueDictionary[Path, "Records"]()  # a process may open a database only once


class Records:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lmdb = extra("lmdb", "caffe")
        self.keys: list[bytes] = []
        labels = []
        sixteen_bits = []
        try:
            self.database = self.lmdb.open(str(path), readonly=True, lock=False, readahead=False)
            pages = self.database.info()["last_pgno"] + 1
            if pages * self.database.stat()["psize"] > (path / "data.mdb").stat().st_size:  # reading would be a crash
                raise DarknetError(f"{path} is cut off")
            with self.database.begin() as transaction:
                for key, value in transaction.cursor():
                    self.keys.append(key)
                    datum = self._datum(key, value)
                    labels.append(datum.label)
                    sixteen_bits.append(datum.encoded and has_sixteen_bits(datum.data))
        except self.lmdb.Error as error:
            raise DarknetError(f"cannot read {path}: {error}") from None
        self.labels = np.array(labels, np.int32)
        self.sixteen_bits = np.array(sixteen_bits, bool)
        if not labels or not 0 <= min(labels) <= max(labels) < MAX_CLASSES:
            raise DarknetError(f"{path} must hold images, with labels from 0 to {MAX_CLASSES - 1}")

    def _datum(self, key: bytes, value: bytes) -> Any:
        return parse_binary(value, "Datum", f"record {key!r} of {self.path}")

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Picture:
        key = self.keys[index]
        with self.database.begin() as transaction:
            datum = self._datum(key, transaction.get(key))
        name = f"record {key!r} of {self.path}"
        c, h, w = datum.channels, datum.height, datum.width
        if datum.encoded:
            channels = 1 if c == 1 else 3
            return fit_channels(decode_image(datum.data, channels, name), channels)
        if not 1 <= c <= 4 or min(h, w) < 1 or len(datum.data) != c * h * w:
            raise DarknetError(f"{name} is not an image of bytes, in 1 to 4 channels")
        pixels = np.frombuffer(datum.data, np.uint8).reshape(c, h, w).transpose(1, 2, 0)
        return pixels[:, :, blue_first(c)]  # Caffe stores blue first


def is_lmdb(path: Path) -> bool:
    return (path / "data.mdb").is_file()


def _split(path: Path) -> Split:
    records = _open[path.resolve()] = _open.get(path.resolve()) or Records(path)
    return whole_split(records, records.labels)


def read_lmdbs(train: Path, valid: Path | None) -> Dataset:
    splits = _split(train), _split(valid) if valid else None
    return Dataset(train, *splits, 1 + max(int(split.labels.max()) for split in splits if split))
