"""Data sets that are arrays in memory: Caffe's HDF5 files, and pairs of images for a siamese network."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.images import open_image
from darknet_py.data.lmdb import Records
from darknet_py.data.pixels import eight_bit
from darknet_py.data.prepare import resize_as_opencv
from darknet_py.device.machine import usable_memory
from darknet_py.errors import DarknetError, extra
from darknet_py.files import read_lines, resolve

HDF5_SUFFIXES = ".h5", ".hdf5", ".hdf"


class Examples(NamedTuple):
    inputs: Host  # (N, ...) float32, or uint8 for images that are still to be preprocessed
    labels: Host  # (N, values) float32

    @property
    def size(self) -> int:
        return len(self.inputs)


class ExampleSet(NamedTuple):
    path: Path
    train: Examples
    valid: Examples | None


def _check_room(source: object, size: int) -> None:
    """Joining the parts takes their size again."""
    if 2 * size > usable_memory():
        raise DarknetError(f"{source} has {size >> 20} MB of arrays, which is too much to hold in memory")


def _read_hdf5_array(path: Path, name: str) -> Host:
    h5py = extra("h5py", "caffe")
    try:
        with h5py.File(path, "r") as file:
            stored = file.get(name)
            if not isinstance(stored, h5py.Dataset) or stored.dtype.kind not in "fiub" or not stored.shape:
                raise DarknetError(f"{path} needs an array of numbers named {name!r}, and has {list(file)[:10]}")
            _check_room(path, 4 * math.prod(stored.shape))
            with np.errstate(over="ignore"):
                array = np.asarray(stored, np.float32)
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:  # all that h5py makes of HDF5's errors
        raise DarknetError(f"cannot read {path} as HDF5: {error}") from None
    if not array.size or not np.isfinite(array).all():
        raise DarknetError(f"{path}: {name!r} is empty, or holds NaN or infinity")
    return array


def read_hdf5(source: Path, input_name: str, label_name: str) -> Examples:
    """From one file, or from a list of files. Each has the two arrays, with a row for each example."""
    files = [source]
    if source.suffix.lower() not in HDF5_SUFFIXES:
        files = [resolve(line, source) for _, line in read_lines(source)]
    if not files:
        raise DarknetError(f"{source} lists no HDF5 files")
    inputs: list[Host] = []
    labels: list[Host] = []
    for file in files:
        inputs.append(_read_hdf5_array(file, input_name))
        labels.append(_read_hdf5_array(file, label_name))
        shapes = f"{input_name!r} is {inputs[-1].shape} and {label_name!r} is {labels[-1].shape}"
        if len(inputs[-1]) != len(labels[-1]):
            raise DarknetError(f"{file}: {shapes}, and they need as many rows")
        if inputs[-1].shape[1:] != inputs[0].shape[1:] or labels[-1].shape[1:] != labels[0].shape[1:]:
            raise DarknetError(f"{file}: {shapes}, whose rows differ from those of {files[0]}")
    _check_room(source, sum(array.nbytes for array in inputs + labels) // 2)
    joined = np.concatenate(labels)
    return Examples(np.concatenate(inputs), joined.reshape(len(joined), -1))


def _partners(labels: Host, rng: np.random.Generator) -> Host:
    """For each image another: for half of them one of its class, and for the rest one of another class."""
    order = np.argsort(labels, kind="stable")
    first = np.searchsorted(labels[order], labels)  # where each image's class starts in that order
    count = np.searchsorted(labels[order], labels, side="right") - first
    draws = rng.random(len(labels))
    inside = first + (draws * count).astype(int)
    outside = (first + count + (draws * (len(labels) - count)).astype(int)) % len(labels)
    partners: Host = order[np.where(rng.random(len(labels)) < 0.5, inside, outside)]
    return partners


def image_pairs(split: Split, size: tuple[int, int] | None) -> Examples:
    """Two grey images as the channels of one, with 1 if they are of one class. They are the same for every run.

    An LMDB of two channels holds such pairs already. Without a size, all images take that of the first.
    """
    holds_pairs = isinstance(split.source, Records) and np.asarray(split.picture(0)).shape[2] == 2
    channels = 2 if holds_pairs else 1
    height, width, _ = open_image(split.picture(0), channels).shape
    width, height = size or (width, height)
    _check_room("the data set", 2 * split.size * height * width)
    images = np.empty((split.size, channels, height, width), np.uint8)
    for out, picture in zip(images, split.pictures(), strict=True):
        image = eight_bit(open_image(picture, channels))
        out[...] = resize_as_opencv(image, (width, height), (0, 0, width, height)).transpose(2, 0, 1)
    if holds_pairs:
        return Examples(images, (split.labels[:, None] != 0).astype(np.float32))
    partners = _partners(split.labels, np.random.default_rng(0))
    similar = split.labels == split.labels[partners]
    return Examples(np.concatenate([images, images[partners]], axis=1), similar[:, None].astype(np.float32))
