"""A folder for each class, with or without train/ and val/ above them."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from darknet_py.data.dataset import VALID_FOLDERS, Dataset, Split, whole_split
from darknet_py.data.images import images_in, subfolders
from darknet_py.errors import DarknetError


def _classes(folder: Path | None) -> dict[str, list[str]]:
    found = {path.name: images_in(path) for path in subfolders(folder)} if folder else {}
    return {name: files for name, files in found.items() if files}


def _split(classes: dict[str, list[str]], names: list[str]) -> Split | None:
    labels = np.repeat(np.arange(len(names), dtype=np.int32), [len(classes.get(name, ())) for name in names])
    return whole_split([file for name in names for file in classes.get(name, ())], labels) if classes else None


def read_class_folders(folder: Path) -> Dataset:
    # A split has folders inside it. Without any, `train` is a class like `bus`.
    splits = {path.name.lower(): path for path in subfolders(folder) if subfolders(path)}
    valid_folder = next((splits[name] for name in VALID_FOLDERS if name in splits), None)
    train, valid = _classes(splits.get("train", None if valid_folder else folder)), _classes(valid_folder)
    names = sorted(train or valid)
    if not names:
        raise DarknetError(f"{folder} holds no data set. Expected a folder of images for each class, or IDX files")
    if not valid_folder and set(map(str.lower, names)) <= {"train", *VALID_FOLDERS} and len(names) > 1:
        raise DarknetError(f"{folder / names[0]} has no class folders. Put its images in a folder for each class")
    if strangers := sorted(valid.keys() - names):
        raise DarknetError(f"{valid_folder} has classes that {splits['train']} lacks: {', '.join(strangers)}")
    return Dataset(folder, _split(train, names), _split(valid, names), len(names), names, sorted_names=True)


def split_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The training and the validation images at any depth, as the names of the folders on their way tell."""
    groups, skip = defaultdict[str, list[str]](list), len(folder.parts)
    for file in images_in(folder):
        names = (part.lower().rstrip("0123456789") for part in Path(file).parts[skip:-1])
        groups[next((name for name in names if name in ("train", *VALID_FOLDERS)), "")].append(file)
    if not groups:
        raise DarknetError(f"there are no images in {folder}")
    return groups["train"] or groups[""], next((groups[name] for name in VALID_FOLDERS if name in groups), [])
