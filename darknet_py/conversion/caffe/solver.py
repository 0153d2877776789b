"""A Caffe solver as a cfg, its first weights and its data."""

from pathlib import Path
from typing import Any, NamedTuple

from darknet_py.conversion.caffe.convert import draft_network, read_definition
from darknet_py.conversion.caffe.graph import layers_in
from darknet_py.conversion.caffe.inputs import (
    data_layer,
    declared_shape,
    transform_options,
)
from darknet_py.conversion.caffe.training_data import Phase, read_training_data
from darknet_py.conversion.caffe.weights import Stored, read_caffemodel
from darknet_py.conversion.draft import Draft, Options
from darknet_py.data.caffe_proto import new_message
from darknet_py.data.dataset import Dataset
from darknet_py.data.examples import ExampleSet
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, resolve


class Recipe(NamedTuple):
    draft: Draft
    data: Dataset | ExampleSet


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
    methods: dict[str, Options] = {  # in the order of the older solver_type
        "sgd": {"momentum": s.momentum},
        "nesterov": {"momentum": s.momentum},
        "adagrad": {"eps": s.delta},
        "rmsprop": {"B2": s.rms_decay, "eps": s.delta},
        "adadelta": {"B2": s.momentum, "eps": s.delta},
        "adam": {"B1": s.momentum, "B2": s.momentum2, "eps": s.delta * batch},  # ours takes the batch's sum
    }
    name = s.type.lower() or list(methods)[s.solver_type]
    if name not in methods:
        raise DarknetError(f"{path}: the type must be one of {', '.join(methods)}")
    if s.regularization_type not in ("L1", "L2") or s.clip_gradients == 0:
        raise DarknetError(f"{path}: regularization_type must be L1 or L2, and clip_gradients not 0")
    options: Options = {"optimizer": name, "decay": s.weight_decay, **methods[name]}
    if s.regularization_type == "L1":
        options["regularization"] = "l1"
    if s.clip_gradients > 0:  # Caffe clips the sum of its iter_size gradients, and we their mean
        options["clip_gradients"] = s.clip_gradients / max(s.iter_size, 1)
    return options


def _run_options(s: Any, seed: int) -> Options:
    return {
        "random_seed": seed,
        "snapshot": s.snapshot,
        "test_interval": s.test_interval,
        "solver_mode": "GPU" if s.solver_mode == s.GPU else "CPU",
        "device_id": s.device_id if s.HasField("device_id") else None,
    }


def _network(path: Path, names: list[str], messages: list[Any]) -> tuple[Path, Any] | None:
    """The first network that a solver names, or else the first that it holds."""
    for name in filter(None, names):
        file = resolve(name, path)
        if not file.exists():
            file = path.with_name(file.name)
        return file, read_definition(file, "Net")
    return next(((path, message) for message in messages if message.ListFields()), None)


def _training_phase(path: Path, s: Any) -> Phase:
    found = _network(path, [s.train_net, s.net], [s.train_net_param, s.net_param])
    if not found:
        raise DarknetError(f"{path} names no net. To train a network's own .prototxt, `convert` it first")
    file, net = found
    return Phase(file, net, layers_in(net, "TRAIN", s.train_state))


def _testing_phases(path: Path, s: Any) -> list[Phase]:
    found = _network(path, [*s.test_net, s.net], [*s.test_net_param, s.net_param])
    if not found:
        return []
    file, net = found
    states = s.test_state or [new_message("State")]
    return [Phase(file, net, layers_in(net, "TEST", state)) for state in states]


def _first_arrays(path: Path, s: Any, weights: PathLike | None) -> Stored:
    files = [Path(weights)] if weights else [resolve(name, path) for names in s.weights for name in names.split(",")]
    stored: Stored = {}
    for file in files:
        stored |= read_caffemodel(file)[0]
    return stored


def solver_prefix(path: Path) -> Path:
    """Of the run's files."""
    prefix = read_definition(path, "Solver").snapshot_prefix or "backup/"
    return Path(prefix, path.stem) if Path(prefix).is_dir() or prefix.endswith("/") else Path(prefix)


def read_recipe(
    path: Path, weights: PathLike | None, data: PathLike | None, size: tuple[int, int] | None, seed: int | None
) -> Recipe:
    s = read_definition(path, "Solver")
    if seed is None:
        seed = max(s.random_seed, 0) % 2**31
    training = _training_phase(path, s)
    layer = data_layer(training.layers)
    examples, sides, transform = read_training_data(training, [] if data else _testing_phases(path, s), data, size)

    stored = _first_arrays(path, s, weights)
    draft = draft_network(training.path, training.net, training.layers, sides, stored, seed=seed, training=True)
    # Fine-tuning in Caffe goes by names: a layer is renamed so that it starts fresh.
    if stored and draft.fresh:
        log.info("These layers are not in the .caffemodel, and start fresh: %s.", ", ".join(draft.fresh))
    left_out = [name for name in stored if name not in draft.running]
    if left_out:
        log.info("These layers of the .caffemodel are not in the net, and are left out: %s.", ", ".join(left_out))

    if transform:
        transform.write(draft)
        stored_side = round(draft.input.w / transform.crop_fraction)
        draft.net |= {"flip": transform_options(layer).mirror, "min_crop": stored_side, "max_crop": stored_side}
    batch = max(declared_shape(training.net, layer)[0], 1) * s.iter_size
    draft.net |= {"batch": batch, "subdivisions": s.iter_size}
    draft.net |= _schedule(path, s) | _optimizer(path, s, batch) | _run_options(s, seed)
    return Recipe(draft, examples)
