"""Setting up a training run."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from darknet_py.cfg import Section, read_cfg, read_sections
from darknet_py.conversion.caffe_solver import read_solver
from darknet_py.data.names import read_names, write_names
from darknet_py.data.reader import Source
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.network import Network, Purpose, purpose
from darknet_py.notices import log
from darknet_py.parser import build_network, outline_network
from darknet_py.settings import Solver
from darknet_py.training.batch import set_batch
from darknet_py.training.classifier import Autoencoding, Classification
from darknet_py.training.detector import BoxTask
from darknet_py.training.folder import RunFolder
from darknet_py.training.loop import run_updates
from darknet_py.training.step import check_trainable
from darknet_py.training.task import Callback, Result, Task
from darknet_py.training.text import TextTask

TASKS: dict[Purpose, Callable[[Network, Any], Task]] = {
    "classifier": Classification,
    "detector": BoxTask,
    "autoencoder": Autoencoding,
    "text model": TextTask,
}


def _check_schedule(solver: Solver, net: Section) -> None:
    if solver.max_batches < 1:
        raise DarknetError(f"{net.where('max_batches')}: max_batches must be at least 1. Set it, or give --max-batches")
    if solver.burn_in >= solver.max_batches:
        log.info("The run ends within burn_in=%d, before the rate reaches learning_rate.", solver.burn_in)


def _resume(net: Network, task: Task, run: RunFolder) -> None:
    if run.names.exists() and read_names(run.names) != task.names:
        raise DarknetError(f"the run to resume had other classes: see {run.names}. Give the same --data as before")
    run.resume(net.seen)
    if run.rows and run.rows[-1][1] == net.seen:  # the log is right even if the batch has changed since
        net.updates = int(run.rows[-1][0])
    if net.updates >= net.solver.max_batches:
        raise DarknetError(f"{run.last} has had {net.updates} updates already. Raise --max-batches to go on")
    log.info("Resuming after update %d.", net.updates)


def _start(net: Network, task: Task, run: RunFolder, weights: PathLike | None, go_on: bool) -> None:
    if go_on and 0 < net.updates < net.solver.max_batches:
        assert weights
        if run.last.exists() and run.last.samefile(weights):
            return _resume(net, task, run)
        log.info("%s has had %d updates, and goes on from there. -clear starts again at 0.", weights, net.updates)
    else:
        if go_on and net.updates:
            log.info(
                "%s has had all %d updates already, so this is a new run from it.", weights, net.solver.max_batches
            )
        net.seen = net.updates = net.passes = 0
    run.start()
    if task.names:
        write_names(run.names, task.names)


def train(
    cfg: PathLike, weights: PathLike | None = None, *, data: PathLike | None = None, out: PathLike | None = None,
    max_batches: int | None = None, batch: int | None = None, size: tuple[int, int] | None = None,
    seed: int | None = None, resume: bool = False, gpu: bool | None = None, device: int | None = None,
    progress: bool = False, callback: Callback | None = None, keep_seen: bool = False,
) -> Result:  # fmt: skip
    """All that the `train` verb does. `weights` start a new run; `resume` goes on with the run in `out`.

    With `keep_seen`, weights that have not finished the schedule go on where they were, as in Darknet.
    """
    recipe, source, sources = None, cast(Source, data), dict[str, bytes]()
    if Path(cfg).suffix.lower() == ".prototxt":
        is_ours = Path(weights or "").suffix == ".weights"
        recipe = read_solver(Path(cfg), None if is_ours else weights, data, size, seed)
        source, weights, out = recipe.data, weights if is_ours else None, Path(out or recipe.prefix.parent)
        sources[".cfg"] = recipe.draft.text().encode()
        sections = read_sections(out / f"{recipe.prefix.name}.cfg", recipe.draft.text())[1:]
    else:
        sections = read_cfg(cfg)
    net = outline_network(sections, train=True)
    seed = net.solver.seed if seed is None else seed
    check_trainable(net)
    net.solver.max_batches = net.solver.max_batches if max_batches is None else max_batches
    _check_schedule(net.solver, net.section)
    set_batch(net, batch)
    for key in net.augmentation.missing + ["mosaic"] * (net.augmentation.mosaic and purpose(net) != "detector"):
        log.warning("%s: %s is not implemented, so training goes without it", net.section.where(key), key)
    task = TASKS[purpose(net)](net, source)
    run = RunFolder(Path(out or task.backup or "backup"), net.section.path.stem, task.metrics, sources)
    if resume and weights:
        raise DarknetError(f"weights start a new run, and --resume goes on from {run.last}. Give only one of them")
    if resume and not run.last.exists():
        raise DarknetError(f"there is no run to resume: {run.last} is missing")
    with tempfile.TemporaryDirectory() as folder:
        first = run.last if resume else weights
        if recipe and not first:
            with (first := Path(folder, "first.weights")).open("wb") as file:
                recipe.draft.write_weights(file, np.random.default_rng(seed))
        build_network(net, first, gpu, device, seed, size, net.solver.rows)
    if resume:
        _resume(net, task, run)
    else:
        _start(net, task, run, weights, keep_seen)
    log.info("Training %s on %s, into %s.", net.section.path, net.dev.describe(), run.folder)
    return run_updates(net, task, run, seed, progress, callback)
