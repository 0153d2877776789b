"""A run's `_last.weights`, which is a plain Darknet file, and beside it what else resuming needs.

The state is a NumPy .npz archive without pickles: `facts` holds JSON, `train_marks` and `valid_marks` a hash of each
image, and the rest are the optimiser's arrays. It names its weights by their SHA-256. A new state waits under another
name until its weights are in place, so that one of the two always belongs to the weights that are there.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.data.state_arrays import DAMAGE, read_array, read_image_hashes
from darknet_py.device import Method
from darknet_py.device.tensor import Tensor
from darknet_py.errors import DarknetError, log
from darknet_py.files import reporting
from darknet_py.network import Network
from darknet_py.network.tracing import make_moments
from darknet_py.network.weights import write_weights
from darknet_py.training.folder import RunFolder
from darknet_py.training.own_files import newest, staged
from darknet_py.training.tasks.task import DataHashes
from darknet_py.training.weight_average import named_averages

VERSION = 2
MAX_FACTS = 16 << 20  # bytes
FORMAT_1_KEY = "split_by_position"  # what the JSON calls `Facts.format_1`
COUNTERS = "seen", "updates", "adam_updates", "passes"


class Options(NamedTuple):
    """What a run was started with. `--resume` takes from here what it is not given again."""

    data: str | None = None
    max_batches: int | None = None
    batch: int | None = None
    width: int | None = None
    height: int | None = None
    seed: int | None = None
    settings: str | None = None  # other keys of [net], as lines of key=value
    fitted: bool | None = None  # the run's cfg is the one in its folder

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.width, self.height) if self.width and self.height else None


Description = list[tuple[str, dict[str, str]]]  # the name and the keys of [net] and of each layer


class Origin(NamedTuple):
    """What a run trains, and on what. It is the same in each of the run's checkpoints."""

    options: Options
    network: Description
    hashes: DataHashes
    format_1: bool  # the run began in state format 1


class Facts(NamedTuple):
    version: int
    weights: str  # their SHA-256
    method: str  # of the optimiser
    ranks: int
    seen: int
    updates: int
    adam_updates: int
    passes: int
    average: float  # of the last few losses
    best: float | None  # merit so far
    options: Options
    network: Description
    labels: int  # their hash
    format_1: bool


class State(NamedTuple):
    path: Path
    facts: Facts


def _digest(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def optimizer_arrays(net: Network) -> Iterator[tuple[str, Tensor]]:
    for l in net.layers:
        for i, p in enumerate(l.params):
            if p.updates.size:
                make_moments(net, p)
                tensors = p.moments or [p.updates]
                yield from ((f"{l.index}.{i}.{j}", tensor) for j, tensor in enumerate(tensors))


def save_checkpoint(net: Network, run: RunFolder, origin: Origin, average_loss: float, best: float | None) -> None:
    with run.own.writing(run.last) as weights:
        write_weights(net, weights, run.last)
        weights.flush()
        facts = Facts(
            version=VERSION,
            weights=_digest(weights.name),
            method=net.solver.method.name,
            ranks=net.ranks.count,
            **{name: getattr(net, name) for name in COUNTERS},
            average=average_loss,
            best=best,
            options=origin.options,
            network=origin.network,
            labels=origin.hashes.labels,
            format_1=origin.format_1,
        )
        arrays: dict[str, Any] = {"train_marks": origin.hashes.train, "valid_marks": origin.hashes.valid}
        if net.adam_updates:
            arrays |= {name: tensor.read() for name, tensor in optimizer_arrays(net)}
        arrays |= {name: tensor.read() for name, tensor in named_averages(net)}
        values = facts._asdict() | {"options": origin.options._asdict()}
        values[FORMAT_1_KEY] = values.pop("format_1")
        text = json.dumps(values, default=int)
        with run.own.staging(run.state) as file:
            np.savez(file, facts=np.frombuffer(text.encode(), np.uint8), **arrays)
    run.own.commit(run.state)


def _typed(record: Any, values: dict[str, Any]) -> Any:
    """The record, if JSON's values are of the types that it declares."""
    for key, kind in record.__annotations__.items():
        if not isinstance(values[key], list if kind == Description else kind):
            raise TypeError
    return record(**values)


def _read_facts(path: Path) -> Facts | None:
    try:
        with zipfile.ZipFile(path) as archive:
            values = json.loads(read_array(archive, "facts", "u1", MAX_FACTS).tobytes())
        if values["version"] > VERSION:
            raise DarknetError(f"{path} is from a later version of this program. Upgrade to resume it")
        if values["version"] == 1:
            values |= {"network": [], "labels": 0, FORMAT_1_KEY: True}
        values["format_1"] = values.pop(FORMAT_1_KEY)
        values["options"] = _typed(Options, Options()._asdict() | values["options"])
        values["network"] = [(name, dict(keys)) for name, keys in values["network"]]
        facts: Facts = _typed(Facts, values)
        return facts if facts.ranks > 0 and all(0 <= values[name] < 2**62 for name in COUNTERS) else None
    except DAMAGE:
        return None


def find_state(run: RunFolder) -> State | None:
    """The state that belongs to the run's last weights."""
    if not run.last.is_file():
        raise DarknetError(f"there is no run to resume: {run.last} is missing. Give the run's folder as --out")
    with reporting(run.last):
        digest = _digest(newest(run.last))
    states = ((path, _read_facts(path)) for path in (staged(run.state), run.state))
    return next((State(path, facts) for path, facts in states if facts and facts.weights == digest), None)


def _damaged(path: Path, error: Exception) -> DarknetError:
    return DarknetError(f"{path} is damaged ({error}). Delete it to resume from the weights alone")


def read_hashes(state: State) -> DataHashes:
    try:
        with zipfile.ZipFile(state.path) as archive:
            train = read_image_hashes(archive, "train")
            valid = read_image_hashes(archive, "valid")
    except DAMAGE as error:
        raise _damaged(state.path, error) from None
    return DataHashes(train, valid, state.facts.labels)


def load_state(net: Network, run: RunFolder) -> Facts | None:
    """Into the host's arrays, after the last weights were loaded."""
    found = find_state(run)
    if not found:
        log.warning("No state belongs to %s, so the optimiser starts again from zero.", run.last)
        return None
    path, facts = found
    if path != run.state:
        run.own.commit(run.state)
        path = newest(run.state)
    for name in COUNTERS:
        setattr(net, name, getattr(facts, name))
    if facts.method != net.solver.method.name:
        log.warning("The run used another optimiser, so this one starts from zero.")
        net.adam_updates = 0
    try:
        with zipfile.ZipFile(path) as archive:
            for name, array in optimizer_arrays(net) if net.adam_updates else ():
                if f"{name}.npy" in archive.NameToInfo:  # or else the layer was frozen
                    array[...] = read_array(archive, name, "<f4", array.nbytes).reshape(array.shape)
                if net.solver.method == Method.SGD and facts.ranks != net.ranks.count:
                    array *= facts.ranks / net.ranks.count  # each rank has a share of the momentum
            for name, array in named_averages(net):
                if f"{name}.npy" in archive.NameToInfo:
                    array[...] = read_array(archive, name, "<f4", array.nbytes).reshape(array.shape)
    except DAMAGE as error:
        raise _damaged(run.state, error) from None
    return facts
