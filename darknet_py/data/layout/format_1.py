"""A folder's splits as the runs of state format 1 saw them. Such a run resumes with the images that it had."""

from collections import defaultdict
from pathlib import Path

from darknet_py.data.layout.parts import Kind, Layout, Part
from darknet_py.data.tree import Folder, scan

VALID_NAMES = "val", "valid", "validation", "test"  # the first one that is there was used


def _class_folders(root: Folder) -> dict[str, Folder]:
    """By the name of their split, which is empty for none."""
    splits = {name.lower(): folder for name, folder in root.children.items() if folder.children}
    return splits | {"": root}


def _image_folders(root: Folder) -> dict[str, Folder]:
    """The outermost folder that is called like a split, but for a year after it, gave an image's."""
    groups = defaultdict[str, list[str]](list)
    for folder in root.walk():
        names = [name.lower().rstrip("0123456789") for name in folder.path.relative_to(root.path).parts]
        split = next((name for name in names if name in ("train", *VALID_NAMES)), "")
        groups[split] += folder.images
    return {split: Folder(root.path, images) for split, images in groups.items() if images}


def _first(folders: dict[str, Folder], *names: str) -> list[Part]:
    return next(([folders[name]] for name in names if name in folders), [])


def format_1_layout(path: Path, kind: Kind) -> Layout:
    root = scan(path)
    folders = _class_folders(root) if kind == "classes" else _image_folders(root)
    layout = Layout(path, "its folders")
    layout.parts["train"] = _first(folders, "train", "")
    layout.parts["valid"] = _first(folders, *VALID_NAMES)
    return layout
