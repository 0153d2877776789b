"""Detection data sets: each image has a text file with a line `class x y w h` for each box."""

import os
import re
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import NO_BOXES, TRUTH, corners
from darknet_py.data.dataset import Dataset, box_split
from darknet_py.data.folders import split_folder
from darknet_py.data.images import complain
from darknet_py.data.lists import data_names, read_data_file, split_lists
from darknet_py.data.names import read_names
from darknet_py.errors import DarknetError
from darknet_py.files import read_lines, read_text
from darknet_py.notices import log

IMAGE_FOLDERS = ("images", "jpegimages", "raw")
NAME_FILES = ("*.names", "classes.txt", "*.labels", "*.yaml")
SLACK = 0.01  # labelling tools round, so a number may be this far outside 0..1
MAX_CLASSES = 1 << 20


def label_file(image: str) -> Path | None:
    """Beside the image, or at the same place under a `labels` folder."""
    beside = Path(image).absolute().with_suffix(".txt")
    parts = beside.parts
    folders = [i for i in range(len(parts) - 2, 0, -1) if parts[i].lower() in IMAGE_FOLDERS]
    places = beside, *(Path(*parts[:i], "labels", *parts[i + 1 :]) for i in folders)
    return next((path for path in places if os.path.isfile(path)), None)  # noqa: PTH113


def _parse(line: str, classes: int) -> list[float]:
    try:
        kind, x, y, w, h = map(float, line.split())
    except ValueError:
        hint = ", with a point for the decimals" if "," in line else ""
        raise ValueError(f"expected five numbers, `class x y w h`{hint}, not {line[:60]!r}") from None
    if not (0 <= kind < classes and kind.is_integer()):
        raise ValueError(f"the class must be a whole number from 0 to {classes - 1}, not {kind:g}")
    if not all(-SLACK <= value <= 1 + SLACK for value in (x, y, w, h)):
        hint = ", not pixels" if max(x, y, w, h) >= 2 else ""
        raise ValueError(f"x, y, w and h must be fractions of the image from 0 to 1{hint}")
    return [x, y, w, h, kind]


def read_boxes(path: Path, classes: int, problems: list[str]) -> Host:
    """Cut to the image. Boxes without an area are left out."""
    rows = []
    for number, line in read_lines(path, 64 << 20):
        try:
            rows.append(_parse(line, classes))
        except ValueError as error:
            problems.append(f"{path}:{number}: {error}")
    boxes = np.reshape(rows, (-1, TRUTH))
    low, high = (corner.clip(0, 1) for corner in corners(boxes))
    boxes[:, :2], boxes[:, 2:4] = (low + high) / 2, high - low
    return boxes[(boxes[:, 2:4] > 1e-6).all(1)].astype(np.float32)


def _dataset(path: Path, train: list[str], valid: list[str], names: list[str], classes: int) -> Dataset:
    """With no number of classes, the labels tell it."""
    problems, labels = list[str](), [label_file(image) for image in train + valid]
    if not any(labels):
        raise DarknetError(f"{path} has no label files: none beside {(train + valid)[0]}, nor in a labels folder")
    boxes = [read_boxes(label, classes or MAX_CLASSES, problems) if label else NO_BOXES for label in labels]
    complain(problems)
    if missing := labels.count(None):
        first = (train + valid)[labels.index(None)]
        log.warning("%d images, such as %s, have no label file, and count as having no objects", missing, first)
    classes = classes or 1 + int(np.concatenate(boxes)[:, 4].max(initial=0))
    first_split = box_split(train, boxes[: len(train)]) if train else None
    return Dataset(path, first_split, box_split(valid, boxes[len(train) :]) if valid else None, classes, names)


def read_box_lists(path: Path, training: bool) -> Dataset:
    options = read_data_file(path)
    names = data_names(options, "names", "labels")
    data = _dataset(path, *split_lists(options, training), names, options.integer("classes", len(names), minimum=1))
    data.backup = options.file("backup")
    return data


def _yaml_names(path: Path) -> list[str]:
    import yaml

    try:
        names = yaml.load(read_text(path, 4 << 20), yaml.BaseLoader)["names"]  # which leaves every value a string
        names = [names[str(i)] for i in range(len(names))] if isinstance(names, dict) else names
        return [re.sub(r"\s+", " ", name) for name in names[:] + []]  # noqa: RUF005 (a lone string is no list)
    except (yaml.YAMLError, KeyError, TypeError, RecursionError):
        raise DarknetError(f"{path} needs `names`: a list of the classes, or a map from 0, 1, ... to them") from None


def read_box_folder(folder: Path) -> Dataset:
    files = (path for depth in ("", "*/") for name in NAME_FILES for path in sorted(folder.glob(depth + name)))
    found = next((path for path in files if not path.name.startswith(".")), None)
    names = [] if not found else _yaml_names(found) if found.suffix == ".yaml" else read_names(found)
    return _dataset(folder, *split_folder(folder), names, len(names))
