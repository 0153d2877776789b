"""Lists of images: a path on each line, and for a classifier perhaps a label after it."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.data.dataset import MAX_CLASSES, Dataset, whole_split
from darknet_py.data.images import SUFFIXES, complain
from darknet_py.errors import DarknetError
from darknet_py.files import find_file, read_lines, search_folders

MAX_LINE = 4096  # characters. No path is longer, and LABELLED would be slow on a line that is
LABELLED = re.compile(r'(?P<path>.+\.\w+"?)\s*[\s,;]\s*"?(?P<label>[^/\\]+?)"?')
HEADER = re.compile(r'"?\w+"?\s*[,;\t]\s*"?(label|class|category)\w*"?', re.IGNORECASE)


class Entry(NamedTuple):
    """A line of a list."""

    number: int
    file: str
    label: str  # empty if the line has only a path


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name.strip('"'))[1].lower() in SUFFIXES


def split_entry(line: str) -> tuple[str, str]:
    """The path and the label."""
    if has_image_suffix(line) or len(line) > MAX_LINE:
        return line, ""
    match = LABELLED.fullmatch(line)
    return (match["path"], match["label"]) if match else (line, "")


def moved_prefix(name: str, folder: Path, suits: Callable[[str], bool]) -> str:
    """The leading folders to take from `name` to find it in `folder`, for a path written on another machine.

    CVAT's paths start with a `data/` that its archive lacks. Any other path must keep a folder, since a bare file name
    says too little.
    """
    parts = name.strip('"').replace("\\", "/").split("/")
    for count in range(1, min(len(parts), 30)):
        prefix, rest = "/".join(parts[:count]) + "/", "/".join(parts[count:])
        if (prefix == "data/" or "/" in rest) and find_file(rest, [str(folder)], suits):
            return prefix
    return ""


def read_image_list(path: Path, problems: list[str], root: Path | None = None) -> list[Entry]:
    """The lines whose images exist. Paths are looked for in `root` first."""
    lines = read_lines(path)
    if lines and HEADER.fullmatch(lines[0][1]):
        del lines[0]
    if not lines:
        return []
    folders = [str(root)] if root else []
    folders += search_folders(path)
    folders.append(str(path.with_suffix("")))  # as in Caffe, the paths of train.txt may start inside train/
    first, _ = split_entry(lines[0][1])
    prefix = "" if find_file(first, folders, os.path.isfile) else moved_prefix(first, path.parent, os.path.isfile)
    entries = []
    for number, line in lines:
        name, label = split_entry(line)
        plain = name.strip('"').replace("\\", "/") if prefix else name
        if prefix and plain.startswith(prefix):
            file = find_file(plain.removeprefix(prefix), [str(path.parent)], os.path.isfile)
        else:
            file = find_file(name, folders, os.path.isfile)
        if file:
            entries.append(Entry(number, file, label))
        else:
            problems.append(f"{path}:{number}: there is no file {name[:300]}")
    return entries


def read_labelled_lists(train: Path, valid: Path | None = None, root: Path | None = None) -> Dataset:
    """Lists of `path label`, whose labels are numbers from 0. Paths are looked for in `root` first."""
    problems: list[str] = []
    splits = []
    for path in [train, valid] if valid else [train]:
        entries = read_image_list(path, problems, root)
        for entry in entries:
            if not (entry.label.isdecimal() and len(entry.label) < 9 and int(entry.label) < MAX_CLASSES):
                problems.append(f"{path}:{entry.number}: expected a path and a class from 0 to {MAX_CLASSES - 1}")
        complain(problems)
        if not entries:
            raise DarknetError(f"{path} lists no images")
        labels = np.array([int(entry.label) for entry in entries], np.int32)
        splits.append(whole_split([entry.file for entry in entries], labels))
    classes = 1 + max(int(split.labels.max()) for split in splits)
    return Dataset(train, splits[0], splits[1] if valid else None, classes)
