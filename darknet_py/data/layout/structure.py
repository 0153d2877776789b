"""The splits of a data set whose files do not state them, from how its folders are nested and named."""

from collections.abc import Callable
from pathlib import Path

from darknet_py.data.layout.parts import Parts, no_parts
from darknet_py.data.names import shown
from darknet_py.data.tree import Folder, is_split_name, role_of
from darknet_py.errors import DarknetError, log


def _ambiguous(root: Folder, why: str) -> DarknetError:
    return DarknetError(
        f"{root.path} is ambiguous: {why}. Give one of its folders, or put a data.yaml in it. There `train: .` trains "
        "on all of it, and `train: FOLDER` with `val: FOLDER` names the splits"
    )


def _leave_out(folders: list[Folder], why: str) -> None:
    for folder in folders:
        log.info("%s %s, so its %d images are left out.", folder.path, why, len(folder.all_images()))


def _names(folders: list[Folder]) -> str:
    return shown([f"{folder.name}/" for folder in folders])


def _holds_splits(folder: Folder) -> bool:
    roles = {role_of(inner.name) for inner in folder.walk()[1:]}
    return "train" in roles and ("valid" in roles or "test" in roles)


def _sort_by_role(root: Folder) -> tuple[Parts, list[Folder]]:
    """The outermost folders that are named after a split, and the folders that hold all other images."""
    parts = no_parts()
    others = []
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        role = None if folder is root else role_of(folder.name)
        if role and not _holds_splits(folder):  # as `training_data/` does, with train/ and val/ inside
            parts[role].append(folder)
        elif any(role_of(inner.name) for inner in folder.walk()[1:]):
            if folder.images:
                others.append(Folder(folder.path, folder.images))
            waiting += reversed(folder.children.values())
        else:
            others.append(folder)
    return parts, others


def image_splits(root: Folder, has_labels: Callable[[Folder], bool]) -> Parts:
    """For a detector or an autoencoder, whose split folders may be at any depth."""
    parts, others = _sort_by_role(root)
    training = [part for part in parts["train"] if isinstance(part, Folder)]
    if not training:
        parts["train"] += others
        return parts
    labelled = [] if parts["valid"] or parts["test"] else [folder for folder in others if has_labels(folder)]
    if len(labelled) == 1 and is_split_name(training[0].name):
        raise _ambiguous(root, f"{labelled[0].path} may be more images to train on, or the ones to validate on")
    parts["train"] += labelled  # beside bus/ and car/, train/ is a vehicle
    _leave_out([folder for folder in others if folder not in labelled], "is in no split")
    return parts


def unwrap(folder: Folder) -> Folder:
    """The folder that holds the class folders. Unzipping often leaves it alone inside another."""
    inner = folder
    while len(inner.children) == 1:
        (inner,) = inner.children.values()
        if inner.images:
            return folder  # its only child is a class
    return inner


def _classes(folder: Folder) -> set[str]:
    return {name.casefold() for name in unwrap(folder).children}


def _splits_inside_classes(root: Folder) -> Parts:
    """Every child of the root is a class. It may hold splits of its own, as in `cat/train/` and `cat/test/`."""
    splits = {role: Folder(root.path) for role in ("train", "valid", "test")}
    splits["train"].images = root.images
    for name, folder in root.children.items():
        has_training = any(role_of(inner) == "train" for inner in folder.children)
        splits["train"].children[name] = Folder(folder.path, folder.images)
        for inner, child in folder.children.items():
            role = role_of(inner) if has_training or is_split_name(inner) else None
            splits[role or "train"].children.setdefault(name, Folder(folder.path)).children[inner] = child
    parts = no_parts()
    parts["train"].append(splits["train"])
    if splits["valid"].children:
        parts["valid"].append(splits["valid"])
    if splits["test"].children:
        parts["test"].append(splits["test"])
    return parts


def _all_are_classes(root: Folder) -> Parts:
    folders = list(root.children.values())
    if len(folders) > 1 and not any(folder.images for folder in folders):
        shared = sorted(name for name in set.intersection(*map(_classes, folders)) if not role_of(name))
        if len(shared) > 1:
            raise _ambiguous(root, f"the classes may be {_names(folders)}, or the {shown(shared)} inside each of them")
    return _splits_inside_classes(root)


def _split_folders(training: list[Folder], held_out: list[Folder]) -> Parts:
    parts = no_parts()
    for folder in training:
        if not unwrap(folder).children:
            raise DarknetError(f"{folder.path} has no class folders. Put its images in a folder for each class")
        parts["train"].append(unwrap(folder))
    known = set().union(*map(_classes, training))
    for folder in held_out:
        classes = _classes(folder)
        # One folder that is no class only holds the images, as Tiny ImageNet's val/images/ does.
        if not classes or (training and len(classes) == 1 and not classes & known):
            _leave_out([folder], "has no class folders")
        else:
            parts[role_of(folder.name) or "test"].append(unwrap(folder))
    return parts


def class_splits(root: Folder) -> Parts:
    """For a classifier. Each part is a folder of class folders."""
    inner = unwrap(root)
    if role_of(inner.name) in (None, "train") or _holds_splits(inner):
        root = inner
    folders = list(root.children.values())
    training = [folder for folder in folders if role_of(folder.name) == "train"]
    held_out = [folder for folder in folders if role_of(folder.name) in ("valid", "test")]
    others = [folder for folder in folders if not role_of(folder.name)]
    training_classes = set().union(*map(_classes, training))
    held_out_classes = set().union(*map(_classes, held_out))

    if not others:
        return _split_folders(training, held_out)
    if training_classes and held_out:
        _leave_out(others, "is in no split")
        return _split_folders(training, held_out)
    if held_out_classes and not training:
        if held_out_classes <= {folder.name.casefold() for folder in others}:  # cat/, dog/ and val/cat/
            return _split_folders([_only(root.path, others)], held_out)
        if len(others) == 1 and held_out_classes <= _classes(others[0]):  # photos/cat/ and val/cat/
            return _split_folders(others, held_out)

    # What is named like a split may be a class, as train/ is beside bus/ and car/, or valid/ beside invalid/.
    doubtful = [folder for folder in held_out if is_split_name(folder.name) and len(others) > 1]
    are_alike = len(others) > 1 and all(folder.children for folder in others)
    if len(training_classes) > 1 and not are_alike:
        doubtful += training
    if doubtful:
        raise _ambiguous(root, f"{_names(doubtful)} may be a split, or a class like {_names(others)}")
    return _all_are_classes(root)


def _only(path: Path, children: list[Folder]) -> Folder:
    return Folder(path, [], {child.name: child for child in children})
