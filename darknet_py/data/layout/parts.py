"""A data set's layout: where each split's images are, and what its files say about its classes."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from darknet_py.cfg import Section
from darknet_py.data.tree import Folder, Role

Kind = Literal["classes", "boxes", "images"]  # the labels that a network needs. An autoencoder needs none
Part = Folder | Path  # a folder of images; or a file that lists images, in text or in COCO's JSON
Parts = defaultdict[Role, list[Part]]


def no_parts() -> Parts:
    return defaultdict(list)


@dataclass
class Layout:
    path: Path  # as the user gave it
    source: str  # for the user: what told the splits apart
    parts: Parts = field(default_factory=no_parts)
    classes: int = 0  # 0 if no file states their number
    names: list[str] = field(default_factory=list)
    class_source: Path | None = None  # the file that states those
    path_labels: list[str] = field(default_factory=list)  # the classes as paths spell them, from a .data file
    is_data_file: bool = False
    missing_training: Section | None = None  # a .data file whose train= is not there
    list_root: Path | None = None  # where the paths in its lists are looked for first
    keypoints: bool = False  # label rows have them after the box
    inputs: set[Path] = field(default_factory=set)  # its files of names
