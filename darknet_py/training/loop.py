"""The loop of a run: update and validate."""

import collections
import contextlib
import itertools
import time

import numpy as np

from darknet_py.arrays import ceil_div
from darknet_py.network import Network
from darknet_py.network.solver import learning_rate
from darknet_py.training.batch import own_passes
from darknet_py.training.batch_picture import picturing
from darknet_py.training.checkpointer import Checkpointer
from darknet_py.training.distributed.group import ProcessGroup
from darknet_py.training.folder import RunFolder
from darknet_py.training.own_files import newest
from darknet_py.training.signals import deferred_signals
from darknet_py.training.step import train_passes
from darknet_py.training.tasks.task import Callback, Result, Task, Update

# The last number of a seed keeps the random streams of one update apart. The tasks use 1, 3 and 4 for their data.
LAYER_STREAM = 2  # for dropout and the other layers that draw numbers


class TimeLeft:
    """An estimate from the recent updates, validation included. The first is left out, since it compiles kernels."""

    WINDOW = 1000  # updates

    def __init__(self) -> None:
        self.ends: collections.deque[float] = collections.deque(maxlen=self.WINDOW)

    def after_update(self, updates_left: int) -> float | None:
        self.ends.append(time.perf_counter())
        if len(self.ends) == 1:
            return None
        return (self.ends[-1] - self.ends[0]) / (len(self.ends) - 1) * updates_left


def _validation_interval(net: Network, task: Task) -> int:
    """In updates. A forward pass costs about a third of a step, so this keeps validation to a tenth of the run."""
    by_cost = ceil_div(3 * task.validation_rows, net.solver.batch * net.time_steps)
    return net.solver.test_interval or max(by_cost, net.solver.max_batches // 50, 20)


def run_updates(
    net: Network,
    task: Task,
    run: RunFolder,
    group: ProcessGroup,
    checkpointer: Checkpointer | None,
    average_loss: float,
    callback: Callback | None,
) -> Result:
    """Only rank 0 has a checkpointer and a callback. `average_loss` is the moving average so far, or 0."""
    solver = net.solver
    passes_per_update = len(own_passes(net))
    interval = _validation_interval(net, task)
    time_left = TimeLeft()
    metrics: dict[str, float] = {}
    stopping = False
    with deferred_signals() as signals, contextlib.closing(task.passes(net)) as samples:
        passes = picturing(samples, passes_per_update, net, run) if checkpointer else samples
        while net.updates < solver.max_batches and not stopping:
            net.rng = np.random.default_rng([solver.seed, net.updates, LAYER_STREAM])
            start = time.perf_counter()  # on Windows, `monotonic` ticks only every 16 ms
            total, rows = train_passes(net, itertools.islice(passes, passes_per_update), passes_per_update, images=True)
            seconds = time.perf_counter() - start
            seconds_left = time_left.after_update(solver.max_batches - net.updates)
            loss = total / rows
            average_loss = 0.9 * average_loss + 0.1 * loss if average_loss else loss  # as in Darknet
            metrics = {}
            if net.updates == solver.max_batches or net.updates % interval == 0:
                metrics = dict(zip(task.metrics, task.validate(net), strict=False))
            rate = learning_rate(solver, net.updates)
            update = Update(net.updates, loss, average_loss, rate, seconds, metrics, run.folder, seconds_left)
            if callback and checkpointer:
                try:
                    callback(net, update)
                except Exception:  # a way to stop early, or a closed pipe. The update itself is whole
                    checkpointer.after(update, stopping=True)
                    raise
            stopping = group.agree_to_stop(bool(signals))
            if checkpointer:
                checkpointer.after(update, stopping)
        net.ranks.barrier()  # no rank may end before the files are written
    weights = run.final if net.updates == solver.max_batches else run.last
    return Result(newest(weights), newest(run.best), net.updates, average_loss, metrics, net.section.path)
