"""Pascal VOC's XML, with a file for each image. LabelImg, CVAT and Roboflow write it too."""

import math
from pathlib import Path
from xml.etree import ElementTree

from darknet_py.arrays import Host
from darknet_py.data.dataset import NO_IGNORED
from darknet_py.data.images import open_image
from darknet_py.data.labels import MAX_BYTES, SLACK, Findings, box_array, cut_box
from darknet_py.data.names import ClassNumbers
from darknet_py.errors import DarknetError
from darknet_py.files import read_text

EDGE_TAGS = "xmin", "ymin", "xmax", "ymax"


def _number(element: ElementTree.Element, path: str) -> float:
    text = (element.findtext(path) or "").strip()
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{path}> must be a number, not {text[:60]!r}")
    return value


def _image_size(annotation: ElementTree.Element, image: str) -> tuple[float, float]:
    """LabelImg writes 0 for an image that it could not measure."""
    try:
        size = _number(annotation, "size/width"), _number(annotation, "size/height")
    except ValueError:
        size = 0, 0
    if min(size) >= 1:
        return size
    height, width = open_image(image, 1).shape[:2]
    return width, height


def _parse(file: str) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_text(Path(file), MAX_BYTES).lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise DarknetError(f"{file} is not XML: {error}") from None
    if root.tag != "annotation":
        raise DarknetError(f"{file} is not Pascal VOC's XML, which starts with <annotation>")
    return root


def read_voc_file(file: str, image: str, classes: ClassNumbers, findings: Findings) -> tuple[Host, Host]:
    """The image's boxes, and those that are marked difficult."""
    annotation = _parse(file)
    width, height = _image_size(annotation, image)
    objects = []
    for number, element in enumerate(annotation.findall("object"), 1):
        where = f"{file}: object {number}"
        try:
            name = (element.findtext("name") or "").strip()
            if not name or "\ufffd" in name:
                raise ValueError("it needs a <name>, in UTF-8")
            edges = [_number(element, f"bndbox/{tag}") for tag in EDGE_TAGS]
            is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
            objects.append((where, classes.number(name), edges, is_difficult))
        except ValueError as error:
            findings.problems.append(f"{where}: {error}")

    # VOC counts whole pixels from 1, and includes the last. Fractions, as CVAT writes, are positions from 0.
    counts_pixels = all(edge.is_integer() for _, _, edges, _ in objects for edge in edges)
    first = 1 if counts_pixels else 0
    slack = max(SLACK, 1.5 / min(width, height))  # tools differ by a pixel
    boxes = []
    difficult = []
    for where, kind, (left, top, right, bottom), is_difficult in objects:
        fractions = (left - first) / width, (top - first) / height, right / width, bottom / height
        box = cut_box(fractions, where, findings, slack)
        if box and is_difficult:
            difficult.append([*box, kind, 0])
        elif box:
            boxes.append([*box, kind])
    return box_array(boxes), box_array(difficult, NO_IGNORED)
