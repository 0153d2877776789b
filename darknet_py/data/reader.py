"""Opens whichever kind of data set a path holds, and says what it found. Every verb comes through here."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import read_sections
from darknet_py.data.box_data import read_box_data
from darknet_py.data.class_data import read_class_data
from darknet_py.data.dataset import Dataset, Split
from darknet_py.data.idx import find_idx, read_idx_folder
from darknet_py.data.image_data import read_image_data
from darknet_py.data.layout import find_layout
from darknet_py.data.layout.format_1 import format_1_layout
from darknet_py.data.layout.parts import Kind, Layout
from darknet_py.data.lmdb import is_lmdb, read_lmdbs
from darknet_py.data.names import read_names, shown
from darknet_py.data.scenes import scenes
from darknet_py.data.splits import (
    HELD_OUT,
    hold_out_by_hash,
    hold_out_by_position,
    image_hashes,
    is_same_data,
    separate,
)
from darknet_py.data.state_arrays import trained_hashes
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_text, shipped

Source = PathLike | Dataset | None  # None is the sample

READERS: dict[Kind, Callable[[Layout, bool], Dataset]] = {
    "classes": read_class_data,
    "boxes": read_box_data,
    "images": read_image_data,
}


def _sample() -> Dataset:
    log.info("No data set was given, so this uses the Fashion-MNIST sample in %s.", shipped("data"))
    sample = read_idx_folder(shipped("data"))
    sample.is_sample = True
    return sample


def _read(data: Source, kind: Kind, training: bool, format_1: bool) -> Dataset:
    """Without `training`, the training images may be left unread. `format_1` is for a run of that state format."""
    if isinstance(data, Dataset):
        return data
    if data is None:
        return scenes(_sample()) if kind == "boxes" else _sample()
    path = Path(data)
    if kind != "boxes" and is_lmdb(path):
        return read_lmdbs(path, None)
    if kind != "boxes" and path.is_dir() and find_idx(path):
        return read_idx_folder(path)
    layout = format_1_layout(path, kind) if format_1 and path.is_dir() else find_layout(path, kind)
    return READERS[kind](layout, training)


def read_dataset(data: Source, training: bool, format_1: bool = False) -> Dataset:
    """Images with a class each."""
    dataset = _read(data, "classes", training, format_1)
    if training and dataset.sorted_names and dataset.classes == 1:
        raise DarknetError(
            f"{dataset.path} has one class, {dataset.names[0]}, and a classifier needs two to tell apart"
        )
    return dataset


def read_box_dataset(data: Source, training: bool, format_1: bool = False) -> Dataset:
    """Images with boxes."""
    return _read(data, "boxes", training, format_1)


def read_pictures(data: Source, training: bool, format_1: bool = False) -> Dataset:
    """Images, whether they have labels or not."""
    return _read(data, "images", training, format_1)


def _class_names(data: Dataset, numbers: set[int]) -> list[str]:
    return [data.names[i] if i < len(data.names) else str(i) for i in sorted(numbers)]


def _warn_of_absent_classes(data: Dataset, train: Split, valid: Split) -> None:
    trained = set(np.unique(train.class_numbers()).tolist())
    scored = set(np.unique(valid.class_numbers()).tolist())
    for absent, which in ((scored - trained, "training"), (trained - scored, "validation")):
        if absent:
            log.warning("%s: the %s set has none of: %s", data.path, which, shown(_class_names(data, absent)))


def _classes_text(data: Dataset) -> str:
    noun = "class" if data.classes == 1 else "classes"
    return f"{data.classes} {noun}, " if data.classes else ""


def _show_sources(data: Dataset) -> None:
    if data.split_source and data.valid:
        log.info("The splits of %s are from %s.", data.path, data.split_source)
    if data.names:
        source = f", from {data.class_source}" if data.class_source else ""
        log.info("The classes%s: %s.", source, shown(data.names))


def training_splits(data: Dataset, format_1: bool = False) -> tuple[Split, Split | None]:
    """The training and the validation images. With `format_1`, those of a run in that state format."""
    if not data.train:
        raise DarknetError(f"{data.path} has validation images only, and none to train on")
    if data.chosen:
        return data.chosen
    _show_sources(data)
    train, valid = (data.train, data.valid) if format_1 else separate(data, data.train)
    if valid:
        _warn_of_absent_classes(data, train, valid)
    elif train.size >= HELD_OUT:
        held = hold_out_by_position(train) if format_1 else hold_out_by_hash(train, data.path)
        if held.any():
            log.info("%s has no validation set, so about a tenth of its images are held out.", data.path)
            valid = train.subset(held)
            train = train.subset(~held)
    scored = set((valid.files() if valid else None) or [])
    unused = len(set(data.test) - scored)
    rest = f" {unused} test images are left out." if unused else ""
    count = valid.size if valid else 0
    log.info("%s%d images to train on and %d to validate.%s", _classes_text(data), train.size, count, rest)
    data.chosen = train, valid
    return data.chosen


def validation_split(data: Dataset) -> Split:
    """Without a validation set, all the images."""
    _show_sources(data)
    split = data.valid or data.train
    assert split
    return split


def untrained(data: Dataset, split: Split, state: Path | None) -> Split:
    """What to score of `validation_split`, given with the run's class numbers. If the data set has no validation set,
    and the run of this `state` trained on it, those are the images that the run has not seen."""
    if data.valid:
        return split
    trained = trained_hashes(state) if state and split.files() else None  # a record's hash is only its place
    if trained is not None:
        hashes = image_hashes(split)
        unseen = ~np.isin(hashes, trained)
        if unseen.any() and is_same_data(trained, hashes):
            message = "%s has no validation set. The %d of its %d images that were not trained on are scored."
            log.info(message, data.path, unseen.sum(), split.size)
            return split.subset(unseen)
    log.info("%s has no validation set, so all of its images are scored, even any that were trained on.", data.path)
    return split


def backup_folder(data: PathLike | None) -> Path | None:
    """Where a .data file, under whatever name, says that runs go."""
    if not data or not Path(data).is_file():
        return None
    try:
        return read_sections(Path(data))[0].output_folder("backup")
    except DarknetError:
        if Path(data).suffix.lower() == ".data":
            raise
        return None  # another kind of data set, or a text to learn from


def sample_names() -> list[str]:
    return read_names(sample_names_file())


def sample_names_file() -> Path:
    return shipped("data") / "fashion.names"


def read_bytes(data: PathLike | None) -> Host:
    """A text, in UTF-8."""
    if data is None:
        sample = _sample()
        assert sample.train
        text = " ".join(sample.names[label] for label in sample.train.labels)
    else:
        text = read_text(Path(data))
    if "\ufffd" in text or "\0" in text:
        raise DarknetError(f"{data} is not UTF-8 text. If it is the right file, save it as UTF-8")
    return np.frombuffer(text.encode(), np.uint8)
