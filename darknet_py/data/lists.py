"""Darknet's .data files, which name the lists of images and the file of classes."""

import os
from pathlib import Path

from darknet_py.cfg import Section, read_sections
from darknet_py.data.dataset import MAX_CLASSES
from darknet_py.data.image_lists import moved_prefix
from darknet_py.data.names import read_names
from darknet_py.data.tree import role_of
from darknet_py.files import find_file

KEYS = "classes", "train", "valid", "names", "labels", "backup", "top", "eval", "results", "saveweights"


def read_data_file(path: Path) -> Section:
    options, *sections = read_sections(path)
    if sections:
        raise sections[0].error("", "has no place in a .data file")
    options.asked.update(KEYS)
    options.asked.update(filter(role_of, options.options))  # CVAT has a key for each subset, such as Validation
    options.report_unused()
    return options


def find_named_file(options: Section, key: str) -> Path | None:
    path = options.file(key)
    if path is None or os.path.isfile(path):
        return path
    name = options.raw(key).strip('"').replace("\\", "/")
    folder = options.path.parent
    prefix = moved_prefix(name, folder, os.path.isfile)
    found = find_file(name.removeprefix(prefix), [str(folder)], os.path.isfile) if prefix else None
    return Path(found) if found else None


def named_file(options: Section, key: str) -> Path | None:
    """None if the key is not given."""
    path = find_named_file(options, key)
    if options.raw(key) and not path:
        raise options.error(key, "is not a file, from the working folder or from this file's")
    return path


def stated_classes(options: Section) -> int:
    """0 if the file does not say."""
    return options.integer("classes", 0, 1, MAX_CLASSES)


def data_names(options: Section, *keys: str) -> list[str]:
    """The names in the first of these files that is given. There must be as many as `classes` says."""
    for key in keys:
        path = named_file(options, key)
        if not path:
            continue
        classes = stated_classes(options)
        names = read_names(path, classes)
        # Darknet's imagenet1k.data has 1,000 labels, and takes their names from the top of a longer list.
        if key == "names" and options.raw("labels"):
            classes = classes or len(data_names(options, "labels"))
            names = names[:classes]
        if classes and classes != len(names):
            raise options.error("classes", f"disagrees with the {len(names)} names in {path}")
        return names
    return []
