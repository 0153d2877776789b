"""What every kind of data set is read into."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.images import Picture

MAX_CLASSES = 1 << 20
CLASS = 4  # the column of a box's class, after its x, y, w and h
CROWD = 5  # the column of an ignored box that is 1 for COCO's crowd, and 0 for VOC's difficult object
NO_IGNORED: Host = np.zeros((0, 6), np.float32)


class Pictures(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Split(NamedTuple):
    """Image i is source[rows[i]], and is decoded only when it is needed."""

    source: Pictures
    rows: Host
    labels: Host  # for each image a class, or as an object its (n, 5) array of boxes
    ignored: Host | None = None  # for each image an (n, 6) array of boxes that are neither learnt nor scored

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def has_boxes(self) -> bool:
        return bool(self.labels.dtype == object)

    def picture(self, i: int) -> Picture:
        picture: Picture = self.source[self.rows[i]]
        return picture

    def pictures(self) -> Iterator[Picture]:
        return map(self.picture, range(self.size))

    def files(self) -> list[str] | None:
        """The images' paths, or None if they are records of one file."""
        return [self.source[row] for row in self.rows.tolist()] if isinstance(self.source, list) else None

    def ignored_boxes(self, i: int) -> Host:
        return NO_IGNORED if self.ignored is None else self.ignored[i]

    def class_numbers(self) -> Host:
        """The class of each image, or of each box."""
        if self.has_boxes:
            return np.concatenate(list(self.labels))[:, CLASS].astype(int)
        return self.labels

    def subset(self, keep: Host) -> "Split":
        ignored = None if self.ignored is None else self.ignored[keep]
        return Split(self.source, self.rows[keep], self.labels[keep], ignored)


def whole_split(source: Pictures, labels: Host) -> Split:
    return Split(source, np.arange(len(source)), labels)


def _objects(arrays: list[Host]) -> Host:
    return np.fromiter(arrays, object, len(arrays))


def box_split(source: Pictures, boxes: list[Host], ignored: list[Host] | None = None) -> Split:
    split = whole_split(source, _objects(boxes))
    if ignored and any(map(len, ignored)):
        return split._replace(ignored=_objects(ignored))
    return split


@dataclass
class Dataset:
    path: Path
    train: Split | None
    valid: Split | None
    classes: int
    names: list[str] = field(default_factory=list)  # empty if the classes are only numbers
    sorted_names: bool = False  # the numbers mean nothing: they come from sorting the names
    inputs: set[Path] = field(default_factory=set)  # its files of names, which a run might take for its own
    class_source: Path | None = None  # what states the classes. Without it, they run up to the highest label
    split_source: str = ""  # for the user: what told the splits apart
    test: list[str] = field(default_factory=list)  # files that are neither trained nor validated on
    is_sample: bool = False
    chosen: tuple[Split, Split | None] | None = field(
        default=None, init=False
    )  # by `training_splits`, which tells once


def renumber_boxes(boxes: Host, numbers: Host) -> Host:
    """A copy in which class i is numbers[i]. The boxes of a class whose number is -1 are left out."""
    if not len(boxes):
        return boxes
    boxes = boxes.copy()
    boxes[:, CLASS] = numbers[boxes[:, CLASS].astype(int)]
    return boxes[boxes[:, CLASS] >= 0]


def _renumber_split(split: Split | None, numbers: Host) -> Split | None:
    if split is None or np.array_equal(numbers, np.arange(len(numbers))):
        return split
    if not split.has_boxes:
        return split._replace(labels=numbers[split.labels])
    labels = _objects([renumber_boxes(boxes, numbers) for boxes in split.labels])
    ignored = None if split.ignored is None else _objects([renumber_boxes(boxes, numbers) for boxes in split.ignored])
    return split._replace(labels=labels, ignored=ignored)


def renumber(data: Dataset, numbers: list[int], names: list[str]) -> Dataset:
    """The data set with these classes, of which number numbers[i] is its class i."""
    table = np.array(numbers, np.int32)
    train = _renumber_split(data.train, table)
    valid = _renumber_split(data.valid, table)
    return replace(data, train=train, valid=valid, classes=len(names), names=names)


def sort_classes(data: Dataset) -> Dataset:
    """For a data set whose labels are names, and that gives them no order."""
    names = sorted(data.names)
    numbers = {name: i for i, name in enumerate(names)}
    return replace(renumber(data, [numbers[name] for name in data.names], names), sorted_names=True)
