"""Opens whichever kind of data set a path holds."""

from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import read_sections
from darknet_py.data.dataset import Dataset, Split, whole_split
from darknet_py.data.folders import read_class_folders, split_folder
from darknet_py.data.idx import find_idx, read_idx_folder
from darknet_py.data.image_lists import read_labelled_lists, split_entry
from darknet_py.data.images import complain
from darknet_py.data.labels import read_box_folder, read_box_lists
from darknet_py.data.lists import read_classifier_lists, read_data_file, split_lists
from darknet_py.data.lmdb import is_lmdb, read_lmdbs
from darknet_py.data.scenes import scenes
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_lines, read_text, shipped

Source = PathLike | Dataset | None


def _sample() -> Dataset:
    log.info("No data set was given, so this uses the Fashion-MNIST sample in %s.", shipped("data"))
    return read_idx_folder(shipped("data"))


def read_dataset(data: Source, training: bool) -> Dataset:
    """Images with a class each."""
    if data is None:
        return _sample()
    if isinstance(data, Dataset):
        return data
    if is_lmdb(path := Path(data)):
        return read_lmdbs(path, None)
    if path.is_dir():
        return read_idx_folder(path) if find_idx(path) else read_class_folders(path)
    lines = read_lines(path)[:2]
    if lines and "=" not in lines[-1][1] and split_entry(lines[-1][1])[1].isdecimal():
        return read_labelled_lists(path)
    return read_classifier_lists(path, training)


def read_box_dataset(data: Source, training: bool) -> Dataset:
    """Images with boxes."""
    if isinstance(data, Dataset):
        return data
    if data is None:
        return scenes(_sample())
    return read_box_folder(path) if (path := Path(data)).is_dir() else read_box_lists(path, training)


def read_pictures(data: Source, training: bool) -> Dataset:
    """Images, whether they have labels or not."""
    if (
        data is None
        or isinstance(data, Dataset)
        or is_lmdb(Path(data))
        or (Path(data).is_dir() and find_idx(Path(data)))
    ):
        return read_dataset(data, training)
    path, problems = Path(data), list[str]()
    found = split_folder(path) if path.is_dir() else split_lists(read_data_file(path), training, problems)
    complain(problems)
    train, valid = (whole_split(files, np.zeros(len(files), int)) if files else None for files in found)
    return Dataset(path, train, valid, 0)


def backup_folder(data: PathLike | None) -> Path | None:
    """Where a .data file, under whatever name, says that runs go."""
    if not data or not (path := Path(data)).is_file():
        return None
    try:
        return read_sections(path)[0].output_folder("backup")
    except DarknetError:
        if path.suffix.lower() == ".data":
            raise
        return None  # a text to learn from


def read_bytes(data: PathLike | None) -> Host:
    """A text, in UTF-8."""
    if data is None:
        sample = _sample()
        assert sample.train
        text = " ".join(sample.names[label] for label in sample.train.labels)
    elif "\ufffd" in (text := read_text(Path(data))) or "\0" in text:
        raise DarknetError(f"{data} is not UTF-8 text. If it is the right file, save it as UTF-8")
    return np.frombuffer(text.encode(), np.uint8)


def _compare_classes(data: Dataset, *splits: Split) -> None:
    labels = (
        np.concatenate(list(split.labels))[:, 4] if split.labels.dtype == object else split.labels for split in splits
    )
    train, valid = ({int(label) for label in np.unique(values)} for values in labels)
    for missing, which in ((valid - train, "training"), (train - valid, "validation")):
        if names := [data.names[i] if i < len(data.names) else str(i) for i in sorted(missing)]:
            log.warning("%s: the %s set has none of: %s", data.path, which, ", ".join(names[:20]))


def training_splits(data: Dataset) -> tuple[Split, Split | None]:
    if not data.train:
        raise DarknetError(f"{data.path} has validation images only, and none to train on")
    if data.valid:
        _compare_classes(data, data.train, data.valid)
    if data.valid or data.train.size < 10:
        return data.train, data.valid
    # Counting in the order of the classes gives each its share, however the images were listed.
    labels = data.train.labels
    order = np.argsort(labels, kind="stable") if labels.dtype != object else np.arange(len(labels))
    log.info("%s has no validation set, so every tenth image is held out.", data.path)
    return data.train.subset(np.delete(order, np.s_[9::10])), data.train.subset(order[9::10])


def validation_split(data: Dataset) -> Split:
    if data.valid:
        return data.valid
    assert data.train
    log.info("%s has no validation set, so all of its images are scored, even any that were trained on.", data.path)
    return data.train
