"""What every kind of data set is read into."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.images import Picture

MAX_CLASSES = 1 << 20
VALID_FOLDERS = ("val", "valid", "validation", "test")  # the first one present is used


class Pictures(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Split(NamedTuple):
    """Image i is source[rows[i]], and is decoded only when it is needed."""

    source: Pictures
    rows: Host
    labels: Host  # for each image a class, or as an object its array of boxes

    @property
    def size(self) -> int:
        return len(self.rows)

    def picture(self, i: int) -> Picture:
        picture: Picture = self.source[self.rows[i]]
        return picture

    def pictures(self) -> Iterator[Picture]:
        return map(self.picture, range(self.size))

    def subset(self, keep: Host) -> "Split":
        return Split(self.source, self.rows[keep], self.labels[keep])


def whole_split(source: Pictures, labels: Host) -> Split:
    return Split(source, np.arange(len(source)), labels)


def box_split(source: Pictures, boxes: list[Host]) -> Split:
    return whole_split(source, np.fromiter(boxes, object, len(boxes)))


@dataclass
class Dataset:
    path: Path
    train: Split | None
    valid: Split | None
    classes: int
    names: list[str] = field(default_factory=list)  # empty if the classes are only numbers
    sorted_names: bool = False  # the numbers mean nothing: they come from sorting the names
    inputs: set[Path] = field(default_factory=set)  # its file of names, if a run might take that for its own
