"""Setting up a training run: its folder, network and data, and the point that it starts from."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from darknet_py.cfg import Section
from darknet_py.conversion.named import PRETRAINED, model_to_fit
from darknet_py.data.examples import ExampleSet
from darknet_py.data.names import names_text
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.network import Network, Purpose, purpose
from darknet_py.network.parser import build_network, parse_network
from darknet_py.scalars import plain_numbers
from darknet_py.training.batch import own_passes, set_batch
from darknet_py.training.changes import describe_network
from darknet_py.training.checkpoint import COUNTERS, Options, Origin, find_state, optimizer_arrays, save_checkpoint
from darknet_py.training.checkpointer import Checkpointer
from darknet_py.training.distributed.group import ProcessGroup, process_group
from darknet_py.training.folder import RunFolder
from darknet_py.training.inputs import (
    RunInputs,
    find_files,
    first_weights,
    kept_cfg,
    made_inputs,
    read_inputs,
    resumed_inputs,
    run_folder,
)
from darknet_py.training.loop import run_updates
from darknet_py.training.overrides import (
    Overrides,
    override,
    read_overrides,
    read_settings,
    updates_for,
    write_settings,
)
from darknet_py.training.resume import (
    Progress,
    Start,
    check_unchanged,
    choose_start,
    count_from_log,
    is_format_1,
    is_own_checkpoint,
    is_unfinished,
    read_earlier_training,
    resume_run,
    saved_options,
    was_fitted,
)
from darknet_py.training.step import check_trainable
from darknet_py.training.tasks.classifier import Autoencoding, Classification
from darknet_py.training.tasks.detector import BoxTask
from darknet_py.training.tasks.examples import ExampleTask
from darknet_py.training.tasks.images import ImageTask
from darknet_py.training.tasks.task import Callback, EarlierTraining, Result, Task
from darknet_py.training.tasks.text import TextTask
from darknet_py.training.template import fit_cfg

TASKS: dict[Purpose, Callable[[Network, Any, EarlierTraining], Task]] = {
    "classifier": Classification,
    "detector": BoxTask,
    "autoencoder": Autoencoding,
    "text model": TextTask,
}


def _given_options(data: PathLike | None, size: tuple[int, int] | None, seed: int | None, given: Overrides) -> Options:
    return Options(
        data=os.path.abspath(data) if data else None,
        max_batches=given.max_batches,
        batch=given.batch,
        width=int(size[0]) if size else None,
        height=int(size[1]) if size else None,
        seed=seed,
        settings=write_settings(given.settings),
    )


def _parse_for_training(
    sections: list[Section], options: Options, group: ProcessGroup, gpu: bool | None, device: int | Sequence[int] | None
) -> Network:
    """The network without its memory, and with the options in place of the cfg's values."""
    override(sections[0], read_settings(options.settings))
    net = parse_network(sections, True, gpu, group.own_device(device), group.local_rank)
    check_trainable(net)
    net.ranks = group.ranks
    solver = net.solver
    if options.max_batches is not None:
        solver.max_batches = options.max_batches
    if options.seed is not None:
        solver.seed = options.seed
    set_batch(net, options.batch)
    if net.augmentation.cutmix and purpose(net) == "detector":
        log.warning("%s: cutmix is for classifiers, so training goes without it", net.section.where("cutmix"))
    return net


def _make_task(net: Network, inputs: RunInputs, earlier: EarlierTraining) -> Task:
    if isinstance(inputs.data, ExampleSet):
        return ExampleTask(net, inputs.data)
    return TASKS[purpose(net)](net, inputs.data, earlier)


def _set_length(net: Network, task: Task, epochs: float | None) -> None:
    solver = net.solver
    if epochs is not None:
        if not isinstance(task, ImageTask | ExampleTask):
            raise DarknetError("--epochs counts images. For a text, give --max-batches")
        solver.max_batches = updates_for(epochs, task.train.size, solver.batch * net.time_steps)
    if solver.max_batches < 1:
        where = net.section.where("max_batches")
        raise DarknetError(f"{where}: max_batches must be at least 1. Set it, or give --max-batches or --epochs")


def _set_counters(net: Network, keep: bool, keep_seen: bool, weights: PathLike | None) -> None:
    """For a run that does not resume: `keep` those that the weights were loaded with, or start at 0."""
    if keep:
        log.info("%s has had %d updates, and goes on from there. -clear starts again at 0.", weights, net.updates)
        return
    if keep_seen and net.updates:
        log.info("%s has had all %d updates already, so this is a new run from it.", weights, net.solver.max_batches)
    net.seen = 0
    net.updates = 0
    net.passes = 0


def _start_run(net: Network, task: Task, run: RunFolder, inputs: RunInputs) -> None:
    """Move an earlier run away, and write the first files."""
    files = dict(inputs.files)
    if task.names:
        files[run.names] = names_text(task.names)
    run.start(files, task.inputs, net.section.path)


def _broadcast_state(net: Network) -> None:
    """Send rank 0's counters, weights and optimiser state to every rank's device. Only rank 0 has read the run's
    files, so the others need not share its disk."""
    for name in COUNTERS:
        setattr(net, name, net.ranks.broadcast(getattr(net, name)))
    if net.ranks.count == 1:
        return
    tensors = [p.values for l in net.layers for p in l.params]
    if net.adam_updates:
        tensors += [tensor for _, tensor in optimizer_arrays(net)]
    for tensor in tensors:
        with tensor.editing() as array:
            net.ranks.broadcast_array(array)


def _announce(net: Network, run: RunFolder) -> None:
    if net.solver.burn_in >= net.solver.max_batches:
        log.info("The run ends within burn_in=%d, before the rate reaches learning_rate.", net.solver.burn_in)
    where = net.dev.describe()
    if net.ranks.count > 1:
        where += f", in each of {net.ranks.count} ranks"
    log.info("Training %s on %s, into %s.", net.section.path, where, run.folder)


@plain_numbers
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
    model_name = None if resume else model_to_fit(cfg, weights)
    is_published = model_to_fit(cfg, PRETRAINED) is not None
    cfg, weights = find_files(cfg, weights, resume)
    with process_group() as group, contextlib.ExitStack() as stack:
        ranks = group.ranks
        is_leader = ranks.rank == 0  # the one rank that reads and writes the run's files

        # The run's folder, and its options. Darknet's commands resume by naming the run's own checkpoint.
        run = run_folder(cfg, data, out)
        if resume:
            weights = run.last
        from_checkpoint = ranks.broadcast(resume or (keep_seen and is_own_checkpoint(weights, run)))
        state = find_state(run) if is_leader and from_checkpoint else None
        uses_kept_cfg = ranks.broadcast(from_checkpoint and is_published and was_fitted(state, run))
        fitted = bool(model_name) or uses_kept_cfg or run.cfg.resolve() == Path(cfg).resolve()
        options = _given_options(data, size, seed, given)
        if resume:
            options = saved_options(state, options)
        options = ranks.broadcast(options._replace(fitted=fitted or None))
        data = data or options.data

        # The network's shapes, from a published model, from the run itself, or from a cfg or solver.
        if model_name:
            text, dataset = fit_cfg(model_name, data, options.size, given, freeze=None)
            inputs = made_inputs(text, weights, dataset, run)
        elif uses_kept_cfg:
            inputs = made_inputs(kept_cfg(run, ranks), weights, data, run)
        elif resume:
            inputs = resumed_inputs(cfg, weights, data, options, run, ranks)
        else:
            inputs = read_inputs(cfg, weights, data, options, run)
        net = _parse_for_training(inputs.sections, options, group, gpu, device)

        # The point that training starts from. That can depend on the schedule's length, and so on the data's size.
        if epochs is not None and ranks.broadcast(state is not None and not resume):
            split = EarlierTraining(format_1=ranks.broadcast(is_format_1(state)))
            _set_length(net, _make_task(net, inputs, split), epochs)
        start = ranks.broadcast(choose_start(net, state, resume, keep_seen))

        # The data. Most mistakes have shown by the end of this, before anything is allocated or written.
        earlier = read_earlier_training(net, run, inputs.weights, state, start) if is_leader else EarlierTraining()
        earlier = ranks.broadcast(earlier)
        task = _make_task(net, inputs, earlier)
        net.names = task.names
        run.columns += task.metrics
        _set_length(net, task, epochs)
        if epochs is not None:
            options = options._replace(max_batches=net.solver.max_batches)
        if is_leader:
            origin = Origin(options, describe_network(net), task.hashes(), earlier.format_1)
            if start is Start.RESUME:
                check_unchanged(net, origin, state, run)
            stack.enter_context(run.claimed())

        # The network's memory and weights.
        largest_pass = max(len(rows) for rows in own_passes(net))
        with first_weights(net, inputs) as path:
            build_network(net, path, net.solver.seed, options.size, largest_pass, ignore_dontload=from_checkpoint)

        # The counters, the optimiser and the run's files.
        so_far = Progress()
        if is_leader:
            if from_checkpoint and not state:
                count_from_log(net, run)
            goes_on = start is Start.FROM_WEIGHTS and is_unfinished(net, net.updates)
            if start is Start.RESUME or (goes_on and from_checkpoint):
                so_far = resume_run(net, task, run)
            else:
                _set_counters(net, goes_on, keep_seen, inputs.weights)
                _start_run(net, task, run, inputs)
                save_checkpoint(net, run, origin, so_far.average_loss, so_far.best)  # to show that the disk has room
        _broadcast_state(net)
        average_loss = ranks.broadcast(so_far.average_loss)
        _announce(net, run)

        if not is_leader:
            return run_updates(net, task, run, group, None, average_loss, None)
        checkpointer = Checkpointer(net, task, run, origin, so_far.best, progress)
        stack.callback(checkpointer.bar.close)
        return run_updates(net, task, run, group, checkpointer, average_loss, callback)
