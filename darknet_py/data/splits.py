"""Holding images out for validation, and keeping those out of training."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Dataset, Split
from darknet_py.errors import log
from darknet_py.files import folded

HELD_OUT = 10  # one image in so many, where there is no validation set


def hashes(keys: list[str]) -> Host:
    """A uint64 for each, the same on every machine and in every release."""
    digests = (hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8")


def _hold_out_keys(split: Split, root: Path) -> list[str]:
    """An image's folder and name, which stay when the data set is moved or grows. A record has only its number."""
    files = split.files()
    if files is None:
        return [str(row) for row in split.rows.tolist()]
    top = os.path.abspath(root if root.is_dir() else root.parent)
    keys = []
    for file in files:
        folder, name = os.path.split(os.path.abspath(file))
        place = "" if folder == top else os.path.basename(folder)
        keys.append(folded(f"{place}/{os.path.splitext(name)[0]}"))
    return keys


def hold_out_by_hash(split: Split, root: Path) -> Host:
    """Whether each image is held out. That depends on no other image, except that the data set and each class of
    ten or more have one to validate on, and every class has one to train on."""
    values = hashes(_hold_out_keys(split, root))
    held = values < 2**64 // HELD_OUT
    labels = np.zeros(split.size, int) if split.has_boxes else split.labels
    order = np.lexsort((values, labels))  # by class, and within it by hash
    spare = np.ones(split.size, bool)  # whether training could do without the image
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        spare[rows[-1]] = False
        if len(rows) >= HELD_OUT:
            held[rows[0]] = True
    held &= spare
    if spare.any() and not held.any():
        held[np.flatnonzero(spare)[values[spare].argmin()]] = True
    return held


def hold_out_by_position(split: Split) -> Host:
    """Every tenth image in the order of the classes, as in the runs of state format 1."""
    order = np.arange(split.size) if split.has_boxes else np.argsort(split.labels, kind="stable")
    held = np.zeros(split.size, bool)
    held[order[HELD_OUT - 1 :: HELD_OUT]] = True
    return held


def _file_size(file: str) -> int:
    try:
        return os.path.getsize(file)
    except OSError:
        return -1  # it is named and skipped when it is needed


def _link_target(file: str) -> str:
    return os.path.realpath(file) if os.path.islink(file) else file


def _among(files: list[str], others: list[str]) -> Host:
    """Whether each file is one of the others, a link to one, or a copy of one under the same name."""
    if not others:
        return np.zeros(len(files), bool)
    files = [_link_target(file) for file in files]
    others = [_link_target(file) for file in others]
    by_name = defaultdict(list)
    for other in others:
        by_name[os.path.basename(other)].append(other)
    paths = set(map(os.path.abspath, others))
    contents: dict[str, set[bytes]] = {}  # by name: digests of those others, once they are needed
    sizes: dict[str, set[int]] = {}
    found = np.zeros(len(files), bool)
    for i, file in enumerate(files):
        name = os.path.basename(file)
        if name not in by_name:
            continue
        if os.path.abspath(file) in paths:
            found[i] = True
            continue
        if name not in sizes:
            sizes[name] = set(map(_file_size, by_name[name]))
        if _file_size(file) in sizes[name]:
            if name not in contents:
                contents[name] = set(map(_digest, by_name[name]))
            found[i] = _digest(file) in contents[name]
    return found


def _digest(file: str) -> bytes:
    try:
        with open(file, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError:
        return os.fsencode(file)


def separate(data: Dataset, train: Split) -> tuple[Split, Split | None]:
    """Take the validation and test images out of the training set. If they are all of it, as with `valid=train.txt`,
    they are the ones that give way."""
    files = train.files()
    if files is None:
        return train, data.valid
    valid = data.valid
    valid_files = (valid.files() if valid else None) or []
    shared = _among(files, valid_files + data.test)
    if shared.all():
        log.info("%s holds out every one of its training images, so that list is not used for them.", data.path)
        in_test = _among(files, data.test)
        shared = np.zeros(len(files), bool) if in_test.all() else in_test
        if valid:
            own = ~_among(valid_files, [file for file, out in zip(files, shared, strict=True) if not out])
            valid = valid.subset(own) if own.any() else None
    if shared.any():
        example = files[int(shared.argmax())]
        log.info(
            "%d images, such as %s, are also validation or test images, and are not trained on.", shared.sum(), example
        )
    return train.subset(~shared), valid


def image_hashes(split: Split | None) -> Host:
    """A hash for each image, to know it again by: of its class, and a file's name and size or a record's place."""
    if split is None:
        return hashes([])
    files = split.files()
    if files is None:
        keys = [str(row) for row in split.rows.tolist()]
    else:
        keys = [f"{folded(os.path.basename(file))} {_file_size(file)}" for file in files]
    classes = [0] * split.size if split.has_boxes else split.labels.tolist()
    return hashes([f"{key} {number}" for key, number in zip(keys, classes, strict=True)])


def is_same_data(trained: Host, now: Host) -> bool:
    """Whether a data set still has most of the images that a run trained on. Both are `image_hashes`."""
    return 2 * int(np.isin(trained, now).sum()) >= len(trained)
