"""Ultralytics' data.yaml, which Roboflow and CVAT write too."""

import os
from pathlib import Path
from typing import Any

from darknet_py.data.dataset import MAX_CLASSES
from darknet_py.data.image_lists import moved_prefix
from darknet_py.data.layout.parts import Layout, Part
from darknet_py.data.names import plain_name
from darknet_py.data.tree import Role, is_split_name, role_of, scan
from darknet_py.errors import DarknetError, log
from darknet_py.files import find_file, read_text

SUFFIXES = ".yaml", ".yml"
MAX_BYTES = 4 << 20
NOTHING = "", "~", "null", "none"  # YAML's ways to leave a key empty, and Python's


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays a string, so that a class may be called `no` or `007`. Keys are in lower case."""
    import yaml

    try:
        values = yaml.load(read_text(path, MAX_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise DarknetError(f"{where}: this is not YAML: {getattr(error, 'problem', None) or 'unreadable'}") from None
    return {key.lower(): value for key, value in values.items()} if isinstance(values, dict) else {}


def describes_data(values: dict[str, Any]) -> bool:
    """As opposed to a model or a run, whose files may lie in the same folder."""
    return "names" in values or isinstance(values.get("train"), str | list)


def _names(path: Path, values: dict[str, Any]) -> list[str]:
    names = values.get("names", [])
    if isinstance(names, dict):
        names = [names.get(str(i)) for i in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DarknetError(f"{path} needs `names`: a list of the classes, or a map from 0, 1, ... to them")
    return [plain_name(name) for name in names]


def _class_count(path: Path, values: dict[str, Any], names: list[str]) -> int:
    text = values.get("nc", str(len(names)))
    if not (isinstance(text, str) and text.isdecimal() and len(text) < 9 and int(text) <= MAX_CLASSES):
        raise DarknetError(f"{path}: nc must be the number of classes, at most {MAX_CLASSES}")
    if names and int(text) != len(names):
        raise DarknetError(f"{path}: nc: {text} disagrees with its {len(names)} names")
    return int(text)


def _roots(path: Path, values: dict[str, Any]) -> list[str]:
    """Where the splits' paths start: at `path:` if that is on this machine, and else at the file."""
    root = values.get("path")
    if not isinstance(root, str) or root.lower() in NOTHING:
        return [str(path.parent), ""]
    found = find_file(root, [str(path.parent), "", str(path.absolute().parent.parent)], os.path.isdir)
    return [found, str(path.parent)] if found else [str(path.parent)]


def _locate(name: str, path: Path, roots: list[str]) -> str | None:
    """Roboflow writes `../train/images` for a folder beside the file."""
    name = name.replace("\\", "/")
    if name.startswith("../") and name != "../":
        inside = find_file(name.removeprefix("../"), roots[:1])
        if inside:
            return inside
    found = find_file(name, roots)
    if found:
        return found
    prefix = moved_prefix(name, path.parent, os.path.exists)
    return find_file(name.removeprefix(prefix), [str(path.parent)]) if prefix else None


def _parts(path: Path, values: dict[str, Any], key: str, role: Role) -> list[Part]:
    entries = values[key] if isinstance(values[key], list) else [values[key]]
    if not all(isinstance(entry, str) for entry in entries):
        raise DarknetError(f"{path}: {key} must be a folder or a list of images, or several of those")
    parts: list[Part] = []
    for entry in entries:
        if entry.lower() in NOTHING:
            continue
        found = _locate(entry, path, _roots(path, values))
        # Roboflow names all three splits, even if one is empty and has no folder.
        if not found and (role == "test" or (role == "valid" and "roboflow" in values)):
            log.info("%s: `%s: %s` is not there, and is left out.", path, key, entry)
        elif not found:
            raise DarknetError(f"{path}: `{key}: {entry}` is not there, from `path:` or from this file's folder")
        else:
            parts.append(scan(Path(found)) if os.path.isdir(found) else Path(found))
    return parts


def yaml_layout(path: Path, values: dict[str, Any]) -> Layout:
    """It has no parts if the file names no splits."""
    names = _names(path, values)
    layout = Layout(path, path.name, classes=_class_count(path, values, names), names=names)
    layout.class_source = path if layout.classes else None
    layout.keypoints = "kpt_shape" in values
    for key in values:
        role = role_of(key)
        if role and is_split_name(key):
            layout.parts[role] += _parts(path, values, key, role)
    return layout
