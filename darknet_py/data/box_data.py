"""A detector's data set: a layout's images with their boxes, from label files, VOC's XML or COCO's JSON."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import NO_BOXES
from darknet_py.data.coco import read_coco_file
from darknet_py.data.dataset import (
    CLASS,
    MAX_CLASSES,
    NO_IGNORED,
    Dataset,
    Split,
    box_split,
    renumber_boxes,
    sort_classes,
)
from darknet_py.data.image_data import is_json, new_dataset, part_images, training_parts
from darknet_py.data.images import complain, listed, subfolders
from darknet_py.data.label_files import LabelFinder, labels_by_name, names_file_in
from darknet_py.data.labels import Findings, have_keypoints, read_label_file
from darknet_py.data.layout.parts import Layout, Part
from darknet_py.data.names import UNKNOWN, ClassNumbers, match_names, read_names, refuse_case_slips
from darknet_py.data.outputs import is_drawing
from darknet_py.data.voc import read_voc_file
from darknet_py.errors import DarknetError, log


@dataclass
class Labelled:
    """One split's images, as they are read."""

    files: list[str] = field(default_factory=list)
    boxes: list[Host] = field(default_factory=list)
    ignored: list[Host] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)  # those that have no label file

    def has_boxes(self) -> bool:
        return any(map(len, self.boxes))

    def split(self) -> Split | None:
        return box_split(self.files, self.boxes, self.ignored) if self.files else None


@dataclass
class Numbering:
    """What the class numbers in one folder's label files mean."""

    count: int
    source: Path | None  # the file that says so
    numbers: Host | None = None  # the data set's number for each, where they differ


class BoxReader:
    """Reads one split after another, and brings the classes of all their labels to one numbering."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.findings = Findings()
        self.finder = LabelFinder()
        self.classes = ClassNumbers(layout.names, layout.class_source)
        self.ordered_by = layout.class_source  # the first file that gave the classes an order
        self.has_numbers = False  # whether some labels give their classes by number
        self.numberings: dict[str, Numbering] = {}  # by folder
        self.names_files: dict[Path, Path | None] = {}  # by folder

    def _names_in(self, folder: Path) -> Path | None:
        if folder not in self.names_files:
            self.names_files[folder] = names_file_in(folder)
        return self.names_files[folder]

    def _names_file(self, folder: Path) -> Path | None:
        """The one beside a folder's label files. In a data set that is a folder and states no names, also the nearest
        above them, or else the only list of classes one level down."""
        if self.layout.names or not self.layout.path.is_dir():
            beside = folder / "classes.txt"
            return beside if beside.is_file() else None
        root = Path(os.path.abspath(self.layout.path))
        for place in [folder, *(parent for parent in folder.parents if parent.is_relative_to(root))]:
            if self._names_in(place):
                return self._names_in(place)
        others = [path for path in map(self._names_in, subfolders(root)) if path]
        if len({tuple(read_names(path)) for path in others}) > 1:
            raise DarknetError(f"{folder} has no classes.txt, and {' and '.join(map(str, others))} disagree. Add one")
        return others[0] if others else None

    def _read_numbering(self, folder: Path) -> Numbering:
        stated = Numbering(self.layout.classes or MAX_CLASSES, self.layout.class_source)
        path = self._names_file(folder)
        if not path:
            return stated
        names = read_names(path, self.layout.classes)
        if not self.classes.names:
            self.classes = ClassNumbers(names)
            self.ordered_by = path
        if self.layout.names:
            numbers = match_names(names, self.layout.names)
            if all(number in (i, UNKNOWN) for i, number in enumerate(numbers)):
                return stated
        elif names == self.classes.names[: len(names)]:
            return Numbering(len(names), path)
        else:
            numbers = [self.classes.number(name) for name in names]
        log.info("%s numbers the classes otherwise than %s, so they are matched by name.", path, self.ordered_by)
        return Numbering(len(names), path, np.array(numbers))

    def _numbering(self, label: str) -> Numbering:
        folder = os.path.dirname(label)
        if folder not in self.numberings:
            self.numberings[folder] = self._read_numbering(Path(os.path.abspath(folder)))
        return self.numberings[folder]

    def _read_label_file(self, label: str, numbering: Numbering, keypoints: bool) -> Host:
        stated_by = f". {numbering.source} has {numbering.count} classes" if numbering.source else ""
        boxes = read_label_file(label, numbering.count, stated_by, keypoints, self.findings)
        if numbering.numbers is None:
            return boxes
        if UNKNOWN in numbering.numbers[boxes[:, CLASS].astype(int)]:
            raise DarknetError(f"{label} has a class that {numbering.source} names, and {self.ordered_by} does not")
        return renumber_boxes(boxes, numbering.numbers)

    def _add_images(self, images: list[str], found: Labelled) -> None:
        """Each has a label file of its own, or no objects."""
        labels = [self.finder.find(image) for image in images]
        if not any(labels) and self.layout.path.is_dir():
            labels = labels_by_name(images, self.layout.path)
        texts = (label for label in labels if label and not _is_xml(label))
        keypoints = self.layout.keypoints or have_keypoints(texts)
        for image, label in zip(images, labels, strict=True):
            boxes = NO_BOXES
            ignored = NO_IGNORED
            if label:
                numbering = self._numbering(label)
                try:
                    if _is_xml(label):
                        boxes, ignored = read_voc_file(label, image, self.classes, self.findings)
                    else:
                        boxes = self._read_label_file(label, numbering, keypoints)
                except DarknetError as error:
                    self.findings.problems.append(str(error))
            else:
                found.bare.append(image)
            found.files.append(image)
            found.boxes.append(boxes)
            found.ignored.append(ignored)
        self.has_numbers |= any(label and not _is_xml(label) for label in labels)

    def read(self, parts: list[Part]) -> Labelled:
        found = Labelled()
        images = []
        for part in parts:
            if is_json(part):
                coco = read_coco_file(part, self.classes, self.findings)
                found.files += coco.files
                found.boxes += coco.boxes
                found.ignored += coco.ignored
                self.ordered_by = self.ordered_by or part
            else:
                images += part_images(part, self.findings.problems)
        if images:
            self._add_images(images, found)
        return found


def _is_xml(label: str) -> bool:
    return label.lower().endswith(".xml")


def _refuse_drawings(found: Labelled) -> None:
    """`detect --labels` writes its label files beside its drawings. One image of each folder shows such a folder."""
    examples = {os.path.dirname(file): file for file, boxes in zip(found.files, found.boxes, strict=True) if len(boxes)}
    for file in examples.values():
        if is_drawing(file):
            raise DarknetError(
                f"{file} has detections drawn on it, which a network would learn to look for. "
                "Copy the label files to the original images, and give that folder"
            )


def _check_boxes(found: Labelled, which: str, path: Path) -> None:
    _refuse_drawings(found)
    if found.files and len(found.bare) == len(found.files):
        raise DarknetError(
            f"{path} has no label files for its {which}images: no .txt or .xml beside {found.bare[0]}, nor in a labels "
            "or annotations folder"
        )
    if found.files and not found.has_boxes():
        raise DarknetError(f"the {which}images of {path} have no boxes: all of their labels are empty")


def _with_classes(data: Dataset, reader: BoxReader) -> Dataset:
    layout = reader.layout
    data.names = reader.classes.names
    data.class_source = reader.ordered_by
    data.inputs |= {numbering.source.resolve() for numbering in reader.numberings.values() if numbering.source}
    if data.names and layout.classes not in (0, len(data.names)):
        source = "its labels" if reader.ordered_by == layout.class_source else reader.ordered_by
        raise DarknetError(f"{layout.class_source} has {layout.classes} classes, but {source} {len(data.names)}")
    highest = max(int(split.class_numbers().max()) for split in (data.train, data.valid) if split)
    data.classes = len(data.names) or layout.classes or highest + 1
    if reader.ordered_by or not data.names:
        return data
    if reader.has_numbers:
        raise DarknetError(f"{data.path} has classes by number in .txt files and by name in XML. Add a classes.txt")
    refuse_case_slips(data.names, data.path)
    data.class_source = data.path
    return sort_classes(data)


def read_box_data(layout: Layout, training: bool) -> Dataset:
    reader = BoxReader(layout)
    # The training images come first where they are read at all, so that they give the classes their order.
    train = reader.read(training_parts(layout)) if training else Labelled()
    valid = reader.read(layout.parts["valid"])
    if not valid.files:
        valid = reader.read(layout.parts["test"])
        if valid.files and not valid.has_boxes() and layout.parts["train"]:
            log.info("The %d test images of %s have no labels, and are left out.", len(valid.files), layout.path)
            valid = Labelled()
    if not training and not valid.files:
        train = reader.read(training_parts(layout))
    complain(reader.findings.problems)
    _check_boxes(train, "training " if training else "", layout.path)
    _check_boxes(valid, "validation ", layout.path)
    bare = train.bare + valid.bare
    if bare:
        log.warning("%d images, such as %s, have no label file, and count as having no objects", len(bare), bare[0])
    if reader.findings.doubts:
        log.warning("%s", listed(reader.findings.doubts, 20))
    return _with_classes(new_dataset(layout, train.split(), valid.split(), training), reader)
