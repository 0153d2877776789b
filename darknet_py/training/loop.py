"""The loop of a run: update and validate."""

import contextlib
import itertools
import operator
import signal
import threading
import time
from collections.abc import Iterator

import numpy as np

from darknet_py.arrays import ceil_div
from darknet_py.network import Network
from darknet_py.network.solver import learning_rate
from darknet_py.training.batch import own_passes
from darknet_py.training.checkpointer import Checkpointer
from darknet_py.training.distributed.group import ProcessGroup
from darknet_py.training.folder import RunFolder
from darknet_py.training.step import train_passes
from darknet_py.training.tasks.task import Callback, Result, Task, Update


@contextlib.contextmanager
def _held_signals() -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM waits for the end of the update, and is then passed on. A second acts at once."""
    caught: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    old = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}
    old = {number: handler for number, handler in old.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in old.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        caught.append(number)
        restore()

    for number in old:
        signal.signal(number, hold)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])


def run_updates(
    net: Network,
    task: Task,
    run: RunFolder,
    group: ProcessGroup,
    checkpointer: Checkpointer | None,
    average: float,
    callback: Callback | None,
) -> Result:
    solver, stopping, metrics, count = net.solver, False, dict[str, float](), len(own_passes(net))
    # A forward pass costs about a third of a step, so this keeps validation to a tenth of the run.
    interval = max(ceil_div(3 * task.validation_rows, solver.batch * net.time_steps), solver.max_batches // 50, 20)
    with _held_signals() as signals, contextlib.closing(task.passes(net)) as passes:
        while net.updates < solver.max_batches and not stopping:
            net.rng, before = np.random.default_rng([solver.seed, net.updates, 2]), time.monotonic()
            loss = operator.truediv(*train_passes(net, itertools.islice(passes, count), count, images=True))
            seconds, average = time.monotonic() - before, 0.9 * average + 0.1 * loss if average else loss
            due = net.updates == solver.max_batches or net.updates % (solver.test_interval or interval) == 0
            metrics = dict(zip(task.metrics, task.validate(net) if due else [], strict=False))
            update = Update(
                net.updates, loss, average, learning_rate(solver, net.updates), seconds, metrics, run.folder
            )
            if callback:
                callback(net, update)
            stopping = group.agree_to_stop(bool(signals))
            if checkpointer:
                checkpointer.after(update, stopping)
        net.ranks.first(None)  # no rank may end before the files are written
    return Result(
        run.final if net.updates == solver.max_batches else run.last,
        run.best,
        net.updates,
        average,
        metrics,
        net.section.path,
    )
