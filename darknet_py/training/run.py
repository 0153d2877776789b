"""Setting up a training run."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.cfg import Section, read_cfg, read_sections
from darknet_py.conversion.caffe.solver import Recipe, read_recipe, solver_prefix
from darknet_py.conversion.named import ModelFiles, find_cfg, find_model
from darknet_py.data.names import names_text, read_names
from darknet_py.data.reader import backup_folder
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.network import Network, Purpose, purpose
from darknet_py.network.parser import build_network, outline_network
from darknet_py.training.batch import own_passes, set_batch
from darknet_py.training.checkpoint import COUNTERS, Options, find_state, load_state, optimizer_arrays, save_checkpoint
from darknet_py.training.checkpointer import Checkpointer
from darknet_py.training.distributed.group import process_group
from darknet_py.training.folder import RunFolder
from darknet_py.training.loop import run_updates
from darknet_py.training.step import check_trainable
from darknet_py.training.tasks.classifier import Autoencoding, Classification
from darknet_py.training.tasks.detector import BoxTask
from darknet_py.training.tasks.task import Callback, Result, Task
from darknet_py.training.tasks.text import TextTask

TASKS: dict[Purpose, Callable[[Network, Any], Task]] = {
    "classifier": Classification,
    "detector": BoxTask,
    "autoencoder": Autoencoding,
    "text model": TextTask,
}


def _outline(sections: list[Section], options: Options) -> Network:
    net = outline_network(sections, train=True)
    check_trainable(net)
    solver, section = net.solver, net.section
    solver.max_batches = solver.max_batches if options.max_batches is None else options.max_batches
    solver.seed = solver.seed if options.seed is None else options.seed
    if solver.max_batches < 1:
        raise DarknetError(
            f"{section.where('max_batches')}: max_batches must be at least 1. Set it, or give --max-batches"
        )
    if solver.burn_in >= solver.max_batches:
        log.info("The run ends within burn_in=%d, before the rate reaches learning_rate.", solver.burn_in)
    set_batch(net, options.batch)
    for key in net.augmentation.missing + ["mosaic"] * (net.augmentation.mosaic and purpose(net) != "detector"):
        log.warning("%s: %s is not implemented, so training goes without it", section.where(key), key)
    return net


def _as_before(run: RunFolder, given: Options) -> Options:
    found = find_state(run)
    pairs = zip(given, found[1].options if found else given, strict=True)
    return Options._make(old if new is None else new for new, old in pairs)


def _resume(net: Network, task: Task, run: RunFolder) -> tuple[float, float | None]:
    """Returns the average loss and the best merit so far."""
    if run.names.exists() and names_text(read_names(run.names)) != names_text(task.names):
        raise DarknetError(f"the run to resume had other classes: see {run.names}. Give the same --data as before")
    facts = load_state(net, run)
    run.resume(net.seen)
    if not facts and run.rows and run.rows[-1][1] == net.seen:  # the log is right even if the batch has changed since
        net.updates = int(run.rows[-1][0])
    if net.updates >= net.solver.max_batches:
        raise DarknetError(f"{run.last} has had {net.updates} updates already. Raise --max-batches to go on")
    log.info("Resuming after update %d.", net.updates)
    return (facts.average, facts.best) if facts else (0.0, max(map(task.merit, run.scores()), default=None))


def _count_from(net: Network, weights: PathLike | None, keep_seen: bool) -> None:
    if keep_seen and 0 < net.updates < net.solver.max_batches:
        log.info("%s has had %d updates, and goes on from there. -clear starts again at 0.", weights, net.updates)
        return
    if keep_seen and net.updates:
        log.info("%s has had all %d updates already, so this is a new run from it.", weights, net.solver.max_batches)
    net.seen = net.updates = net.passes = 0


def _follow_first_rank(net: Network) -> None:
    """Only rank 0 has read the run's files, so the others need no share in its disk."""
    for name in COUNTERS:
        setattr(net, name, net.ranks.first(getattr(net, name)))
    weights = [("", p.values, p.values_gpu) for l in net.layers for p in l.params] * (net.ranks.count > 1)
    for _, array, gpu in weights + (list(optimizer_arrays(net)) if net.adam_updates else []):
        net.ranks.spread(array)
        net.dev.push(array, gpu)


def _first_weights(recipe: Recipe, seed: int, folder: str) -> Path:
    with (path := Path(folder, "first.weights")).open("wb") as file:
        recipe.draft.write_weights(file, np.random.default_rng(seed))
    return path


def train(
    cfg: PathLike, weights: PathLike | None = None, *, data: PathLike | None = None, out: PathLike | None = None,
    max_batches: int | None = None, batch: int | None = None, size: tuple[int, int] | None = None,
    seed: int | None = None, resume: bool = False, gpu: bool | None = None, device: int | Sequence[int] | None = None,
    progress: bool = False, callback: Callback | None = None, keep_seen: bool = False,
) -> Result:  # fmt: skip
    """All that the `train` verb does. `weights` start a new run; `resume` goes on with the run in `out`.

    With `keep_seen`, weights that have not finished the schedule go on where they were, as in Darknet.
    """
    cfg, weights, _ = ModelFiles(find_cfg(cfg), weights, ()) if resume else find_model(cfg, weights)
    with process_group() as group, contextlib.ExitStack() as stack:
        leads, is_solver = group.ranks.rank == 0, Path(cfg).suffix.lower() == ".prototxt"
        prefix = solver_prefix(Path(cfg)) if is_solver else (backup_folder(data) or Path("backup")) / Path(cfg).stem
        run = RunFolder(Path(out or prefix.parent), prefix.name)
        if resume and weights:
            raise DarknetError(f"weights start a new run, and --resume goes on from {run.last}. Give only one of them")
        width, height = map(int, size) if size else (None, None)
        options = Options(os.path.abspath(data) if data else None, max_batches, batch, width, height, seed)
        options = group.ranks.first(_as_before(run, options) if resume and leads else options)
        data, size = data or options.data, (options.width, options.height) if options.width and options.height else None
        recipe, sources = None, dict[Path, bytes]()
        if is_solver:
            caffemodel = None if Path(weights or "").suffix == ".weights" else weights
            recipe, path = read_recipe(Path(cfg), caffemodel, data, size, options.seed), run.folder / f"{run.name}.cfg"
            weights, sources[path] = None if caffemodel else weights, recipe.draft.text().encode()
        net = _outline(read_sections(path, recipe.draft.text())[1:] if recipe else read_cfg(cfg), options)
        net.ranks, net.local_rank = group.ranks, group.local_rank
        task, rows = TASKS[purpose(net)](net, recipe.data if recipe else data), max(map(len, own_passes(net)))
        run.columns += task.metrics
        if leads:
            stack.enter_context(run.claimed())
        own = bool(
            keep_seen and weights and leads and run.last.exists() and run.last.resolve() == Path(weights).resolve()
        )
        with tempfile.TemporaryDirectory() as folder:
            first = run.last if resume else weights or (recipe and _first_weights(recipe, net.solver.seed, folder))
            first = first if leads else None
            build_network(net, first, gpu, group.own_device(device), net.solver.seed, size, rows, whole=resume or own)
        average, best, checkpointer = 0.0, None, None
        if leads and (resume or (own and 0 < net.updates < net.solver.max_batches)):
            average, best = _resume(net, task, run)
        elif leads:
            _count_from(net, weights, keep_seen)
            run.start(sources | ({run.names: names_text(task.names)} if task.names else {}), task.inputs)
            save_checkpoint(net, run, options, average, best)  # which shows that the disk has room for one
        _follow_first_rank(net)
        where = net.dev.describe() + f", in each of {group.ranks.count} ranks" * (group.ranks.count > 1)
        log.info("Training %s on %s, into %s.", net.section.path, where, run.folder)
        if leads:
            checkpointer = Checkpointer(net, task, run, options, best, progress)
            stack.callback(checkpointer.bar.close)
        return run_updates(net, task, run, group, checkpointer, group.ranks.first(average), callback if leads else None)
