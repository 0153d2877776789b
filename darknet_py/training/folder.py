"""The files of a run."""

import csv
import io
import itertools
import re
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files import read_lines, replacing, reporting, write_new
from darknet_py.notices import log

ENDINGS = "_last.weights", "_best.weights", "_final.weights", ".names", ".csv", ".png"
COLUMNS = "update", "images", "seconds", "rate", "loss"


class RunFolder:
    def __init__(self, folder: Path, name: str, metrics: tuple[str, ...], sources: dict[str, bytes]) -> None:
        self.sources = {folder / f"{name}{ending}": data for ending, data in sources.items()}
        self.folder, self.name, self.columns = folder, name, COLUMNS + metrics
        self.files = [folder / f"{name}{ending}" for ending in ENDINGS]
        self.last, self.best, self.final, self.names, self.log, self.chart = self.files
        self.rows: list[list[float]] = []  # the metrics are there only after a validation

    def start(self) -> None:
        """Make the folder, and move an earlier run out of the way."""
        with reporting(self.folder, "write to"):
            self.folder.mkdir(parents=True, exist_ok=True)
            numbered = [
                p for p in self.folder.iterdir() if re.fullmatch(rf"{re.escape(self.name)}_\d+\.weights", p.name)
            ]
            if earlier := [path for path in [*self.files, *self.sources] if path.exists()] + numbered:
                aside = next(p for i in itertools.count(1) if not (p := self.folder / f"{self.name}_run{i}").exists())
                aside.mkdir()
                for path in earlier:
                    path.rename(aside / path.name)
                log.info("The files of an earlier run were moved to %s.", aside)
        write_new(self.sources)
        self._write_log()

    def resume(self, seen: int) -> None:
        """Read the log, up to the checkpoint."""
        for number, line in read_lines(self.log)[1:] if self.log.exists() else []:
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
