"""Setting up a training run."""

from pathlib import Path

from darknet_py.arrays import ceil_div
from darknet_py.cfg import Section, read_cfg
from darknet_py.data.names import read_names, write_names
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.network import Network
from darknet_py.notices import log
from darknet_py.parser import build_network, outline_network
from darknet_py.settings import Solver
from darknet_py.training.classifier import Classification
from darknet_py.training.folder import RunFolder
from darknet_py.training.loop import run_updates
from darknet_py.training.step import check_trainable
from darknet_py.training.task import Result, Task


def set_batch(solver: Solver, batch: int) -> None:
    """A cfg with subdivisions keeps about as many rows in a pass, since its author chose them to fit memory."""
    if batch < 1:
        raise DarknetError(f"the batch must be at least 1, not {batch}")
    most = ceil_div(batch, solver.rows) if solver.subdivisions > 1 else 1
    solver.subdivisions = next(count for count in range(most, 0, -1) if batch % count == 0)
    solver.rows = batch // solver.subdivisions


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


def train(
    cfg: PathLike, weights: PathLike | None = None, *, data: PathLike | None = None, out: PathLike | None = None,
    max_batches: int | None = None, batch: int | None = None, size: tuple[int, int] | None = None, seed: int = 0,
    resume: bool = False, gpu: bool | None = None, device: int | None = None, progress: bool = False,
) -> Result:  # fmt: skip
    """All that the `train` verb does. `weights` start a new run; `resume` goes on with the run in `out`."""
    net = outline_network(read_cfg(cfg), train=True)
    check_trainable(net)
    net.solver.max_batches = net.solver.max_batches if max_batches is None else max_batches
    if batch is not None:
        set_batch(net.solver, batch)
    _check_schedule(net.solver, net.section)
    for key in net.augmentation.missing:
        log.warning("%s: %s is not implemented, so training goes without it", net.section.where(key), key)
    task: Task = Classification(net, data)
    run = RunFolder(Path(out or task.backup or "backup"), net.section.path.stem, task.metrics)
    if resume and weights:
        raise DarknetError(f"weights start a new run, and --resume goes on from {run.last}. Give only one of them")
    if resume and not run.last.exists():
        raise DarknetError(f"there is no run to resume: {run.last} is missing")
    build_network(net, run.last if resume else weights, gpu, device, seed, size, net.solver.rows)
    if resume:
        _resume(net, task, run)
    else:
        net.seen = net.updates = net.passes = 0
        run.start()
        if task.names:
            write_names(run.names, task.names)
    log.info("Training %s on %s, into %s.", net.section.path, net.dev.describe(), run.folder)
    return run_updates(net, task, run, seed, progress)
