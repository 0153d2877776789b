"""What rank 0 does after each update: show it, log it, and save."""

import sys
import time
from typing import Any

from darknet_py.errors import log
from darknet_py.network import Network
from darknet_py.network.weights import save_weights
from darknet_py.training.chart import draw_chart
from darknet_py.training.checkpoint import Options, save_checkpoint
from darknet_py.training.folder import RunFolder
from darknet_py.training.tasks.task import Task, Update

SAVE_SECONDS = 120.0
CHART_SECONDS = 30.0


class Checkpointer:
    def __init__(self, net: Network, task: Task, run: RunFolder, options: Options, best: float | None, progress: bool):
        from tqdm import tqdm

        self.net, self.task, self.run, self.options, self.best, self.shown = net, task, run, options, best, ""
        self.saved = self.drawn = time.monotonic()
        self.started = self.saved - (run.rows[-1][2] if run.rows else 0)
        style: dict[str, Any] = {"bar_format": "{n}/{total} |{bar}| {desc} {remaining} left", "disable": not progress}
        style["mininterval"] = 0.1 if progress and sys.stderr.isatty() else 10  # a log file keeps every redraw
        self.bar = tqdm(initial=net.updates, total=net.solver.max_batches, **style)

    def _show(self, u: Update) -> None:
        self.shown = next((f" {name} {score:.3f}," for name, score in u.metrics.items()), self.shown)
        speed = f"{self.net.solver.batch * self.net.time_steps / u.seconds:.0f} {self.task.unit}/s"
        self.bar.set_description_str(f"loss {u.average:.4g}, rate {u.rate:.2g},{self.shown} {speed},", False)
        self.bar.update()

    def after(self, u: Update, stopping: bool) -> None:
        """The checkpoint follows the other weights, so that a run which resumes from it has missed none."""
        net, run, scores, finished = (
            self.net,
            self.run,
            list(u.metrics.values()),
            u.number == self.net.solver.max_batches,
        )
        run.record([u.number, net.seen, time.monotonic() - self.started, u.rate, u.loss, *scores])
        self._show(u)
        if scores and (self.best is None or self.task.merit(scores[0]) > self.best):
            self.best = float(self.task.merit(scores[0]))
            save_weights(net, run.best)
        numbered = net.solver.snapshot and u.number % net.solver.snapshot == 0
        paths = [run.folder / f"{run.name}_{u.number}.weights"] if numbered else []
        for path in paths + [run.final] * finished + [run.best] * (finished and self.best is None):
            save_weights(net, path)
        if finished or stopping or time.monotonic() > self.saved + SAVE_SECONDS:
            save_checkpoint(net, run, self.options, u.average, self.best)
            self.saved = time.monotonic()
        if finished or stopping or time.monotonic() > self.drawn + CHART_SECONDS:
            draw_chart(run, net.solver.max_batches)
            self.drawn = time.monotonic()
        if stopping and not finished:
            self.bar.close()
            log.info("Stopped after update %d and saved %s. --resume goes on from there.", u.number, run.last)
