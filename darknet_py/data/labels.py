"""Detection data sets: each image has a text file with a line `class x y w h` for each box."""

import functools
import os
import re
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import NO_BOXES
from darknet_py.data.dataset import MAX_CLASSES, Dataset, box_split
from darknet_py.data.folders import split_folder
from darknet_py.data.images import complain, listed
from darknet_py.data.lists import data_names, name_files, read_data_file, split_lists
from darknet_py.data.names import read_names
from darknet_py.errors import DarknetError, log
from darknet_py.files import find_file, read_lines, read_text

IMAGE_FOLDERS = ("images", "jpegimages", "raw")
NAME_FILES = ("*.names", "classes.txt", "*.labels", "*.yaml")
SLACK = 0.01  # labelling tools round, so a number may be this far outside 0..1


@functools.lru_cache(4096)
def _label_folders(folder: str) -> list[str]:
    parts = Path(folder).parts
    places = [i for i in range(len(parts) - 1, 0, -1) if parts[i].lower() in IMAGE_FOLDERS]
    return [folder, *(os.path.join(*parts[:i], "labels", *parts[i + 1 :]) for i in places)]


def label_file(image: str) -> str | None:
    """Beside the image, or at the same place under a `labels` folder."""
    folder, name = os.path.split(os.path.abspath(image))
    return find_file(f"./{os.path.splitext(name)[0]}.txt", _label_folders(folder), os.path.isfile)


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


def _read_rows(file: str, classes: int, problems: list[str], doubts: list[str]) -> list[list[float]]:
    """Cut to the image. Boxes without an area are left out."""
    rows, path = [], Path(file)
    try:
        lines = read_lines(path, 64 << 20)
    except DarknetError as error:
        problems.append(str(error))
        return []
    for number, line in lines:
        try:
            x, y, w, h, kind = _parse(line, classes)
        except ValueError as error:
            problems.append(f"{path}:{number}: {error}")
            continue
        left, top, right, bottom = max(x - w / 2, 0), max(y - h / 2, 0), min(x + w / 2, 1), min(y + h / 2, 1)
        if min(right - left, bottom - top) <= 1e-6:
            doubts.append(f"{path}:{number}: the box has no area inside the image, and is left out")
            continue
        if max(w - right + left, h - bottom + top) > SLACK:
            doubts.append(f"{path}:{number}: the box reaches outside the image, and is cut. x and y are its centre")
        rows.append([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, kind])
    return rows


def _dataset(
    path: Path, train: list[str], valid: list[str], names: list[str], classes: int, problems: list[str]
) -> Dataset:
    """With no number of classes, the labels tell it."""
    boxes, doubts, bare = list[Host](), list[str](), list[str]()
    for image in train + valid:
        label = label_file(image)
        rows = _read_rows(label, classes or MAX_CLASSES, problems, doubts) if label else []
        boxes.append(np.array(rows, np.float32) if rows else NO_BOXES)
        bare += [image] * (not label)
    complain(problems)
    if len(bare) == len(boxes):
        raise DarknetError(f"{path} has no label files: none beside {bare[0]}, nor in a labels folder")
    if bare:
        log.warning("%d images, such as %s, have no label file, and count as having no objects", len(bare), bare[0])
    if doubts:
        log.warning("%s", listed(doubts, 20))
    classes = classes or 1 + int(np.concatenate(boxes)[:, 4].max(initial=0))
    first_split = box_split(train, boxes[: len(train)]) if train else None
    return Dataset(path, first_split, box_split(valid, boxes[len(train) :]) if valid else None, classes, names)


def read_box_lists(path: Path, training: bool) -> Dataset:
    options, problems = read_data_file(path), list[str]()
    names = data_names(options, "names", "labels")
    classes = options.integer("classes", len(names), 1, MAX_CLASSES)
    data = _dataset(path, *split_lists(options, training, problems), names, classes, problems)
    data.inputs = name_files(options)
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
    data = _dataset(folder, *split_folder(folder), names, len(names), [])
    data.inputs = {found.resolve()} if found else set()
    return data
