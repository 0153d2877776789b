"""The files of a run."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from darknet_py.errors import DarknetError, log
from darknet_py.files import read_text, replacing, reporting, write_new

ENDINGS = "_last.weights", "_last.state", "_last.state.new", "_best.weights", "_final.weights", ".names", ".csv", ".png"
COLUMNS = "update", "images", "seconds", "rate", "loss"


class RunFolder:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name, self.columns = folder, name, list(COLUMNS)
        self.files = [folder / f"{name}{ending}" for ending in ENDINGS]
        self.last, self.state, self.pending, self.best, self.final, self.names, self.log, self.chart = self.files
        self.cfg = folder / f"{name}.cfg"  # only a run that makes its own cfg writes this
        self.rows: list[list[float]] = []  # the metrics are there only after a validation

    def _matching(self, pattern: str) -> list[Path]:
        return [path for path in self.folder.iterdir() if re.fullmatch(pattern.format(re.escape(self.name)), path.name)]

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder and keep other runs out. The system lets go of the lock however this process ends."""
        with contextlib.ExitStack() as stack:
            with reporting(self.folder, "write to"):
                self.folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
                except filelock.Timeout:
                    raise DarknetError(f"another run is using {self.folder}. Give another --out") from None
                for unfinished in self._matching(r"\.{}.*\.\d+\.part"):
                    unfinished.unlink()
            yield

    def start(self, sources: dict[Path, bytes], inputs: set[Path]) -> None:
        """Move an earlier run out of the way, and write these files. `inputs` stay where they are."""
        with reporting(self.folder, "write to"):
            earlier = [path for path in {*self.files, *sources, *self._matching(r"{}_\d+\.weights")} if path.exists()]
            if earlier := [path for path in earlier if path.resolve() not in inputs]:
                aside = next(p for i in itertools.count(1) if not (p := self.folder / f"{self.name}_run{i}").exists())
                aside.mkdir()
                for path in sorted(earlier, key=lambda path: path != self.last):  # without that, no rest can resume
                    path.rename(aside / path.name)
                log.info("The files of an earlier run were moved to %s.", aside)
        write_new({path: data for path, data in sources.items() if path.resolve() not in inputs})
        self._write_log()

    def resume(self, seen: int) -> None:
        """Read the log, up to the checkpoint."""
        lines = read_text(self.log).split("\n")[1:-1] if self.log.exists() else []  # a last one may be unfinished
        for number, line in enumerate(lines, 2):
            try:
                row = [float(cell) for cell in line.split(",") if cell]
            except ValueError:
                raise DarknetError(f"{self.log}:{number}: expected numbers. Move this log away to resume") from None
            if len(row) < len(COLUMNS) or row[1] > seen:
                break
            self.rows.append(row)
        self._write_log()

    def _line(self, row: list[float]) -> list[str]:
        cells = [f"{value:.0f}" if i < 2 else f"{value:.6g}" for i, value in enumerate(row)]
        return cells + [""] * (len(self.columns) - len(cells))

    def _write_log(self) -> None:
        text = io.StringIO()
        csv.writer(text).writerows([self.columns, *map(self._line, self.rows)])
        with replacing(self.log) as file:
            file.write(text.getvalue().encode())

    def record(self, row: list[float]) -> None:
        self.rows.append(row)
        with reporting(self.log, "write"), self.log.open("a", newline="") as file:
            csv.writer(file).writerow(self._line(row))

    def scores(self) -> list[float]:
        """The first metric, at each validation so far."""
        return [row[len(COLUMNS)] for row in self.rows if len(row) > len(COLUMNS)]
