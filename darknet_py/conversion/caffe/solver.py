"""A Caffe solver as a cfg, its first weights and its data."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.conversion.caffe.convert import (
    data_layer,
    draft_network,
    input_and_pixels,
    read_definition,
    transform_of,
)
from darknet_py.conversion.caffe.graph import kind_of, layers_in
from darknet_py.conversion.caffe.weights import read_caffemodel
from darknet_py.conversion.draft import Draft, Options
from darknet_py.data.dataset import Dataset, Split
from darknet_py.data.images import natural_channels, open_image
from darknet_py.data.lmdb import is_lmdb, read_lmdbs
from darknet_py.data.pixels import eight_bit
from darknet_py.data.reader import read_dataset
from darknet_py.data.settings import blue_first
from darknet_py.device import Method
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, resolve

MEAN_IMAGES = 1000  # that stand for a data set


class Recipe(NamedTuple):
    draft: Draft
    data: Dataset


def _schedule(path: Path, s: Any) -> Options:
    policies: dict[str, Options] = {
        "fixed": {"policy": "constant"},
        "step": {"step": s.stepsize, "scale": s.gamma},
        "multistep": {"policy": "steps", "steps": list(s.stepvalue), "scales": [s.gamma] * len(s.stepvalue)},
        "exp": {"gamma": s.gamma},
        "inv": {"gamma": s.gamma, "power": s.power},
        "poly": {"power": s.power},
        "sigmoid": {"gamma": -s.gamma, "step": s.stepsize},
    }
    if s.lr_policy not in policies:
        raise DarknetError(f"{path}: lr_policy must be one of {', '.join(policies)}, not {s.lr_policy!r}")
    return {"max_batches": s.max_iter, "learning_rate": s.base_lr, "policy": s.lr_policy} | policies[s.lr_policy]


def _optimizer(path: Path, s: Any, batch: int) -> Options:
    name = s.type.lower() or list(Method)[s.solver_type].name.lower()
    methods: dict[str, Options] = {
        "sgd": {"momentum": s.momentum},
        "nesterov": {"momentum": s.momentum},
        "adagrad": {"eps": s.delta},
        "rmsprop": {"B2": s.rms_decay, "eps": s.delta},
        "adadelta": {"B2": s.momentum, "eps": s.delta},
        "adam": {"B1": s.momentum, "B2": s.momentum2, "eps": s.delta * batch},  # ours takes the batch's sum
    }
    if name not in methods or s.regularization_type != "L2" or s.clip_gradients >= 0:
        raise DarknetError(f"{path}: the type must be one of {', '.join(methods)}, with L2 and no clip_gradients")
    return {"optimizer": name, "decay": s.weight_decay} | methods[name]


def _network(path: Path, names: list[str], messages: list[Any]) -> tuple[Path, Any] | None:
    if name := next(filter(None, names), ""):
        file = resolve(name, path)
        file = file if file.exists() else path.with_name(file.name)
        return file, read_definition(file, "Net")
    return next(((path, message) for message in messages if message.ListFields()), None)


def _database(path: Path, layer: Any) -> Path:
    source = resolve(layer.data_param.source, path)
    if kind_of(layer) != "data" or not is_lmdb(source):
        raise DarknetError(f"{path}: layer {layer.name!r} names no LMDB that is there ({source}). Give --data")
    return source


def _named_data(path: Path, s: Any, file: Path, layer: Any) -> Dataset:
    """The test set is the first that is not the training set."""
    train, test = _database(file, layer), _network(path, [*s.test_net, s.net], [*s.test_net_param, s.net_param])
    layers = (
        [data_layer(layers_in(test[1], "TEST", *states)) for states in [[a] for a in s.test_state] or [[]]]
        if test
        else []
    )
    others = [_database(test[0], layer) for layer in layers if test and layer.data_param.source]
    return read_lmdbs(train, next((other for other in others if other != train), None))


def _channel_means(split: Split, channels: int) -> list[float]:
    rows = np.unique(np.linspace(0, split.size - 1, MEAN_IMAGES).astype(int))
    images = (eight_bit(open_image(split.picture(i), channels)) for i in rows)
    means = np.mean([np.resize(image.mean((0, 1)), channels) for image in images], 0)
    return [round(float(mean), 2) for mean in means[blue_first(channels)]]


def solver_prefix(path: Path) -> Path:
    """Of the run's files."""
    prefix = read_definition(path, "Solver").snapshot_prefix or "backup/"
    return Path(prefix, path.stem) if Path(prefix).is_dir() or prefix.endswith("/") else Path(prefix)


def read_recipe(
    path: Path, weights: PathLike | None, data: PathLike | None, size: tuple[int, int] | None, seed: int | None
) -> Recipe:
    s = read_definition(path, "Solver")
    if not (found := _network(path, [s.train_net, s.net], [s.train_net_param, s.net_param])):
        raise DarknetError(f"{path} names no net. To train a network's own .prototxt, `convert` it first")
    (file, net), seed = found, max(s.random_seed, 0) % 2**31 if seed is None else seed
    layer = data_layer(layers := layers_in(net, "TRAIN", s.train_state))
    dataset = read_dataset(data, training=True) if data else _named_data(path, s, file, layer)
    if not dataset.train:
        raise DarknetError(f"{dataset.path} has validation images only, and none to train on")
    channels = natural_channels(example := dataset.train.picture(0))
    sides, pixels = input_and_pixels(file, net, layer, (channels, *open_image(example, channels).shape[:2]), size)
    if (transform := transform_of(layer)).mean_file and not pixels.mean:
        log.info("%s is not there, so the mean is that of the training images.", transform.mean_file)
        pixels = pixels._replace(mean=_channel_means(dataset.train, sides[1]))
    files = [Path(weights)] if weights else [resolve(name, path) for names in s.weights for name in names.split(",")]
    stored = {name: arrays for model in files for name, arrays in read_caffemodel(model).items()}
    draft, fresh = draft_network(file, net, layers, sides, stored, seed, training=True)
    if stored and fresh:
        log.info("These layers are not in the .caffemodel, and start fresh: %s.", ", ".join(fresh))
    batch, side = sides[0] * s.iter_size, round(draft.input.w / pixels.crop_fraction)
    draft.net |= pixels.options(draft.input.c) | {"flip": transform.mirror, "min_crop": side, "max_crop": side}
    draft.net |= {"batch": batch, "subdivisions": s.iter_size} | _schedule(path, s) | _optimizer(path, s, batch)
    draft.net |= {"random_seed": seed, "snapshot": s.snapshot, "test_interval": s.test_interval}
    draft.net |= {
        "solver_mode": "GPU" if s.solver_mode else "CPU",
        "device_id": s.device_id if s.HasField("device_id") else None,
    }
    return Recipe(draft, dataset)
