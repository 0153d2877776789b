"""The picture of a run's first batch: the images as augmentation made them, with their labels."""

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.data.dataset import CLASS
from darknet_py.inference.drawing import class_colour
from darknet_py.inference.metrics.classes import name_of
from darknet_py.inference.sheets import Mark, Tile, marked, resized, sheet
from darknet_py.network import Network, Purpose, purpose
from darknet_py.training.folder import RunFolder
from darknet_py.training.tasks.task import Sample

IMAGES = 16
SIDES: dict[Purpose, int] = {"detector": 416, "classifier": 200, "autoencoder": 200}  # pixels
LEAST_SHARE = 0.1  # of a class in a mixed image, for it to be named


def _image(x: Host) -> Image.Image:
    """From (c, h, w), as bytes or from 0 to 1. Alpha is left out."""
    pixels = x if x.dtype == np.uint8 else np.rint(255 * x.clip(0, 1)).astype(np.uint8)
    return Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(x) >= 3 else pixels[0]).convert("RGB")


def _box_marks(truth: Host, names: list[str]) -> list[Mark]:
    """A class is named on one of its boxes, and known on the others by its colour."""
    marks = []
    named = set()
    for box in truth[truth[:, 2] > 0]:  # the other rows are padding
        number = int(box[CLASS])
        marks.append(Mark(box[:4], class_colour(number), "" if number in named else name_of(names, number)))
        named.add(number)
    return marks


def _class_caption(truth: Host, names: list[str]) -> list[str]:
    """Mixup and cutmix give an image two classes."""
    first, *others = np.argsort(-truth, kind="stable")[:2].tolist()
    shown = [first, *(number for number in others if truth[number] > LEAST_SHARE)]
    if len(shown) == 1:
        return [name_of(names, first)]
    return [f"{truth[number]:.0%} {name_of(names, number)}" for number in shown]


def _tile(net: Network, x: Host, truth: Host) -> Tile:
    image = resized(_image(x), SIDES[purpose(net)])
    if purpose(net) == "detector":
        return Tile(marked(image, _box_marks(truth, net.names)), [])
    return Tile(image, _class_caption(truth, net.names) if purpose(net) == "classifier" else [])


def picturing(passes: Iterator[Sample], count: int, net: Network, run: RunFolder) -> Iterator[Sample]:
    """The same passes. A new run draws the first images of the first `count`, which are one update's."""
    first: list[Sample] = []
    if purpose(net) in SIDES and not run.batch_picture.exists():
        while len(first) < count and sum(len(sample.x) for sample in first) < IMAGES:
            first.append(next(passes))
        rows = (row for sample in first for row in zip(sample.x, sample.truth, strict=True))
        tiles = [_tile(net, x, truth) for x, truth in itertools.islice(rows, IMAGES)]
        with run.own.writing(run.batch_picture) as file:
            sheet(tiles).save(file, "JPEG", quality=90)
    return itertools.chain(first, passes)
