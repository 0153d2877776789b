"""Lists of images: a path on each line, and for a classifier perhaps a label after it."""

import csv
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from darknet_py.data import video
from darknet_py.data.images import SUFFIXES, suffix_of
from darknet_py.files import find_file, read_lines, search_folders

MAX_LINE = 4096  # characters. No path is longer, and LABELLED would be slow on a line that is
MAX_TITLE_LINES = 10  # a table's header is looked for in so many
LABELLED = re.compile(r'(?P<path>.+\.\w+"?)\s*[\s,;]\s*"?(?P<label>[^/\\]+?)"?')
# The headings of a table's columns.
PATH_COLUMN = re.compile(r"(image|img|file|path|name|id)[\w ]*", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"(label|class|category)[\w ]*", re.IGNORECASE)


class Entry(NamedTuple):
    """A line of a list."""

    number: int
    file: str
    label: str  # empty if the line has only a path


def has_image_suffix(name: str) -> bool:
    return suffix_of(name).rstrip('"') in SUFFIXES


def split_entry(line: str) -> tuple[str, str]:
    """The path and the label."""
    if has_image_suffix(line) or suffix_of(line.rstrip('"')) in video.SUFFIXES or len(line) > MAX_LINE:
        return line, ""
    match = LABELLED.fullmatch(line)
    return (match["path"], match["label"]) if match else (line, "")


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:MAX_LINE]], delimiter=delimiter))]


def _table_splitter(header: str) -> Callable[[str], tuple[str, str]] | None:
    """What gives a row's path and label, if the line is a header that has both columns."""
    delimiter = max(",;\t", key=header.count)
    headings = _cells(header, delimiter)
    paths = [i for i, heading in enumerate(headings) if PATH_COLUMN.fullmatch(heading)]
    labels = [i for i, heading in enumerate(headings) if LABEL_COLUMN.fullmatch(heading)]
    if not paths or not labels:
        return None
    path_column = min(paths, key=lambda i: headings[i].lower().endswith("id"))  # an id serves only if it is alone

    def split_row(line: str) -> tuple[str, str]:
        cells = dict(enumerate(_cells(line, delimiter)))
        return cells.get(path_column, ""), cells.get(labels[0], "")

    return split_row


def _find_header(lines: list[tuple[int, str]]) -> tuple[int, Callable[[str], tuple[str, str]]]:
    """The index of the first row of data, and what splits a row. A title or Excel's `sep=;` may precede a header."""
    for index, (_, line) in enumerate(lines[:MAX_TITLE_LINES]):
        split_row = _table_splitter(line)
        if split_row:
            return index + 1, split_row
        if has_image_suffix(split_entry(line)[0]):
            break
    return 0, split_entry


def _rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """The number, path and label of each line."""
    lines = read_lines(path)
    first, split_row = _find_header(lines)
    for number, line in lines[first:]:
        name, label = split_row(line)
        if name or label:
            yield number, name, label


def is_image_list(path: Path) -> bool:
    return any(has_image_suffix(name) for _, name, _ in itertools.islice(_rows(path), 1))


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
    folders = [str(root)] if root else []
    folders += search_folders(path)
    folders.append(str(path.with_suffix("")))  # as in Caffe, the paths of train.txt may start inside train/
    prefix = None  # the first line settles it for all
    entries = []
    for number, name, label in _rows(path):
        if prefix is None:
            prefix = "" if find_file(name, folders, os.path.isfile) else moved_prefix(name, path.parent, os.path.isfile)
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
