"""COCO's JSON, with a file for each split. CVAT, Roboflow and makesense write it too."""

import json
import math
import mmap
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py.arrays import Host
from darknet_py.data.dataset import NO_IGNORED
from darknet_py.data.images import images_in, is_visible, open_image
from darknet_py.data.labels import SLACK, Findings, box_array, cut_box
from darknet_py.data.names import ClassNumbers
from darknet_py.errors import DarknetError
from darknet_py.files import any_case, find_file, read_text, reporting

MALFORMED = KeyError, TypeError, ValueError, AttributeError, OverflowError  # from JSON of another shape than COCO's


class Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    bbox: Any  # left, top, width and height, in pixels
    is_crowd: bool


class CocoFile(NamedTuple):
    files: list[str]
    boxes: list[Host]
    ignored: list[Host]


def _is_coco(path: Path) -> bool:
    """Without parsing it, since there may be one JSON file of another kind for each image."""
    if path.name.startswith("instances_") or path.name.endswith(".coco.json"):
        return True  # even if it is cut off, which must not pass for a missing split
    with reporting(path), path.open("rb") as file:
        if not path.stat().st_size:
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return all(
                any(data.find(key.encode(encoding)) >= 0 for encoding in ("utf-8", "utf-16-le"))
                for key in ('"images"', '"annotations"', '"file_name"')
            )


def find_coco_files(folder: Path) -> list[Path]:
    """In the folder, or up to two levels down. Beside `instances_*.json`, the others are for other tasks."""
    found = sorted(path for pattern in ("*.json", "*/*.json", "*/*/*.json") for path in folder.glob(pattern))
    found = [path for path in found if all(map(is_visible, path.relative_to(folder).parts)) and path.is_file()]
    instances = [path for path in found if path.name.startswith("instances_")]
    return [path for path in instances or found if _is_coco(path)]


def _polygon_box(polygons: list[list[float]]) -> list[float]:
    xs = [x for polygon in polygons for x in polygon[0::2]]
    ys = [y for polygon in polygons for y in polygon[1::2]]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def _shrink(record: dict[str, Any]) -> Any:
    """Keep only the box of each annotation as it is parsed. Its outline would take ten times the memory."""
    if "image_id" not in record or "file_name" in record:
        return record
    bbox = record.get("bbox")
    if not bbox and record.get("segmentation") and isinstance(record["segmentation"], list):
        bbox = _polygon_box(record["segmentation"])
    return Annotation(record["image_id"], record.get("category_id"), bbox, record.get("iscrowd") in (1, "1"))


def _load(path: Path) -> dict[str, list[Any]]:
    try:
        content = json.loads(read_text(path), object_hook=_shrink)
    except json.JSONDecodeError as error:
        raise DarknetError(f"{path}:{error.lineno}: this is not JSON: {error.msg}") from None
    except (RecursionError, *MALFORMED):
        content = None
    keys = "images", "annotations", "categories"
    if not isinstance(content, dict) or not all(isinstance(content.get(key), list) for key in keys):
        raise DarknetError(f"{path} is not COCO's JSON, which has lists of images, annotations and categories")
    return content


def _image_folders(path: Path) -> list[str]:
    """Where the file's images may be, the likeliest first. `instances_val2017.json` has them in val2017/."""
    subset = path.stem.removeprefix("instances_")
    here = path.parent
    above = Path(os.path.normpath(here / ".."))
    folders = [base / name for base in (here, above) for name in (subset, f"images/{subset}")]
    folders += [here, here / "images", here / "data", above / "images", above]
    return [folder for folder in (any_case(str(folder)) for folder in folders) if os.path.isdir(folder)]


def _find_images(path: Path, names: list[str], findings: Findings) -> list[str | None]:
    folders = _image_folders(path)
    # One folder holds them all. Another may have different images of the same names.
    counts = [sum(bool(find_file(name, [folder], os.path.isfile)) for name in names[:20]) for folder in folders]
    if max(counts):
        place = folders[counts.index(max(counts))]
        files = [find_file(name, [place], os.path.isfile) for name in names]
    else:
        place = str(path.parent.parent if path.parent.name.lower() == "annotations" else path.parent)
        by_name = defaultdict(list)
        for image in images_in(Path(place)):
            by_name[os.path.basename(image)].append(image)
        matches = [by_name[name.replace("\\", "/").rpartition("/")[2]] for name in names]
        files = [found[0] if len(found) == 1 else None for found in matches]
    for name, file in zip(names, files, strict=True):
        if not file:
            findings.problems.append(f"{path}: there is no image {name[:300]} in {place}, or there are several")
    return files


def _category_names(content: dict[str, list[Any]]) -> dict[Any, str]:
    """By id, in the order of the ids. Roboflow adds a first category that is only the parent of the others."""
    used = {annotation.category_id for annotation in content["annotations"]}
    parents = {category.get("supercategory") for category in content["categories"]}
    names = {}
    for category in sorted(content["categories"], key=lambda category: category["id"]):
        if category["name"] in (None, ""):
            raise ValueError
        is_parent = category.get("supercategory") == "none" and category["name"] in parents
        if category["id"] in used or not is_parent:
            names[category["id"]] = str(category["name"])
    return names


def _size(image: dict[str, Any], file: str) -> tuple[float, float]:
    width = float(image.get("width") or 0)
    height = float(image.get("height") or 0)
    if 1 <= width < math.inf and 1 <= height < math.inf:
        return width, height
    height, width = open_image(file, 1).shape[:2]
    return width, height


def _read_boxes(
    annotations: list[Annotation], size: tuple[float, float], numbers: dict[Any, int], where: str, findings: Findings
) -> tuple[Host, Host]:
    """One image's boxes, and its crowds."""
    width, height = size
    slack = max(SLACK, 1.5 / min(size))  # tools differ by a pixel
    boxes = []
    crowds = []
    for annotation in annotations:
        try:
            x, y, w, h = map(float, annotation.bbox)
        except MALFORMED:
            x = y = w = h = math.nan
        if not math.isfinite(x + y + w + h):
            findings.problems.append(f"{where}: a bbox must be four numbers, not {str(annotation.bbox)[:60]}")
        elif annotation.category_id not in numbers:
            findings.problems.append(f"{where}: there is no category {str(annotation.category_id)[:60]}")
        else:
            box = cut_box((x / width, y / height, (x + w) / width, (y + h) / height), where, findings, slack)
            if box and annotation.is_crowd:
                crowds.append([*box, numbers[annotation.category_id], 1])
            elif box:
                boxes.append([*box, numbers[annotation.category_id]])
    return box_array(boxes), box_array(crowds, NO_IGNORED)


def _read(path: Path, content: dict[str, list[Any]], classes: ClassNumbers, findings: Findings) -> CocoFile:
    numbers = {}
    for key, name in _category_names(content).items():
        try:
            numbers[key] = classes.number(name)
        except ValueError as error:
            raise DarknetError(f"{path}: {error}") from None
    images = content["images"]
    annotations: dict[Any, list[Annotation]] = {image["id"]: [] for image in images}
    if len(annotations) < len(images):
        raise DarknetError(f"{path} gives several images the same id, so their boxes cannot be told apart")
    for annotation in content["annotations"]:
        if annotation.image_id in annotations:
            annotations[annotation.image_id].append(annotation)
        else:
            findings.doubts.append(f"{path}: a box is left out, since no image has the id {annotation.image_id!r:.60}")
    found = CocoFile([], [], [])
    files = _find_images(path, [image["file_name"] for image in images], findings) if images else []
    for image, file in zip(images, files, strict=True):
        if file:
            where = f"{path}: {image['file_name']}"
            boxes, crowds = _read_boxes(annotations[image["id"]], _size(image, file), numbers, where, findings)
            found.files.append(file)
            found.boxes.append(boxes)
            found.ignored.append(crowds)
    return found


def read_coco_file(path: Path, classes: ClassNumbers, findings: Findings) -> CocoFile:
    content = _load(path)
    try:
        return _read(path, content, classes, findings)
    except MALFORMED:
        raise DarknetError(
            f"{path} is not COCO's JSON: each image needs an id and a file_name, with numbers for its size; each "
            "category an id and a name; and each annotation an image_id"
        ) from None
