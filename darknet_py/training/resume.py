"""Going on with a run from its checkpoint."""

import contextlib
import enum
from pathlib import Path
from typing import NamedTuple

from darknet_py.data.names import read_names
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.network import Network
from darknet_py.network.class_names import class_count, names_beside
from darknet_py.training.changes import check_data, check_network
from darknet_py.training.checkpoint import Options, Origin, State, load_state, read_hashes
from darknet_py.training.folder import RunFolder
from darknet_py.training.overrides import read_settings, write_settings
from darknet_py.training.tasks.task import EarlierTraining, Task


class Start(enum.Enum):
    """The point that training starts from."""

    NEW = enum.auto()  # update 0, with fresh or given weights
    FROM_WEIGHTS = enum.auto()  # as in Darknet: weights without a state go on where they were, unless they are finished
    RESUME = enum.auto()  # the run's checkpoint


class Progress(NamedTuple):
    average_loss: float = 0.0  # over the last few updates
    best: float | None = None  # merit of the best weights so far


def is_own_checkpoint(weights: PathLike | None, run: RunFolder) -> bool:
    return weights is not None and run.last.exists() and run.last.resolve() == Path(weights).resolve()


def saved_options(state: State | None, given: Options) -> Options:
    """The options that were given, and for the others those of the checkpoint."""
    if not state:
        return given
    saved = state.facts.options
    options = Options._make(old if new is None else new for new, old in zip(given, saved, strict=True))
    settings = read_settings(saved.settings) | read_settings(given.settings)
    return options._replace(settings=write_settings(settings))


def was_fitted(state: State | None, run: RunFolder) -> bool:
    """Whether the run of a published model has a cfg of its own."""
    return bool(state.facts.options.fitted) if state else run.cfg.is_file()


def is_unfinished(net: Network, updates: int) -> bool:
    """Whether so many updates are some of the schedule's, but not all."""
    return 0 < updates < net.solver.max_batches


def choose_start(net: Network, state: State | None, resume: bool, keep_seen: bool) -> Start:
    """`net` has its final max_batches. A state has the last word, as the weights' own count depends on the batch."""
    if resume:
        return Start.RESUME
    if state:
        return Start.RESUME if is_unfinished(net, state.facts.updates) else Start.NEW
    return Start.FROM_WEIGHTS if keep_seen else Start.NEW


def is_format_1(state: State | None) -> bool:
    return state is not None and state.facts.format_1


def read_earlier_training(
    net: Network, run: RunFolder, weights: PathLike | None, state: State | None, start: Start
) -> EarlierTraining:
    if start is Start.RESUME:
        names = read_names(run.names, class_count(net)) if run.names.exists() else []
        return EarlierTraining(names=tuple(names), is_resumed=True, format_1=is_format_1(state))
    path = names_beside(Path(weights), net.section.path) if weights else None
    with contextlib.suppress(DarknetError):  # a new run can do without them
        if path:
            return EarlierTraining(names=tuple(read_names(path)))
    return EarlierTraining()


def check_unchanged(net: Network, now: Origin, state: State | None, run: RunFolder) -> None:
    """State format 1 has no record to check against."""
    if state and state.facts.version > 1:
        check_network(net, state.facts.network, run.last)
        check_data(now.hashes, read_hashes(state), run.last)


def count_from_log(net: Network, run: RunFolder) -> None:
    """For a checkpoint without its state. The log's count of updates is right even if the batch has changed since."""
    net.updates = run.logged_updates(net.seen) or net.updates


def resume_run(net: Network, task: Task, run: RunFolder) -> Progress:
    """Restore the counters, the optimiser and the log. The last weights are loaded already."""
    facts = load_state(net, run)
    run.resume(net.seen)
    if net.updates >= net.solver.max_batches:
        raise DarknetError(f"{run.last} has had {net.updates} updates already. Raise --max-batches to go on")
    log.info("Resuming after update %d.", net.updates)
    if facts:
        return Progress(facts.average, facts.best)
    return Progress(0.0, max(map(task.merit, run.scores()), default=None))
