"""Setting up a training run: its folder, network and data, and the point that it starts from."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.cfg import Section, read_cfg, read_sections
from darknet_py.conversion.caffe.solver import keep_preprocessing, read_recipe, solver_prefix
from darknet_py.conversion.draft import Draft
from darknet_py.conversion.named import find_cfg, find_model, model_to_fit, names_weights
from darknet_py.data.names import names_text
from darknet_py.data.reader import Source, backup_folder
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_text
from darknet_py.network import Network, Purpose, purpose
from darknet_py.network.parser import build_network, outline_network
from darknet_py.training.batch import own_passes, set_batch
from darknet_py.training.checkpoint import COUNTERS, Options, optimizer_arrays, save_checkpoint
from darknet_py.training.checkpointer import Checkpointer
from darknet_py.training.distributed.group import process_group
from darknet_py.training.folder import RunFolder
from darknet_py.training.loop import run_updates
from darknet_py.training.overrides import (
    override,
    read_overrides,
    read_settings,
    updates_for,
    write_settings,
)
from darknet_py.training.resume import Progress, resume_run, saved_options
from darknet_py.training.step import check_trainable
from darknet_py.training.tasks.classifier import Autoencoding, Classification
from darknet_py.training.tasks.detector import BoxTask
from darknet_py.training.tasks.images import ImageTask
from darknet_py.training.tasks.task import Callback, Result, Task
from darknet_py.training.tasks.text import TextTask
from darknet_py.training.template import fit_cfg

TASKS: dict[Purpose, Callable[[Network, Any], Task]] = {
    "classifier": Classification,
    "detector": BoxTask,
    "autoencoder": Autoencoding,
    "text model": TextTask,
}


@dataclass
class RunInputs:
    """What a run is made from, whether a cfg or a Caffe solver gave it."""

    sections: list[Section]  # [net] and the layers
    weights: PathLike | None
    data: Source
    files: dict[Path, bytes] = field(default_factory=dict)  # for a new run to write, such as a cfg made for it
    draft: Draft | None = None  # a solver's network, which holds its first weights


def _is_solver(cfg: PathLike) -> bool:
    return Path(cfg).suffix.lower() == ".prototxt"


def _run_folder(cfg: PathLike, data: PathLike | None, out: PathLike | None) -> RunFolder:
    if _is_solver(cfg):
        prefix = solver_prefix(Path(cfg))
        return RunFolder(Path(out or prefix.parent), prefix.name)
    return RunFolder(Path(out or backup_folder(data) or "backup"), Path(cfg).stem)


def _read_inputs(
    cfg: PathLike, weights: PathLike | None, data: PathLike | None, options: Options, run: RunFolder
) -> RunInputs:
    if not _is_solver(cfg):
        return RunInputs(read_cfg(cfg), weights, data)
    caffemodel = None
    if weights and Path(weights).suffix != ".weights":
        caffemodel = weights
        weights = None
    recipe = read_recipe(Path(cfg), caffemodel, data, options.size, options.seed)
    return RunInputs(
        recipe.draft.sections(run.cfg), weights, recipe.data, recipe.draft.cfg_files(run.cfg), recipe.draft
    )


def _fitted_inputs(text: str, weights: PathLike | None, data: Source, run: RunFolder) -> RunInputs:
    """For a published model's cfg that was fitted to the data."""
    return RunInputs(read_sections(run.cfg, text)[1:], weights, data, {run.cfg: text.encode()})


def _outline(sections: list[Section], options: Options) -> Network:
    """The network without its memory, and with the options in place of the cfg's values."""
    override(sections[0], read_settings(options.settings))
    net = outline_network(sections, train=True)
    check_trainable(net)
    solver = net.solver
    if options.max_batches is not None:
        solver.max_batches = options.max_batches
    if options.seed is not None:
        solver.seed = options.seed
    set_batch(net, options.batch)
    if net.augmentation.cutmix and purpose(net) == "detector":
        log.warning("%s: cutmix is for classifiers, so training goes without it", net.section.where("cutmix"))
    return net


def _set_length(net: Network, task: Task, epochs: float | None) -> None:
    solver = net.solver
    if epochs is not None:
        if not isinstance(task, ImageTask):
            raise DarknetError("--epochs counts images. For a text, give --max-batches")
        solver.max_batches = updates_for(epochs, task.train.size, solver.batch * net.time_steps)
    if solver.max_batches < 1:
        where = net.section.where("max_batches")
        raise DarknetError(f"{where}: max_batches must be at least 1. Set it, or give --max-batches or --epochs")
    if solver.burn_in >= solver.max_batches:
        log.info("The run ends within burn_in=%d, before the rate reaches learning_rate.", solver.burn_in)


def _is_own_checkpoint(weights: PathLike | None, run: RunFolder) -> bool:
    return weights is not None and run.last.exists() and run.last.resolve() == Path(weights).resolve()


@contextlib.contextmanager
def _first_weights(net: Network, inputs: RunInputs, run: RunFolder, resume: bool) -> Iterator[PathLike | None]:
    """The file to load, or None for fresh weights. Only rank 0 loads one."""
    if net.ranks.rank > 0:
        yield None
    elif resume:
        yield run.last
    elif inputs.weights or not inputs.draft:
        yield inputs.weights
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "first.weights")
            with path.open("wb") as file:
                inputs.draft.write_weights(file, np.random.default_rng(net.solver.seed))
            yield path


def _is_unfinished(net: Network) -> bool:
    """Whether the loaded weights have had some of the schedule's updates, but not all."""
    return 0 < net.updates < net.solver.max_batches


def _start_run(net: Network, task: Task, run: RunFolder, inputs: RunInputs, keep_seen: bool) -> None:
    """Set the counters of a new run, and write its first files."""
    if keep_seen and _is_unfinished(net):
        advice = "-clear starts again at 0."
        log.info("%s has had %d updates, and goes on from there. %s", inputs.weights, net.updates, advice)
    else:
        if keep_seen and net.updates:
            updates = net.solver.max_batches
            log.info("%s has had all %d updates already, so this is a new run from it.", inputs.weights, updates)
        net.seen = 0
        net.updates = 0
        net.passes = 0
    files = dict(inputs.files)
    if task.names:
        files[run.names] = names_text(task.names)
    run.start(files, task.inputs)


def _broadcast_state(net: Network) -> None:
    """Send rank 0's counters, weights and optimiser state to every rank's device. Only rank 0 has read the run's
    files, so the others need not share its disk."""
    for name in COUNTERS:
        setattr(net, name, net.ranks.first(getattr(net, name)))
    arrays = []
    if net.ranks.count > 1:
        arrays += [(p.values, p.values_gpu) for l in net.layers for p in l.params]
    if net.adam_updates:
        arrays += [(array, array_gpu) for _, array, array_gpu in optimizer_arrays(net)]
    for array, array_gpu in arrays:
        net.ranks.spread(array)
        net.dev.push(array, array_gpu)


def _announce(net: Network, run: RunFolder) -> None:
    where = net.dev.describe()
    if net.ranks.count > 1:
        where += f", in each of {net.ranks.count} ranks"
    log.info("Training %s on %s, into %s.", net.section.path, where, run.folder)


def train(
    cfg: PathLike, weights: PathLike | None = None, *, data: PathLike | None = None, out: PathLike | None = None,
    max_batches: int | None = None, batch: int | None = None, size: tuple[int, int] | None = None,
    epochs: float | None = None, lr: float | None = None, set: Mapping[str, object] | None = None,
    seed: int | None = None, resume: bool = False, gpu: bool | None = None, device: int | Sequence[int] | None = None,
    progress: bool = False, callback: Callback | None = None, keep_seen: bool = False,
) -> Result:  # fmt: skip
    """All that the `train` verb does. `weights` start a new run; `resume` goes on with the run in `out`.

    `set` holds keys of [net]. A published model with its own weights is first fitted to the data, as by `new_cfg`.
    With `keep_seen`, weights that have not finished the schedule go on where they were, as in Darknet.
    """
    given = read_overrides(batch, max_batches, epochs, lr, set)
    model = None if resume else model_to_fit(cfg, weights)
    if resume:
        cfg = find_cfg(cfg)
        weights = None if names_weights(weights) else weights  # so that the first command can be repeated
    else:
        cfg, weights, _ = find_model(cfg, weights)
    with process_group() as group, contextlib.ExitStack() as stack:
        is_leader = group.ranks.rank == 0  # the one rank that reads and writes the run's files

        # The run's folder and options.
        run = _run_folder(cfg, data, out)
        if resume and weights:
            raise DarknetError(f"weights start a new run, and --resume goes on from {run.last}. Give only one of them")
        width, height = map(int, size) if size else (None, None)
        options = Options(os.path.abspath(data) if data else None, given.max_batches, given.batch, width, height, seed)
        options = options._replace(settings=write_settings(given.settings), fitted=True if model else None)
        if resume and is_leader:
            options = saved_options(run, options)
        options = group.ranks.first(options)

        # The network's shapes and the data. Most mistakes show here, before anything is allocated or written.
        data = data or options.data
        if model:
            text, dataset = fit_cfg(model, data, options.size, given, freeze=None)
            inputs = _fitted_inputs(text, weights, dataset, run)
        elif options.fitted:
            inputs = _fitted_inputs(group.ranks.first(read_text(run.cfg) if is_leader else ""), None, data, run)
        else:
            inputs = _read_inputs(cfg, weights, data, options, run)
        if resume and inputs.draft:
            earlier_cfg = group.ranks.first(read_text(run.cfg) if is_leader and run.cfg.is_file() else "")
            keep_preprocessing(inputs.sections[0], earlier_cfg)
        net = _outline(inputs.sections, options)
        net.ranks = group.ranks
        net.local_rank = group.local_rank
        task = TASKS[purpose(net)](net, inputs.data)
        _set_length(net, task, epochs)
        if epochs is not None:
            options = options._replace(max_batches=net.solver.max_batches)
        rows = max(len(rows) for rows in own_passes(net))
        run.columns += task.metrics
        if is_leader:
            stack.enter_context(run.claimed())

        # The network's memory and weights. Darknet's commands resume by naming the run's own checkpoint.
        from_checkpoint = resume or (keep_seen and _is_own_checkpoint(inputs.weights, run))
        with _first_weights(net, inputs, run, resume) as first:
            own_device = group.own_device(device)
            build_network(net, first, gpu, own_device, net.solver.seed, options.size, rows, whole=from_checkpoint)

        # The point that training starts from.
        so_far = Progress()
        if is_leader and (resume or (from_checkpoint and _is_unfinished(net))):
            so_far = resume_run(net, task, run)
        elif is_leader:
            _start_run(net, task, run, inputs, keep_seen)
            save_checkpoint(net, run, options, so_far.average, so_far.best)  # which shows that the disk has room
        _broadcast_state(net)
        average = group.ranks.first(so_far.average)
        _announce(net, run)

        if not is_leader:
            return run_updates(net, task, run, group, None, average, None)
        checkpointer = Checkpointer(net, task, run, options, so_far.best, progress)
        stack.callback(checkpointer.bar.close)
        return run_updates(net, task, run, group, checkpointer, average, callback)
