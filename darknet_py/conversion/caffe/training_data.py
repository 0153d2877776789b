"""The data that a solver trains on, and the input that it gives the network."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.conversion.caffe.builder import stated
from darknet_py.conversion.caffe.graph import LOSSES, kind_of
from darknet_py.conversion.caffe.inputs import (
    Transform,
    check_sides,
    data_layer,
    data_options,
    read_input,
    transform_options,
)
from darknet_py.data.class_data import read_labelled_lists
from darknet_py.data.dataset import Dataset, Split
from darknet_py.data.examples import ExampleSet, image_pairs, read_hdf5
from darknet_py.data.images import natural_channels, open_image
from darknet_py.data.lmdb import is_lmdb, read_lmdbs
from darknet_py.data.pixels import eight_bit
from darknet_py.data.reader import read_dataset, training_splits
from darknet_py.data.settings import blue_first
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, resolve

MEAN_IMAGES = 1000  # that stand for a data set


class Phase(NamedTuple):
    """A network in training or in testing."""

    path: Path
    net: Any
    layers: list[Any]

    @property
    def losses(self) -> list[Any]:
        return [layer for layer in self.layers if kind_of(layer) in LOSSES and layer.bottom]


class TrainingData(NamedTuple):
    data: Dataset | ExampleSet
    sides: list[int]  # of the input, without the batch
    transform: Transform | None  # None if the data goes in as it is


def _source(phase: Phase) -> Path:
    """The database or list that the data layer names."""
    layer = data_layer(phase.layers)
    name = getattr(data_options(layer), "source", "")
    source = resolve(name, phase.path)
    is_list = kind_of(layer) in ("imagedata", "hdf5data")
    if not name or not (source.is_file() if is_list else is_lmdb(source)):
        wanted = "list" if is_list else "LMDB"
        named = f" ({name})" if name else ""
        raise DarknetError(f"{phase.path}: layer {layer.name!r} names no {wanted} that is there{named}. Give --data")
    return source


def _sources(training: Phase, testing: list[Phase]) -> tuple[Path, Path | None]:
    """The test set is the first that is not the training set."""
    kind = kind_of(data_layer(training.layers))
    train = _source(training)
    tests = [_source(phase) for phase in testing if kind_of(data_layer(phase.layers)) == kind]
    return train, next((source for source in tests if source != train), None)


def _read_hdf5(training: Phase, testing: list[Phase], data: PathLike | None) -> TrainingData:
    """The arrays have the names of the data layer's tops. A loss on none of those is an autoencoder's."""
    tops = list(data_layer(training.layers).top)
    if not tops:
        raise DarknetError(f"{training.path}: its HDF5Data layer has no top")
    label = next((loss.bottom[-1] for loss in training.losses if loss.bottom[-1] in tops), tops[0])
    train_path, test_path = (Path(data), None) if data else _sources(training, testing)
    train = read_hdf5(train_path, tops[0], label)
    valid = read_hdf5(test_path, tops[0], label) if test_path else None
    if valid and any(a.shape[1:] != b.shape[1:] for a, b in zip(train, valid, strict=True)):
        raise DarknetError(f"the rows of {train_path} and {test_path} differ in shape")
    sides = list(train.inputs.shape[1:])
    check_sides(train_path, sides)
    return TrainingData(ExampleSet(train_path, train, valid), sides, None)


def _read_images(training: Phase, testing: list[Phase], data: PathLike | None) -> Dataset:
    layer = data_layer(training.layers)
    folder = layer.image_data_param.root_folder
    root = resolve(folder, training.path) if folder else None
    if data and root and Path(data).suffix.lower() == ".txt":
        return read_labelled_lists(Path(data), None, root)
    if data:
        return read_dataset(data, training=True)
    if kind_of(layer) == "imagedata":
        return read_labelled_lists(*_sources(training, testing), root)
    return read_lmdbs(*_sources(training, testing))


def _without_label(dataset: Dataset, label: int) -> Dataset:
    """Images whose label every loss ignores teach nothing, and are not scored."""
    train, valid = (split and split.subset(split.labels != label) for split in (dataset.train, dataset.valid))
    if not train or not train.size:
        raise DarknetError(f"{dataset.path} has no image to train on but those of the ignore_label, {label}")
    valid = valid if valid and valid.size else None
    classes = dataset.classes if dataset.names else 1 + max(int(s.labels.max()) for s in (train, valid) if s)
    return replace(dataset, train=train, valid=valid, classes=classes)


def _make_pairs(training: Phase, dataset: Dataset, size: tuple[int, int] | None) -> TrainingData:
    options = transform_options(data_layer(training.layers))
    if options.mean_file or options.crop_size or options.mirror:
        raise DarknetError(f"{training.path}: pairs of images cannot have a mean_file, crop_size or mirror")
    train_split, valid_split = training_splits(dataset)
    train = image_pairs(train_split, size)
    _, channels, height, width = train.inputs.shape
    valid = image_pairs(valid_split, (width, height)) if valid_split else None
    transform = Transform(mean=list(options.mean_value), scale=options.scale)
    return TrainingData(ExampleSet(dataset.path, train, valid), [channels, height, width], transform)


def _channel_means(split: Split, channels: int) -> list[float]:
    rows = np.unique(np.linspace(0, split.size - 1, MEAN_IMAGES).astype(int))
    images = (eight_bit(open_image(split.picture(i), channels)) for i in rows)
    means = np.mean([np.resize(image.mean((0, 1)), channels) for image in images], 0)
    return [round(float(mean), 2) for mean in means[blue_first(channels)]]


def read_training_data(
    training: Phase, testing: list[Phase], data: PathLike | None, size: tuple[int, int] | None
) -> TrainingData:
    """`data` takes the place of what the data layers name. A folder of images may stand in for HDF5 files too."""
    layer = data_layer(training.layers)
    if kind_of(layer) == "hdf5data" and not (data and Path(data).is_dir()):
        return _read_hdf5(training, testing, data)
    dataset = _read_images(training, testing, data)
    if any(kind_of(loss) == "contrastiveloss" for loss in training.losses):
        return _make_pairs(training, dataset, size)
    ignored = {stated(loss.loss_param, "ignore_label") for loss in training.losses}
    if len(ignored) == 1 and None not in ignored:
        dataset = _without_label(dataset, ignored.pop())
    if not dataset.train:
        raise DarknetError(f"{dataset.path} has validation images only, and none to train on")

    picture = dataset.train.picture(0)
    channels = natural_channels(picture)
    height, width, _ = open_image(picture, channels).shape
    sides, transform = read_input(training.path, training.net, layer, (channels, height, width), size)
    stated_file = transform_options(layer).mean_file
    if stated_file and not transform.mean_file and not transform.mean:
        log.info("%s is not there, so the mean is that of the training images.", stated_file)
        transform.mean = _channel_means(dataset.train, (*sides, 1)[0])
    return TrainingData(dataset, sides, transform)
