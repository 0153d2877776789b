"""Pascal VOC's ImageSets/Main, whose files list the images of each split by their names in JPEGImages."""

import os
from pathlib import Path

from darknet_py.data.images import complain, images_in, subfolders
from darknet_py.data.layout.parts import Parts, no_parts
from darknet_py.data.tree import Folder, role_of
from darknet_py.files import any_case, folded, read_lines


def _set_files(main: Path) -> list[Path]:
    files = {path.stem: path for path in sorted(main.glob("[!.]*.txt"))}
    # aeroplane_train.txt repeats train.txt for one class, and trainval.txt is train.txt and val.txt together.
    repeats = {stem for stem in files for other in files if stem.endswith(f"_{other}")}
    if "train" in files and "val" in files:
        repeats.add("trainval")
    return [path for stem, path in files.items() if stem not in repeats]


def _images_by_name(folder: Path) -> dict[str, str]:
    found = {}
    for image in images_in(folder):
        name = folded(os.path.relpath(image, folder).replace(os.sep, "/"))
        found[name] = image
        found.setdefault(os.path.splitext(name)[0], image)
    return found


def _listed(path: Path, images: dict[str, str], folder: Path) -> Folder:
    files = []
    problems = []
    for number, line in read_lines(path):
        image = images.get(folded(line.strip('"').replace("\\", "/")))
        if image:
            files.append(image)
        else:
            problems.append(f"{path}:{number}: there is no image {line[:300]} in {folder}")
    if role_of(path.stem) != "test":  # VOC's test images are a download of their own
        complain(problems)
    return Folder(path, files)


def read_image_sets(root: Path) -> Parts:
    """Of the folder, or of those in it, as VOCdevkit holds VOC2007 and VOC2012."""
    parts = no_parts()
    for year in [root, *subfolders(root)]:
        main = Path(any_case(str(year / "ImageSets" / "Main")))
        if not main.is_dir():
            continue
        folder = Path(any_case(str(year / "JPEGImages")))
        if not folder.is_dir():
            folder = Path(any_case(str(year / "images")))
        images = _images_by_name(folder)
        files = _set_files(main)
        has_training = any(role_of(path.stem) == "train" for path in files)
        for path in files:
            role = role_of(path.stem)
            if role or not has_training:  # CVAT calls its only subset `default`
                parts[role or "train"].append(_listed(path, images, folder))
    return parts
