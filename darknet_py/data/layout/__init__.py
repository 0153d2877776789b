"""The one place that works out where a data set's splits are.

What its files state comes first: a data.yaml or a .data file, COCO's JSON files, VOC's ImageSets, or lists such as
train.txt. Failing those, its structure tells, and the names of its folders.
"""

import os
import re
from pathlib import Path

from darknet_py.data.coco import find_coco_files
from darknet_py.data.image_lists import has_image_suffix, is_image_list
from darknet_py.data.images import is_visible, subfolders
from darknet_py.data.label_files import LabelFinder
from darknet_py.data.layout import data_yaml
from darknet_py.data.layout.data_file import data_file_layout
from darknet_py.data.layout.image_sets import read_image_sets
from darknet_py.data.layout.parts import Kind, Layout, Part, Parts, no_parts
from darknet_py.data.layout.structure import class_splits, image_splits
from darknet_py.data.lists import read_data_file
from darknet_py.data.tree import Folder, role_of, scan
from darknet_py.errors import DarknetError, log
from darknet_py.files import read_text, reporting

DATA_KEY = re.compile(r"^[ \t]*(train|valid|names|labels|classes)[ \t]*=", re.IGNORECASE | re.MULTILINE)
MAX_WRAPPERS = 3  # folders that hold nothing but the data set's folder


def _files(folder: Path, *suffixes: str) -> list[Path]:
    with reporting(folder):
        found = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and is_visible(path.name)]
    return sorted(path for path in found if path.is_file())


def _has_parts(layout: Layout) -> bool:
    return any(layout.parts.values())


def _description(folder: Path, kind: Kind) -> Layout | None:
    """From the folder's data.yaml or .data file. One that states only the classes has no parts."""
    layouts = []
    for path in _files(folder, *data_yaml.SUFFIXES):
        values = data_yaml.read_yaml(path)
        if data_yaml.describes_data(values):
            layouts.append(data_yaml.yaml_layout(path, values))
        elif path.stem.lower() == "data":
            raise DarknetError(f"{path} has neither `train` nor `names`")
    layouts += [data_file_layout(read_data_file(path), kind) for path in _files(folder, ".data") if _is_data_file(path)]
    layouts = [layout for layout in layouts if _has_parts(layout)] or layouts
    if len(layouts) > 1:
        files = " and ".join(layout.path.name for layout in layouts)
        raise DarknetError(f"{folder} is ambiguous: {files} each describe a data set. Give one of them as --data")
    return layouts[0] if layouts else None


def _is_data_file(path: Path) -> bool:
    """Darknet takes one under any name."""
    with reporting(path):
        is_small = path.stat().st_size <= data_yaml.MAX_BYTES
    return is_small and bool(DATA_KEY.search(read_text(path)))


def _by_role(files: list[Path], root: Path) -> Parts:
    """By the name of each file, or else of a folder that it is in."""
    parts = no_parts()
    unnamed: list[Part] = []
    for path in files:
        roles = [role_of(name) for name in (path.stem, *reversed(path.relative_to(root).parent.parts))]
        role = next(filter(None, roles), None)
        if role:
            parts[role].append(path)
        else:
            unnamed.append(path)
    if not parts["train"]:
        parts["train"] = unnamed
    elif unnamed:
        log.info("These are in no split, and are left out: %s.", ", ".join(map(str, unnamed)))
    return parts


def _has_label_files(part: Part) -> bool:
    return isinstance(part, Folder) and any(map(LabelFinder().find, part.all_images()))


def _listed_splits(folder: Path, kind: Kind) -> tuple[Parts, str]:
    """The splits that files in the folder list, and what to call those files."""
    if kind != "classes":
        parts = read_image_sets(folder)
        if any(parts.values()):
            return parts, "ImageSets/Main"
        files = find_coco_files(folder)
        if files:
            return _by_role(files, folder), "COCO's JSON files"
    lists = [path for path in _files(folder, ".txt", ".list") if role_of(path.stem) and is_image_list(path)]
    return _by_role(lists, folder), ", ".join(path.name for path in lists)


def _structure(folder: Path, kind: Kind) -> Parts:
    tree = scan(folder)
    if not tree.images and not tree.children:
        raise DarknetError(f"there are no images in {folder}")
    if kind == "images":
        return image_splits(tree, lambda _: True)
    if kind == "boxes":
        return image_splits(tree, _has_label_files)
    if not tree.children:
        raise DarknetError(f"{folder} has no class folders. Put its images in a folder for each class")
    return class_splits(tree)


def _wrapped(folder: Path) -> list[Path]:
    """The folder, and those that are alone inside it."""
    folders = [folder]
    while len(folders) <= MAX_WRAPPERS:
        inner = subfolders(folders[-1])
        if len(inner) != 1 or role_of(inner[0].name):
            break
        folders.append(inner[0])
    return folders


def _find_parts(layout: Layout, root: Path, kind: Kind) -> Layout:
    """For a layout that no data.yaml or .data file has given its splits."""
    for folder in _wrapped(root):
        parts, source = _listed_splits(folder, kind)
        if any(parts.values()):
            break
    if not parts["train"]:
        # Only what is held out may be listed, as when a val.txt picks from a folder of images.
        found = _structure(root, kind)
        is_listed = any(parts.values())
        if not is_listed or kind != "boxes" or any(map(_has_label_files, found["train"])):
            parts["train"] = found["train"]
        parts["valid"] = parts["valid"] or found["valid"]
        parts["test"] = parts["test"] or found["test"]
        source = source if is_listed else "its folders"
    layout.parts = parts
    layout.source = source
    return layout


def _folder_layout(root: Path, kind: Kind) -> Layout:
    descriptions = (_description(folder, kind) for folder in _wrapped(root))
    layout = next(filter(None, descriptions), None) or Layout(root, "")
    layout.path = root
    return layout if _has_parts(layout) else _find_parts(layout, root, kind)


def find_layout(path: Path, kind: Kind) -> Layout:
    if os.path.isdir(path):
        return _folder_layout(path, kind)
    suffix = path.suffix.lower()
    if suffix in data_yaml.SUFFIXES:
        layout = data_yaml.yaml_layout(path, data_yaml.read_yaml(path))
        return layout if _has_parts(layout) else _find_parts(layout, path.parent, kind)
    if suffix == ".xml" or has_image_suffix(path.name):
        raise DarknetError(f"{path} is for one image. Give the folder of the whole data set")
    if suffix in (".zip", ".tar", ".gz", ".tgz", ".rar", ".7z"):
        raise DarknetError(f"{path} is an archive. Unpack it, and give its folder")
    if suffix == ".data" or _is_data_file(path):
        options = read_data_file(path)
        layout = data_file_layout(options, kind)
        if not _has_parts(layout):
            raise options.error("", "needs train= or valid=, a list of images")
        return layout
    layout = Layout(path, "")
    layout.parts["train"].append(path)
    return layout
