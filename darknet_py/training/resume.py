"""Going on with a run from its checkpoint."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from darknet_py.data.names import read_names
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.network import Network
from darknet_py.network.class_names import class_count, names_beside
from darknet_py.training.changes import check_data, check_network
from darknet_py.training.checkpoint import Options, Origin, State, load_state, read_marks
from darknet_py.training.folder import RunFolder
from darknet_py.training.overrides import read_settings, write_settings
from darknet_py.training.tasks.task import History, Task


class Progress(NamedTuple):
    average: float = 0.0  # of the last few losses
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


def read_history(net: Network, run: RunFolder, weights: PathLike | None, state: State | None, resume: bool) -> History:
    if resume or state:
        names = read_names(run.names, class_count(net)) if run.names.exists() else []
        return History(tuple(names), True, bool(state and state.facts.split_by_position))
    path = names_beside(Path(weights), net.section.path) if weights else None
    with contextlib.suppress(DarknetError):  # a new run can do without them
        if path:
            return History(tuple(read_names(path)))
    return History()


def check_unchanged(net: Network, now: Origin, state: State | None, run: RunFolder) -> None:
    """State format 1 has no record to check against."""
    if state and state.facts.version > 1:
        check_network(net, state.facts.network, run.last)
        check_data(now.marks, read_marks(state), run.last)


def resume_run(net: Network, task: Task, run: RunFolder) -> Progress:
    """Restore the counters, the optimiser and the log. The last weights are loaded already."""
    facts = load_state(net, run)
    run.resume(net.seen)
    if not facts and run.rows:
        update, seen = run.rows[-1][:2]
        if seen == net.seen:  # the log's count is right even if the batch has changed since
            net.updates = int(update)
    if net.updates >= net.solver.max_batches:
        raise DarknetError(f"{run.last} has had {net.updates} updates already. Raise --max-batches to go on")
    log.info("Resuming after update %d.", net.updates)
    if facts:
        return Progress(facts.average, facts.best)
    return Progress(0.0, max(map(task.merit, run.scores()), default=None))
