"""Finding the file that holds an image's boxes, and the file that names their classes."""

import os
from collections import Counter
from pathlib import Path

from darknet_py.data.image_lists import is_image_list
from darknet_py.data.images import images_in, is_visible
from darknet_py.data.names import is_run_names, read_names
from darknet_py.errors import DarknetError
from darknet_py.files import any_case, find_file, reporting

IMAGE_FOLDERS = "images", "jpegimages", "raw", "img", "imgs"
LABEL_FOLDERS = "labels", "annotations"
LABEL_SUFFIXES = ".txt", ".xml"  # Darknet's and Pascal VOC's


class LabelFinder:
    """A label file has its image's name. It is beside the image, or at the same place under `labels` or
    `annotations` as the image is under `images`."""

    def __init__(self) -> None:
        self.folders: dict[str, list[str]] = {}  # of images: those that may hold their label files

    def _label_folders(self, folder: str) -> list[str]:
        parts = Path(os.path.abspath(folder)).parts
        places = [i for i in range(len(parts) - 1, 0, -1) if parts[i].lower() in IMAGE_FOLDERS]
        twins = [os.path.join(*parts[:i], name, *parts[i + 1 :]) for i in places for name in LABEL_FOLDERS]
        inside = [os.path.join(*parts, name) for name in LABEL_FOLDERS]
        return [os.path.join(*parts), *filter(os.path.isdir, [*map(any_case, twins), *inside])]

    def find(self, image: str) -> str | None:
        folder, name = os.path.split(image)
        if folder not in self.folders:
            self.folders[folder] = self._label_folders(folder)
        stem = os.path.splitext(name)[0]
        for suffix in LABEL_SUFFIXES:
            found = find_file(f"./{stem}{suffix}", self.folders[folder], os.path.isfile)
            if found:
                return os.path.normpath(found)
        return None


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def labels_by_name(images: list[str], root: Path) -> list[str | None]:
    """Each image's label file, from anywhere under `root`. makesense's archive and LabelImg's "save dir" are folders
    of any name. A file that is in its place for another image is that image's."""
    finder = LabelFinder()
    owners = {image: finder.find(image) for image in images_in(root)}
    taken = set(owners.values())
    counts = Counter(_stem(image) for image, label in owners.items() if not label)
    wanted = set(map(_stem, images))
    found: dict[str, str] = {}
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(filter(is_visible, folders))
        for name in sorted(names):
            stem, suffix = os.path.splitext(name)
            file = os.path.join(parent, name)
            if suffix.lower() not in LABEL_SUFFIXES or stem not in wanted or os.path.abspath(file) in taken:
                continue
            if stem in found or counts[stem] > 1:
                raise DarknetError(f"{root} is ambiguous: several files are called {stem}. Put {file} beside its image")
            found[stem] = file
    return [found.get(_stem(image)) for image in images]


def _is_names_file(path: Path) -> bool:
    if not is_visible(path.name) or is_run_names(path):
        return False
    if path.name.lower() == "labels.txt":
        return not is_image_list(path)
    return path.name.lower() == "classes.txt" or path.suffix.lower() in (".names", ".labels")


def names_file_in(folder: Path) -> Path | None:
    """LabelImg's classes.txt, makesense's labels.txt, Roboflow's _darknet.labels, or a .names file."""
    with reporting(folder):
        names = [name for name in os.listdir(folder) if name.lower().endswith(("s.txt", ".names", ".labels"))]
    files = [folder / name for name in sorted(names) if _is_names_file(folder / name) and (folder / name).is_file()]
    for other in files[1:]:
        if read_names(other) != read_names(files[0]):
            raise DarknetError(f"{files[0]} and {other} list different classes. Remove the one that is not the labels'")
    return files[0] if files else None
