"""Darknet's .data files: lists of images, whose paths tell their classes."""

import functools
import os
import re
from pathlib import Path

import numpy as np

from darknet_py.cfg import Section, read_sections
from darknet_py.data.dataset import VALID_FOLDERS, Dataset, Split, whole_split
from darknet_py.data.images import complain, read_list
from darknet_py.data.names import read_names
from darknet_py.files import folded

Words = tuple[str, ...]
KEYS = "classes", "train", "valid", "names", "labels", "backup", "top", "eval", "results", "saveweights"


def read_data_file(path: Path) -> Section:
    options, *sections = read_sections(path)
    if sections:
        raise sections[0].error("", "has no place in a .data file")
    options.asked.update(KEYS)
    options.report_unused()
    return options


def named_file(options: Section, key: str) -> Path | None:
    if (path := options.file(key)) and not path.is_file():
        raise options.error(key, "is not a file, from the working folder or from this file's")
    return path


def name_files(options: Section) -> set[Path]:
    return {path.resolve() for key in ("names", "labels") if (path := options.file(key))}


def data_names(options: Section, *keys: str) -> list[str]:
    """The names in the first of these files that is given. There must be as many as `classes` says."""
    for key in keys:
        if path := named_file(options, key):
            names = read_names(path)
            count = options.integer("classes", len(names), minimum=1)
            if count > len(names) or (key == "labels" and count < len(names)):
                raise options.error("classes", f"disagrees with the {len(names)} names in {path}")
            return names[:count]
    return []


def split_lists(options: Section, training: bool, problems: list[str]) -> tuple[list[str], list[str]]:
    """The training and the validation images. Scoring needs the first only if there are none of the second."""
    paths = named_file(options, "train") if training or not options.raw("valid") else None, named_file(options, "valid")
    if not any(paths):
        raise options.error("", "needs train= or valid=, a list of images")
    train, valid = ([file for _, file in read_list(path, problems)] if path else [] for path in paths)
    return train, valid


@functools.lru_cache(1 << 16)
def _words(text: str) -> Words:
    return tuple(re.findall(r"\d+|[^\W\d_]+", folded(text))) or (text,)


def _matches(file: str, classes: dict[Words, int], longest: int) -> set[int]:
    """The image's own folder, else whole words of its name, else a folder further up. Never part of a word."""
    *folders, name = file.replace(os.sep, "/").split("/")
    if folders and _words(folders[-1]) in classes and folders[-1].lower() not in ("train", *VALID_FOLDERS):
        return {classes[_words(folders[-1])]}
    words = _words(os.path.splitext(name)[0])
    spans = [
        (i, j)
        for i in range(len(words))
        for j in range(i + 1, min(i + longest, len(words)) + 1)
        if words[i:j] in classes
    ]
    widest = {classes[words[i:j]] for i, j in spans if not any(a <= i and j <= b and b - a > j - i for a, b in spans)}
    return widest or next(({classes[_words(name)]} for name in folders[::-1] if _words(name) in classes), set())


def _split(path: Path | None, labels: list[str], problems: list[str]) -> Split | None:
    if not path:
        return None
    classes = {_words(label): i for i, label in enumerate(labels)}
    files, longest, found = read_list(path, problems), max(map(len, classes)), list[int]()
    for number, file in files:
        matches = _matches(file, classes, longest)
        if len(matches) != 1:
            which = " and ".join(labels[i] for i in sorted(matches)) or "no class"
            problems.append(f"{path}:{number}: {file} names {which}. Its folder, or a word of its name, must name one")
        found += matches
    return whole_split([file for _, file in files], np.array(found, np.int32))


def read_classifier_lists(path: Path, training: bool) -> Dataset:
    options = read_data_file(path)
    if not (labels := data_names(options, "labels", "names")):
        raise options.error("", "needs labels=, a file of class names")
    if len(set(map(_words, labels))) < len(labels):
        raise options.error(
            "labels", "has names that differ only in case or punctuation, so paths cannot tell them apart"
        )
    problems: list[str] = []
    train = _split(named_file(options, "train"), labels, problems) if training or not options.raw("valid") else None
    valid = _split(named_file(options, "valid"), labels, problems)
    complain(problems)
    if not train and not valid:
        raise options.error("", "needs train= or valid=, a list of images")
    names = data_names(options, "names", "labels")
    return Dataset(path, train, valid, len(labels), names, inputs=name_files(options))
