"""A run's `_last.weights`, which is a plain Darknet file, and beside it what else resuming needs.

The state is a NumPy .npz archive without pickles: `facts` holds JSON, and the rest are the optimiser's arrays. It names
its weights by their SHA-256. A new state waits under another name until its weights are in place, so that one of the
two always belongs to the weights that are there.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Gpu, Host
from darknet_py.device import Method
from darknet_py.errors import DarknetError, log
from darknet_py.files import reporting
from darknet_py.network import Network
from darknet_py.network.passes import make_moments
from darknet_py.network.weights import write_weights
from darknet_py.training.folder import RunFolder
from darknet_py.training.own_files import newest, staged

VERSION = 1
MAX_FACTS = 1 << 20  # bytes
COUNTERS = "seen", "updates", "adam_updates", "passes"
DAMAGE = OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error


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


class Facts(NamedTuple):
    version: int
    weights: str
    method: str
    ranks: int
    seen: int
    updates: int
    adam_updates: int
    passes: int
    average: float  # of the last few losses
    best: float | None  # merit so far
    options: Options


def _digest(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def optimizer_arrays(net: Network) -> Iterator[tuple[str, Host, "Gpu | None"]]:
    for l in net.layers:
        for i, p in enumerate(l.params):
            if p.updates.size:
                make_moments(net, p)
                pairs = [(p.updates, p.updates_gpu)] if net.solver.method == Method.SGD else p.moments
                yield from ((f"{l.index}.{i}.{j}", *pair) for j, pair in enumerate(pairs))


def save_checkpoint(net: Network, run: RunFolder, options: Options, average: float, best: float | None) -> None:
    counters = [getattr(net, name) for name in COUNTERS]
    with run.own.writing(run.last) as weights:
        write_weights(net, weights, run.last)
        weights.flush()
        facts = Facts(
            VERSION, _digest(weights.name), net.solver.method.name, net.ranks.count, *counters, average, best, options
        )  # type: ignore[call-arg]
        kept = optimizer_arrays(net) if net.adam_updates else ()
        arrays: dict[str, Any] = {name: net.dev.pull(host, gpu) for name, host, gpu in kept}
        text = json.dumps(facts._asdict() | {"options": options._asdict()}, default=int)
        with run.own.staging(run.state) as file:
            np.savez(file, facts=np.frombuffer(text.encode(), np.uint8), **arrays)
    run.own.commit(run.state)


def _read_array(archive: zipfile.ZipFile, name: str, kind: str, most_bytes: int) -> Host:
    """The header is checked first: NumPy would allocate whatever it claims."""
    with archive.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        shape, _, found = np.lib.format.read_array_header_1_0(file)
        if found != np.dtype(kind) or np.prod(shape, dtype=float) * found.itemsize > most_bytes:
            raise ValueError(f"{name} has the wrong size")
        return np.frombuffer(file.read(most_bytes + 1), found).reshape(shape)


def _typed(record: Any, values: dict[str, Any]) -> Any:
    if not all(isinstance(values[key], kind) for key, kind in record.__annotations__.items()):
        raise TypeError
    return record(**values)


def _read_facts(path: Path) -> Facts | None:
    try:
        with zipfile.ZipFile(path) as archive:
            values = json.loads(_read_array(archive, "facts", "u1", MAX_FACTS).tobytes())
        if values["version"] > VERSION:
            raise DarknetError(f"{path} is from a later version of this program. Upgrade to resume it")
        facts: Facts = _typed(Facts, values | {"options": _typed(Options, Options()._asdict() | values["options"])})
        return facts if facts.ranks > 0 and all(0 <= values[name] < 2**62 for name in COUNTERS) else None
    except DAMAGE:
        return None


def find_state(run: RunFolder) -> tuple[Path, Facts] | None:
    """The state that belongs to the run's last weights."""
    if not run.last.is_file():
        raise DarknetError(f"there is no run to resume: {run.last} is missing")
    with reporting(run.last):
        digest = _digest(newest(run.last))
    states = ((path, _read_facts(path)) for path in (staged(run.state), run.state))
    return next(((path, facts) for path, facts in states if facts and facts.weights == digest), None)


def load_state(net: Network, run: RunFolder) -> Facts | None:
    """Into the host's arrays, after the last weights were loaded."""
    if not (found := find_state(run)):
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
            for name, array, _ in optimizer_arrays(net) if net.adam_updates else ():
                if f"{name}.npy" in archive.NameToInfo:  # or else the layer was frozen
                    array[...] = _read_array(archive, name, "<f4", array.nbytes).reshape(array.shape)
                if (
                    net.solver.method == Method.SGD and facts.ranks != net.ranks.count
                ):  # each has a share of the momentum
                    array *= facts.ranks / net.ranks.count
    except DAMAGE as error:
        raise DarknetError(f"{run.state} is damaged ({error}). Delete it to resume from the weights alone") from None
    return facts
