"""Lists of images: a path on each line, and for a classifier perhaps a label after it."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from darknet_py.data.images import SUFFIXES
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


def is_image_list(path: Path) -> bool:
    lines = read_lines(path)[:2]  # the first may be a header
    return any(has_image_suffix(split_entry(line)[0]) for _, line in lines)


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
