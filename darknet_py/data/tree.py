"""A folder's images as a tree, and what the names of folders and files say about splits."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from darknet_py.data.images import images_in

Role = Literal["train", "valid", "test"]
ROLE_WORDS: dict[Role, str] = {
    "train": "train|training|trainval",
    "valid": "val|valid|validation|validate|validating|eval|evaluation",
    "test": "test|tests|testing|holdout",
}
ROLE_PATTERNS = {role: re.compile(f"({words})(set|data|dataset|images|imgs)?") for role, words in ROLE_WORDS.items()}

RUN_PICTURES = ".png", "_batch.jpg"  # after the name of a run, whose checkpoint is beside them
REPORT = "report.json"  # of `valid --out`, which writes these pictures beside it
REPORT_PICTURES = re.compile(r"(confusion|pr_curves|f1)\.png|worst(_\d\d)?\.jpg")


def _words(name: str) -> list[str]:
    """`seg_train`, `TrainingSet` and `train2017` each have the word of their split."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_of(name: str) -> Role | None:
    """The split that a word of the name stands for."""
    roles = {role for word in _words(name) for role, pattern in ROLE_PATTERNS.items() if pattern.fullmatch(word)}
    if roles == {"train", "test"}:  # `train_test_split` holds both
        return None
    return next((role for role in ROLE_WORDS if role in roles), None)


def is_split_name(name: str) -> bool:
    """Whether the name says nothing but its split. `test` and `val2017` do, and `test_tube` does not."""
    return any(pattern.fullmatch("".join(_words(name))) for pattern in ROLE_PATTERNS.values())


@dataclass(eq=False)
class Folder:
    """Only subfolders with images somewhere inside are children. Paths of images are plain strings, since there may
    be millions."""

    path: Path
    images: list[str] = field(default_factory=list)  # directly inside
    children: dict[str, "Folder"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.name

    def walk(self) -> list["Folder"]:
        """This folder and all beneath it, each before its children."""
        found = []
        waiting = [self]
        while waiting:
            found.append(waiting.pop())
            waiting += reversed(found[-1].children.values())
        return found

    def all_images(self) -> list[str]:
        return [image for folder in self.walk() for image in folder.images]


def _drop_outputs(folder: Folder) -> None:
    """Take out the pictures of runs and reports, which `--data .` would otherwise take for data."""
    names = os.listdir(folder.path)
    if REPORT in names:
        folder.images = [image for image in folder.images if not REPORT_PICTURES.fullmatch(os.path.basename(image))]
    runs = [name.removesuffix("_last.weights") for name in names if name.endswith("_last.weights")]
    if runs:
        pictures = {run + ending for run in runs for ending in RUN_PICTURES}
        folder.images = [image for image in folder.images if os.path.basename(image) not in pictures]


def scan(path: Path) -> Folder:
    root = Folder(path)
    folders: dict[str, Folder] = {}
    for image in images_in(path):
        parent = image.rpartition(os.sep)[0]
        if parent not in folders:
            folder = root
            for name in Path(parent or os.sep).relative_to(path).parts:
                folder = folder.children.setdefault(name, Folder(folder.path / name))
            folders[parent] = folder
        folders[parent].images.append(image)
    for folder in reversed(root.walk()):
        _drop_outputs(folder)
        folder.children = {name: child for name, child in folder.children.items() if child.images or child.children}
    return root
