"""A layout's images without their labels, and what the readers of labels share."""

from pathlib import Path
from typing import TypeGuard

import numpy as np

from darknet_py.data.coco import read_coco_file
from darknet_py.data.dataset import Dataset, Split, whole_split
from darknet_py.data.image_lists import read_image_list
from darknet_py.data.images import complain
from darknet_py.data.labels import Findings
from darknet_py.data.layout.parts import Layout, Part
from darknet_py.data.lists import named_file
from darknet_py.data.names import ClassNumbers
from darknet_py.data.tree import Folder
from darknet_py.errors import DarknetError


def is_json(part: Part) -> TypeGuard[Path]:
    return isinstance(part, Path) and part.suffix.lower() == ".json"


def part_images(part: Part, problems: list[str]) -> list[str]:
    if isinstance(part, Folder):
        return part.all_images()
    if is_json(part):
        return read_coco_file(part, ClassNumbers(), Findings(problems)).files
    return [entry.file for entry in read_image_list(part, problems)]


def training_parts(layout: Layout) -> list[Part]:
    if layout.missing_training:
        named_file(layout.missing_training, "train")
    return layout.parts["train"]


def _test_files(layout: Layout) -> list[str]:
    """To keep out of training. Those that are not there need no keeping out."""
    return [image for part in layout.parts["test"] for image in part_images(part, [])]


def new_dataset(layout: Layout, train: Split | None, valid: Split | None, training: bool) -> Dataset:
    """With no classes yet."""
    if not train and not valid:
        places = [str(part.path if isinstance(part, Folder) else part) for part in layout.parts["train"]]
        raise DarknetError(f"there are no images in {', '.join(places) or layout.path}")
    test = _test_files(layout) if training else []
    return Dataset(layout.path, train, valid, 0, inputs=set(layout.inputs), split_source=layout.source, test=test)


def _split(parts: list[Part]) -> Split | None:
    problems: list[str] = []
    files = [image for part in parts for image in part_images(part, problems)]
    complain(problems)
    return whole_split(files, np.zeros(len(files), np.int32)) if files else None


def read_image_data(layout: Layout, training: bool) -> Dataset:
    valid = _split(layout.parts["valid"]) or _split(layout.parts["test"])
    train = _split(training_parts(layout)) if training or not valid else None
    return new_dataset(layout, train, valid, training)
