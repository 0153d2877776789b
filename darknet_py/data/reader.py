"""Opens whichever kind of data set a path holds."""

from pathlib import Path

import numpy as np

from darknet_py.data.dataset import Dataset, Split
from darknet_py.data.folders import read_class_folders
from darknet_py.data.idx import find_idx, read_idx_folder
from darknet_py.data.lists import read_classifier_lists
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, shipped
from darknet_py.notices import log


def read_dataset(data: PathLike | None, training: bool) -> Dataset:
    if data is None:
        data = shipped("data")
        log.info("No data set was given, so this uses the Fashion-MNIST sample in %s.", data)
    if (path := Path(data)).is_dir():
        return read_idx_folder(path) if find_idx(path) else read_class_folders(path)
    return read_classifier_lists(path, training)


def training_splits(data: Dataset) -> tuple[Split, Split | None]:
    if not data.train:
        raise DarknetError(f"{data.path} has validation images only, and none to train on")
    if data.valid or data.train.size < 10:
        return data.train, data.valid
    # Counting in the order of the classes gives each its share, however the images were listed.
    order = np.argsort(data.train.labels, kind="stable") if data.train.labels.ndim == 1 else np.arange(data.train.size)
    log.info("%s has no validation set, so every tenth image is held out.", data.path)
    return data.train.subset(np.delete(order, np.s_[9::10])), data.train.subset(order[9::10])


def validation_split(data: Dataset) -> Split:
    if data.valid:
        return data.valid
    assert data.train
    log.info("%s has no validation set, so all of its images are scored, even any that were trained on.", data.path)
    return data.train
