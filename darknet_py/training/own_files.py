"""Writing a run's files in a folder that also has the user's, while other programs read them."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from darknet_py.errors import FileInUseError, log
from darknet_py.files import read_text, rename_over, replacing, reporting

# What the start of a file holds if a run wrote it. The user may since have put another one under its name.
SIGNATURES = {".csv": b"update", ".png": b"Matplotlib"}


def staged(path: Path) -> Path:
    """Where a file's new version waits until it can take the file's place."""
    return path.with_name(f"{path.name}.new")


def newest(path: Path) -> Path:
    return staged(path) if staged(path).exists() else path


def file_start(path: Path) -> bytes:
    with reporting(path), path.open("rb") as file:
        return file.read(256)


class OwnFiles:
    """The files that a run has written. A manifest beside them lists them, and no other file is replaced.

    Windows cannot replace a file that another program has open. So each new version is staged, and is committed as soon
    as that is possible.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.manifest = folder / f".{name}.files"  # a line for each file, with what follows the run's name
        self.paths: set[Path] = set()
        self.waiting: set[Path] = set()  # those whose commit has failed

    def load(self) -> None:
        endings = read_text(self.manifest).split()
        self.paths = {self.manifest.with_name(self.name + Path(ending).name) for ending in endings}

    def assign(self, paths: Iterable[Path]) -> None:
        self.paths = set(paths)
        self.waiting &= self.paths
        with replacing(self.manifest) as file:
            file.writelines(f"{path.name.removeprefix(self.name)}\n".encode() for path in sorted(self.paths))

    def is_foreign(self, path: Path) -> bool:
        """Whether something that the run did not write has this name."""
        if not path.exists():
            return False
        if path not in self.paths or not path.is_file():
            return True
        return path.suffix in SIGNATURES and SIGNATURES[path.suffix] not in file_start(path)

    @contextlib.contextmanager
    def staging(self, path: Path) -> Iterator[BinaryIO]:
        if path not in self.paths and not path.exists():
            self.assign([*self.paths, path])
        with replacing(staged(path)) as file:
            yield file

    def commit(self, path: Path, wait: bool = False) -> None:
        if self.is_foreign(path):
            log.warning("%s is not this run's file, so the run's own is %s.", path, staged(path))
            return
        with reporting(path, "write"):
            try:
                rename_over(staged(path), path, wait)
                self.waiting.discard(path)
            except FileInUseError:
                if path not in self.waiting:
                    log.info("%s is open in another program. Meanwhile its new version is %s.", path, staged(path))
                self.waiting.add(path)

    def commit_waiting(self, wait: bool = False) -> None:
        for path in sorted(self.waiting):
            if staged(path).exists():
                self.commit(path, wait)

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        with self.staging(path) as file:
            yield file
        self.commit(path)
