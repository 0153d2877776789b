"""The loop of a run: update, validate, record and save."""

import contextlib
import itertools
import operator
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from darknet_py.arrays import ceil_div
from darknet_py.network import Network
from darknet_py.notices import log
from darknet_py.settings import learning_rate
from darknet_py.training.chart import draw_chart
from darknet_py.training.folder import RunFolder
from darknet_py.training.step import train_passes
from darknet_py.training.task import Callback, Result, Task, Update
from darknet_py.weights import save_weights

SAVE_SECONDS = 120
CHART_SECONDS = 30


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
    net: Network, task: Task, run: RunFolder, seed: int, progress: bool, callback: Callback | None
) -> Result:
    from tqdm import tqdm

    solver, scores, shown, average = net.solver, list[float](), "", 0.0
    # A forward pass costs about a third of a step, so this keeps validation to a tenth of the run.
    interval = max(ceil_div(3 * task.validation_rows, solver.batch * net.time_steps), solver.max_batches // 50, 20)
    interval = solver.test_interval or interval
    best = max(map(task.merit, run.scores()), default=-np.inf)
    saved = drawn = now = time.monotonic()
    started = now - (run.rows[-1][2] if run.rows else 0)
    style: dict[str, Any] = {"bar_format": "{n}/{total} |{bar}| {desc} {remaining} left", "disable": not progress}
    style["mininterval"] = 0.1 if progress and sys.stderr.isatty() else 10  # a log file keeps every redraw
    with (
        _held_signals() as stop,
        contextlib.closing(task.passes(net, seed)) as passes,
        tqdm(initial=net.updates, total=solver.max_batches, **style) as bar,
    ):
        while net.updates < solver.max_batches and not stop:
            net.rng, before, seen = np.random.default_rng([seed, net.updates, 2]), time.monotonic(), net.seen
            loss = operator.truediv(*train_passes(net, itertools.islice(passes, solver.subdivisions), images=True))
            now, rate, done = time.monotonic(), learning_rate(solver, net.updates), net.updates == solver.max_batches
            average = 0.9 * average + 0.1 * loss if average else loss
            scores = task.validate(net) if done or net.updates % interval == 0 else []
            run.record([net.updates, net.seen, now - started, rate, loss, *scores])
            shown = f" {task.metrics[0]} {scores[0]:.3f}," if scores else shown
            speed = (net.seen - seen) / (now - before)
            bar.set_description_str(f"loss {average:.4g}, rate {rate:.2g},{shown} {speed:.0f} {task.unit}/s,", False)
            bar.update()
            if callback:
                metrics = dict(zip(task.metrics, scores, strict=False))
                callback(net, Update(net.updates, loss, average, rate, now - before, metrics, run.folder))
            if scores and task.merit(scores[0]) > best:
                best = task.merit(scores[0])
                save_weights(net, run.best)
            if solver.snapshot and net.updates % solver.snapshot == 0:
                save_weights(net, run.folder / f"{run.name}_{net.updates}.weights")
            if now > saved + SAVE_SECONDS and not done:
                save_weights(net, run.last)
                saved = time.monotonic()
            if now > drawn + CHART_SECONDS:
                draw_chart(run, solver.max_batches)
                drawn = time.monotonic()
        bar.close()
        finished = net.updates >= solver.max_batches
        for path in [run.last] + [run.final] * finished + [run.best] * (finished and not run.best.exists()):
            save_weights(net, path)
        if run.rows:
            draw_chart(run, solver.max_batches)
        if not finished:
            log.info("Stopped after update %d and saved %s. --resume goes on from there.", net.updates, run.last)
    metrics = dict(zip(task.metrics, scores, strict=False))
    return Result(run.final if finished else run.last, run.best, net.updates, average, metrics)
