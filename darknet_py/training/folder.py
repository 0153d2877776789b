"""The files of a run."""

import contextlib
import csv
import io
import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from darknet_py.errors import DarknetError, FileInUseError, log
from darknet_py.files import read_text, reporting
from darknet_py.training.own_files import OwnFiles, file_start, newest, staged

COLUMNS = "update", "images", "seconds", "rate", "loss"  # of the log. The task's metrics follow
WHOLE_COLUMNS = 2  # the first ones, which are counts
SEEN = COLUMNS.index("images")


class RunFolder:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        self.last = folder / f"{name}_last.weights"
        self.state = folder / f"{name}_last.state"
        self.best = folder / f"{name}_best.weights"
        self.final = folder / f"{name}_final.weights"
        self.names = folder / f"{name}.names"
        self.cfg = folder / f"{name}.cfg"  # only a run that makes its own cfg writes this
        self.chart = folder / f"{name}.png"
        self.batch_picture = folder / f"{name}_batch.jpg"
        self.log = folder / f"{name}.csv"
        self.outputs = [self.last, self.state, self.best, self.final, self.chart, self.log]  # which every run writes
        self.own = OwnFiles(folder, name)
        self.columns = list(COLUMNS)
        self.rows: list[list[float]] = []  # the metrics are there only after a validation
        self.logged = 0  # how many of the rows are on the disk

    def snapshot(self, update: int) -> Path:
        return self.folder / f"{self.name}_{update}.weights"

    def _matching(self, pattern: str) -> list[Path]:
        """In the pattern, {} stands for the run's name."""
        return [path for path in self.folder.iterdir() if re.fullmatch(pattern.format(re.escape(self.name)), path.name)]

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder and keep other runs out. The system lets go of the lock however this process ends."""
        with contextlib.ExitStack() as stack:
            with reporting(self.folder, "write to"):
                self.folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.folder / ".darknet-py.lock", blocking=False))
                except filelock.Timeout:
                    raise DarknetError(f"another run is using {self.folder}. Give another --out") from None
                self._find_own_files()
                self._recover()
            yield

    def _find_own_files(self) -> None:
        has_log = self.log.is_file() and file_start(self.log).startswith(",".join(COLUMNS).encode())
        if not has_log and not self.state.exists() and not staged(self.state).exists():
            return  # no run is here, whatever a manifest left over from one says
        if self.own.manifest.exists():
            self.own.load()
        else:  # the run was copied here without its hidden files, or is from version 0.1.0
            self.own.paths = {*self.outputs, self.names, self.batch_picture, *self._matching(r"{}_\d+\.weights")}

    def _recover(self) -> None:
        """Tidy up after a run that was killed, or that ended while its files were open in another program."""
        for unfinished in self._matching(r"\.\.?{}(_\w+)?\.\w+(\.new)?\.\d+\.part"):
            unfinished.unlink()
        for path in self.own.paths - {self.state}:  # a staged state may belong to weights that were never written
            if staged(path).exists():
                self.own.commit(path)
        if self.last in self.own.waiting:
            raise FileInUseError.of(self.last)

    def _refuse_foreign(self, paths: Iterable[Path]) -> None:
        for path in paths:
            foreign = path if self.own.is_foreign(path) else None
            if path not in self.own.paths and staged(path).exists():
                foreign = staged(path)
            if foreign:
                problem = f"{foreign} is in this run's way, and no earlier run of darknet-py wrote it"
                raise DarknetError(f"{problem}. Move it, or train into another folder")

    def _new_archive(self) -> Path:
        folders = (self.folder / f"{self.name}_run{i}" for i in itertools.count(1))
        archive = next(folder for folder in folders if not folder.exists())
        archive.mkdir()
        return archive

    def _archive(self, paths: set[Path]) -> None:
        """Move all of these into a new folder, or none."""
        # If this is cut short, what is left must not resume, and must still be known as a run's by its log.
        ordered = sorted(paths, key=lambda path: (path != self.last, path == self.log))
        files = [file for path in ordered for file in (staged(path), path) if file.exists()]
        if not files:
            return
        with contextlib.ExitStack() as undo:
            archive = self._new_archive()
            undo.callback(archive.rmdir)
            for file in files:
                target = archive / file.name
                try:
                    file.rename(target)
                    undo.callback(target.rename, file)
                except PermissionError:
                    if file not in (self.log, self.chart, self.batch_picture):
                        raise FileInUseError.of(file) from None
                    shutil.copyfile(file, target)  # the user is still looking at it
                    undo.callback(target.unlink)
            undo.pop_all()
        log.info("The files of an earlier run were moved to %s.", archive)

    def start(self, sources: dict[Path, bytes], inputs: set[Path], cfg: Path) -> None:
        """Move an earlier run out of the way, and write these files. `inputs` and the `cfg` to train stay."""
        with reporting(self.folder, "write to"):
            wanted = {}
            for path, data in sources.items():
                is_there = self.own.is_foreign(path) and read_text(path).strip() == data.decode().strip()
                if path.resolve() not in inputs and not is_there:
                    wanted[path] = data
            self._refuse_foreign([*self.outputs, *wanted])
            earlier = {path for path in self.own.paths if path.resolve() not in inputs}
            if self.cfg not in wanted and self.cfg.resolve() == cfg.resolve():
                earlier.discard(self.cfg)
            self._archive(earlier)
        self.own.assign((self.own.paths - earlier) | {self.log, self.chart})
        self._write_log()
        for path, data in wanted.items():
            with self.own.writing(path) as file:
                file.write(data)

    def resume(self, seen: int) -> None:
        """Read the log, up to the checkpoint, which has seen so many images."""
        self._refuse_foreign([self.chart, self.log])
        self.rows = self._read_log(seen)
        if self.own.is_foreign(self.last):  # C Darknet's, whose run this goes on with
            weights = [path for path in (self.last, self.best, self.final) if self.own.is_foreign(path)]
            with reporting(self.folder, "write to"):
                archive = self._new_archive()
                for path in weights:
                    shutil.copy2(path, archive)
            log.info("The weights that another program left were copied to %s.", archive)
            self.own.assign([*self.own.paths, *weights])
        self._write_log()

    def logged_updates(self, seen: int) -> int | None:
        """The number of the update after which the run had seen so many images, if the log has it."""
        with contextlib.suppress(DarknetError):  # a damaged log is refused only by a run that resumes
            rows = self._read_log(seen)
            if rows and rows[-1][SEEN] == seen:
                return int(rows[-1][0])
        return None

    def _read_log(self, seen: int) -> list[list[float]]:
        rows = []
        path = newest(self.log)
        lines = read_text(path).split("\n")[1:-1] if path.exists() else []  # a last one may be unfinished
        for number, line in enumerate(lines, 2):
            try:
                row = [float(cell) for cell in line.split(",") if cell]
            except ValueError:
                raise DarknetError(f"{path}:{number}: expected numbers. Move this log away to resume") from None
            if len(row) < len(COLUMNS) or row[SEEN] > seen:
                break
            rows.append(row)
        return rows

    def _csv(self, rows: list[list[float]], header: bool = False) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text)
        if header:
            writer.writerow(self.columns)
        for row in rows:
            cells = [f"{value:.0f}" for value in row[:WHOLE_COLUMNS]]
            cells += [f"{value:.6g}" for value in row[WHOLE_COLUMNS:]]
            writer.writerow(cells + [""] * (len(self.columns) - len(cells)))
        return text.getvalue().encode()

    def _write_log(self) -> None:
        with self.own.writing(self.log) as file:
            file.write(self._csv(self.rows, header=True))
        self.logged = len(self.rows)

    def record(self, row: list[float]) -> None:
        self.rows.append(row)
        path = newest(self.log)
        with reporting(path, "write"):
            try:
                with path.open("r+b") as file:
                    file.seek(0, io.SEEK_END)
                    file.write(self._csv(self.rows[self.logged :]))
                self.logged = len(self.rows)
            except FileNotFoundError:
                self._write_log()
            except PermissionError:  # as while a spreadsheet has it open
                if path == self.log:  # if the staged one is open too, the rows wait in memory
                    self._write_log()

    def scores(self) -> list[float]:
        """The first metric, at each validation so far."""
        return [row[len(COLUMNS)] for row in self.rows if len(row) > len(COLUMNS)]
