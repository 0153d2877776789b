"""What rank 0 does after each update: show it, log it, and save."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from darknet_py.errors import FileInUseError, log
from darknet_py.network import Network
from darknet_py.network.weights import write_weights
from darknet_py.training.chart import draw_chart
from darknet_py.training.checkpoint import Origin, save_checkpoint
from darknet_py.training.distributed.open_mpi import is_open_mpi
from darknet_py.training.folder import COLUMNS, RunFolder
from darknet_py.training.own_files import newest, staged
from darknet_py.training.tasks.task import Task, Update

SAVE_SECONDS = 120.0
CHART_SECONDS = 30.0
# Open MPI kills its ranks at once on Ctrl-C or SIGTERM. There, saves come as often as a fiftieth of the time allows.
OPEN_MPI_SAVE_SECONDS = 5.0
WORK_PER_SAVE = 50


@contextlib.contextmanager
def _unless_in_use() -> Iterator[None]:
    """For a file that will be written again. This happens only if its staged version is open elsewhere too."""
    try:
        yield
    except FileInUseError as error:
        log.warning("%s. The run goes on.", error)


def _save_interval(seconds_to_save: float) -> float:
    if is_open_mpi():
        return min(SAVE_SECONDS, max(OPEN_MPI_SAVE_SECONDS, WORK_PER_SAVE * seconds_to_save))
    return SAVE_SECONDS


class Checkpointer:
    def __init__(self, net: Network, task: Task, run: RunFolder, origin: Origin, best: float | None, progress: bool):
        from darknet_py.progress import Bar

        self.net = net
        self.task = task
        self.run = run
        self.origin = origin
        self.best = best  # merit of the best weights
        self.metric_text = ""  # of the last validation
        now = time.perf_counter()
        self.save_due = now + _save_interval(0)
        self.drawn_at = now
        self.started_at = now - (run.rows[-1][COLUMNS.index("seconds")] if run.rows else 0)
        self.bar = Bar(
            initial=net.updates,
            total=net.solver.max_batches,
            bar_format="{n}/{total} |{bar}| {desc}",
            disable=not progress,
            mininterval=0.1 if progress and sys.stderr.isatty() else 10,  # a log file keeps every redraw
        )

    def _show(self, u: Update) -> None:
        if u.metrics:
            name, score = next(iter(u.metrics.items()))
            self.metric_text = f", {name} {score:.3f}"
        text = f"loss {u.average:.4g}, rate {u.rate:.2g}{self.metric_text}"
        if u.seconds_left is not None:
            speed = self.net.solver.batch * self.net.time_steps / u.seconds
            text += f", {speed:.0f} {self.task.unit}/s, {self.bar.format_interval(u.seconds_left)} left"
        self.bar.set_description_str(text, refresh=False)
        self.bar.update()

    def _save_weights(self, path: Path) -> None:
        with self.net.lock, self.run.own.writing(path) as file:
            write_weights(self.net, file, path)

    def _save_checkpoint(self, u: Update) -> None:
        save_checkpoint(self.net, self.run, self.origin, u.average, self.best)

    def _draw_chart(self) -> None:
        with _unless_in_use():
            draw_chart(self.run, self.net.solver.max_batches)
        self.drawn_at = time.perf_counter()

    def after(self, u: Update, stopping: bool) -> None:
        """The checkpoint follows the other weights, so that a run which resumes from it has missed none."""
        solver = self.net.solver
        scores = list(u.metrics.values())
        self.run.own.commit_waiting()
        self.run.record([u.number, self.net.seen, time.perf_counter() - self.started_at, u.rate, u.loss, *scores])
        self._show(u)
        if scores and (self.best is None or self.task.merit(scores[0]) > self.best):
            with _unless_in_use():
                self._save_weights(self.run.best)
                self.best = float(self.task.merit(scores[0]))
        if solver.snapshot and u.number % solver.snapshot == 0:
            self._save_weights(self.run.snapshot(u.number))
        if stopping or u.number == solver.max_batches:
            self._end(u)
            return
        now = time.perf_counter()
        if now > self.save_due:
            with _unless_in_use():
                self._save_checkpoint(u)
            self.save_due = time.perf_counter() + _save_interval(time.perf_counter() - now)
        if time.perf_counter() > self.drawn_at + CHART_SECONDS:
            self._draw_chart()

    def _end(self, u: Update) -> None:
        run = self.run
        finished = u.number == self.net.solver.max_batches
        if finished:
            self._save_weights(run.final)
            if self.best is None:  # there was nothing to validate on
                self._save_weights(run.best)
        self._save_checkpoint(u)
        self._draw_chart()
        self.bar.close()
        run.own.commit_waiting(wait=True)
        for path in sorted(run.own.waiting):
            log.warning("%s was open in another program and is out of date. Its new version is %s.", path, staged(path))
        if run.logged < len(run.rows):
            log.warning("%s was open in another program, and lacks the last rows.", newest(run.log))
        if not finished:
            log.info("Stopped after update %d and saved %s. --resume goes on from there.", u.number, newest(run.last))
