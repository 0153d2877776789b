"""A classifier's data set: a layout's images with a class each, from their folders or from lists."""

import os
import re
from pathlib import Path

import numpy as np

from darknet_py.data.dataset import MAX_CLASSES, Dataset, Split, sort_classes, whole_split
from darknet_py.data.image_data import is_json, new_dataset, training_parts
from darknet_py.data.image_lists import read_image_list
from darknet_py.data.images import complain
from darknet_py.data.label_files import names_file_in
from darknet_py.data.layout.parts import Layout, Part
from darknet_py.data.layout.structure import unwrap
from darknet_py.data.names import UNKNOWN, ClassNumbers, match_names, read_names, refuse_case_slips, shown
from darknet_py.data.path_classes import PathClasses
from darknet_py.data.tree import Folder
from darknet_py.errors import DarknetError, log

NUMBERS = re.compile(r"[-+.,;\s\d]+")  # a label that is no name


def _folder_name(file: str) -> str:
    return os.path.basename(os.path.dirname(os.path.abspath(file)))


class ClassReader:
    """Reads one split after another, and numbers the classes that it meets."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.problems: list[str] = []
        self.classes = ClassNumbers(layout.path_labels or layout.names, layout.class_source)
        self.paths: PathClasses | None = None
        self.has_numbers = False  # whether some list gives its classes by number
        self.trained: list[str] = []  # the class folders that there are to train on

    def _folder_class(self, name: str, folder: Folder) -> int:
        """A held-out folder may spell a class otherwise than the training folder does."""
        if self.trained:
            number = match_names([name], self.trained)[0] if name not in self.classes.numbers else UNKNOWN
            name = name if number == UNKNOWN else self.trained[number]
        try:
            return self.classes.number(name)
        except ValueError as error:
            raise DarknetError(f"{folder.path}: {error}") from None

    def _read_folder(self, folder: Folder, files: list[str], labels: list[int]) -> None:
        if not folder.children:
            raise DarknetError(f"{folder.path} has no class folders. Put its images in a folder for each class")
        if folder.images:
            log.info("%s has %d images that are in no class folder, and are left out.", folder.path, len(folder.images))
        for name, child in folder.children.items():
            images = child.all_images()
            if images:
                files += images
                labels += [self._folder_class(name, folder)] * len(images)

    def _numbered_class(self, label: str) -> int:
        count = self.layout.classes or MAX_CLASSES
        if not (label.isdecimal() and len(label) < 9 and int(label) < count):
            stated_by = f". {self.layout.class_source} has {count} classes" if self.layout.classes else ""
            raise ValueError(f"the class must be a whole number from 0 to {count - 1}, not {label[:60]!r}{stated_by}")
        self.has_numbers = True
        return int(label)

    def _path_class(self, file: str) -> int:
        if self.classes.source:
            self.paths = self.paths or PathClasses(self.classes.names, self.classes.source)
            return self.paths.number(file)
        if self.layout.is_data_file:
            raise DarknetError(f"{self.layout.source} needs labels=, a file of class names")
        return self.classes.number(_folder_name(file))

    def _read_list(self, path: Path, files: list[str], labels: list[int]) -> None:
        entries = read_image_list(path, self.problems, self.layout.list_root)
        given = [entry.label for entry in entries if entry.label]
        are_numbers = all(NUMBERS.fullmatch(label) for label in given)
        for entry in entries:
            try:
                if not given:
                    labels.append(self._path_class(entry.file))
                elif not entry.label:
                    raise ValueError("it has no label after the path, as the other lines have")
                elif are_numbers:
                    labels.append(self._numbered_class(entry.label))
                else:
                    labels.append(self.classes.number(entry.label))
                files.append(entry.file)
            except ValueError as error:
                self.problems.append(f"{path}:{entry.number}: {error}")

    def read(self, parts: list[Part]) -> Split | None:
        files: list[str] = []
        labels: list[int] = []
        for part in parts:
            if isinstance(part, Folder):
                self._read_folder(unwrap(part), files, labels)
            elif is_json(part):
                raise DarknetError(f"{part} is for a detector. A classifier takes class folders, or `path label` lists")
            else:
                self._read_list(part, files, labels)
        return whole_split(files, np.array(labels, np.int32)) if files else None


def _is_labelled(part: Part, reader: ClassReader) -> bool:
    """A test set often comes without its answers."""
    if isinstance(part, Folder):
        return bool(unwrap(part).children)
    entries = read_image_list(part, [])
    return any(entry.label or _folder_name(entry.file) in reader.classes.numbers for entry in entries[:1])


def _has_lists(layout: Layout) -> bool:
    return any(isinstance(part, Path) for part in layout.parts["train"])


def _find_names(layout: Layout) -> None:
    """The numbers in a folder's lists are named by a file beside them."""
    path = names_file_in(layout.path) if _has_lists(layout) and layout.path.is_dir() and not layout.classes else None
    if path:
        layout.names = read_names(path)
        layout.classes = len(layout.names)
        layout.class_source = path
        layout.inputs.add(path.resolve())


def _with_classes(data: Dataset, reader: ClassReader) -> Dataset:
    layout = reader.layout
    data.class_source = layout.class_source
    if layout.names or not reader.classes.names:
        highest = max(int(split.labels.max()) for split in (data.train, data.valid) if split)
        data.names = layout.names
        data.classes = layout.classes or highest + 1
        return data
    data.names = reader.classes.names
    if reader.has_numbers:
        raise DarknetError(f"{data.path} gives some classes by number and others by name. Add a file of their names")
    if layout.classes not in (0, len(data.names)):
        raise DarknetError(f"{layout.class_source} has {layout.classes} classes, but its images {len(data.names)}")
    if _has_lists(layout):
        refuse_case_slips(data.names, data.path)
    data.class_source = data.path
    return sort_classes(data)


def read_class_data(layout: Layout, training: bool) -> Dataset:
    _find_names(layout)
    reader = ClassReader(layout)
    # Scoring needs the training images only for the classes, where no file states those.
    needs_training = training or not (layout.names or layout.is_data_file)
    train = reader.read(training_parts(layout)) if needs_training else None
    reader.trained = list(reader.classes.names) if train else []
    valid = reader.read(layout.parts["valid"])
    valid = valid or reader.read([part for part in layout.parts["test"] if _is_labelled(part, reader)])
    if not needs_training and not valid:
        train = reader.read(training_parts(layout))
    complain(reader.problems)
    strangers = reader.classes.names[len(reader.trained) :]
    if reader.trained and strangers:
        raise DarknetError(f"{layout.path} has validation classes that its training set lacks: {shown(strangers)}")
    return _with_classes(new_dataset(layout, train, valid, training), reader)


def read_labelled_lists(train: Path, valid: Path | None = None, root: Path | None = None) -> Dataset:
    """Lists of `path label`, as Caffe's ImageData layer names them. Paths are looked for in `root` first."""
    layout = Layout(train, "", list_root=root)
    layout.parts["train"].append(train)
    if valid:
        layout.parts["valid"].append(valid)
    return read_class_data(layout, training=True)
