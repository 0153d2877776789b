"""Going on with a run from its checkpoint."""

from typing import NamedTuple

from darknet_py.data.names import names_text, read_names
from darknet_py.errors import DarknetError, log
from darknet_py.network import Network
from darknet_py.training.checkpoint import Options, find_state, load_state
from darknet_py.training.folder import RunFolder
from darknet_py.training.overrides import read_settings, write_settings
from darknet_py.training.tasks.task import Task


class Progress(NamedTuple):
    average: float = 0.0  # of the last few losses
    best: float | None = None  # merit of the best weights so far


def saved_options(run: RunFolder, given: Options) -> Options:
    """The options that were given, and for the others those of the checkpoint."""
    found = find_state(run)
    if not found:
        return given
    _, facts = found
    options = Options._make(old if new is None else new for new, old in zip(given, facts.options, strict=True))
    settings = read_settings(facts.options.settings) | read_settings(given.settings)
    return options._replace(settings=write_settings(settings))


def resume_run(net: Network, task: Task, run: RunFolder) -> Progress:
    """Restore the counters, the optimiser and the log. The last weights are loaded already."""
    if run.names.exists() and names_text(read_names(run.names)) != names_text(task.names):
        raise DarknetError(f"the run to resume had other classes: see {run.names}. Give the same --data as before")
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
