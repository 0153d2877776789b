"""Finding, reading and writing the user's files."""

import contextlib
import functools
import itertools
import os
import re
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import webencodings

from darknet_py.errors import DarknetError, FileInUseError

PathLike = str | os.PathLike[str]
MAX_DEPTH = 100  # of a path that is looked for in another letter case
# On Windows, virus scanners, thumbnailers and sync clients hold each new file for a moment.
REPLACE_SECONDS = 2.0 if sys.platform == "win32" else 0.0


def shipped(folder: str) -> Path:
    """`cfg`, `cl` or `data`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "share" / folder if (package / "share").is_dir() else package.parent / folder


@contextlib.contextmanager
def reporting(path: PathLike, verb: str = "read") -> Iterator[None]:
    """Turn the system's complaint about a file into one of ours."""
    try:
        yield
    except OSError as error:
        raise DarknetError(f"cannot {verb} {path}: {error.strerror or error}") from None


def read_text(path: Path, limit: int = 1 << 30) -> str:
    """With plain line ends. What is not text becomes U+FFFD."""
    with reporting(path):
        if path.stat().st_size > limit:
            raise DarknetError(f"{path} is over {limit >> 20} MB, too large for this kind of text file")
        text, _ = webencodings.decode(path.read_bytes(), "utf-8")  # or UTF-16, if a byte-order mark says so
    return re.sub(r"\r\n?", "\n", text)


def read_lines(path: Path, limit: int = 1 << 30) -> list[tuple[int, str]]:
    return split_lines(path, read_text(path, limit))


def split_lines(path: Path, text: str, comment: str = "") -> list[tuple[int, str]]:
    """The lines that are not blank, stripped and numbered, without what the pattern `comment` matches."""
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        line = (re.sub(comment, "", line) if comment else line).strip()
        if "\ufffd" in line or "\0" in line:
            raise DarknetError(f"{path}:{number}: this is not UTF-8 text. If it is the right file, save it as UTF-8")
        if line:
            lines.append((number, line))
    return lines


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@functools.lru_cache(4096)
def _spellings(folder: str, modified: int) -> dict[str, str]:
    """A folder's names by their folded form, but for those that share one. `modified` is there to renew the cache."""
    names = os.listdir(folder)
    counts = Counter(map(folded, names))
    return {folded(name): name for name in names if counts[folded(name)] == 1}


def any_case(path: str) -> str:
    """The path as it is spelt on the disk, where it differs only in letter case or in how accents are composed."""
    folder, name = os.path.split(path)
    if not name or os.path.exists(path) or path.count("/") > MAX_DEPTH:
        return path
    folder = any_case(folder)
    try:
        spellings = _spellings(os.path.abspath(folder), os.stat(folder or ".").st_mtime_ns)
    except (OSError, ValueError):
        return path
    return os.path.join(folder, spellings.get(folded(name), name))


def search_folders(naming_file: Path) -> list[str]:
    """For a path written in a file: the working folder as in Darknet, then that file's folder and those above."""
    return ["", *map(str, naming_file.absolute().parents)]


def _plain(name: str) -> str:
    name = name.strip('"').replace("\\", "/").replace("\0", "")
    return os.path.expanduser(name) if name.startswith("~") else name


def find_file(name: str, folders: list[str], suits: Callable[[str], bool] = os.path.exists) -> str | None:
    name = _plain(name)
    if os.path.isabs(name):
        folders = [""]
    for respell in (str, any_case):  # as written in every folder, before any other spelling
        for folder in folders:
            path = respell(os.path.join(folder, name) if folder else name)
            if suits(path):
                return path
    return None


def resolve(name: str, naming_file: Path) -> Path:
    return Path(find_file(name, search_folders(naming_file)) or _plain(name))


def resolve_output(name: str, naming_file: Path) -> Path:
    """A folder to write into. The search stops short of the root, or `backup=run` would mean the system's /run."""
    return Path(find_file(name, search_folders(naming_file)[:-1]) or _plain(name))


def rename_over(source: Path, target: Path, wait: bool = True) -> None:
    deadline = time.monotonic() + (REPLACE_SECONDS if wait else 0)
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise FileInUseError.of(target) from None
            time.sleep(0.05)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file under another name and then rename it, so that a failure leaves the old one whole."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    with reporting(path, "write"):
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            rename_over(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def set_aside(path: Path) -> Path:
    """Rename a file to NAME.1.bak, or with the first number that is free. Returns that path."""
    backups = (Path(f"{path}.{i}.bak") for i in itertools.count(1))
    with reporting(path, "rename"):
        return path.rename(next(backup for backup in backups if not backup.exists()))


def write_keeping(path: Path, data: bytes) -> None:
    """A different file that is there already is kept under another name."""
    with reporting(path, "write"):
        if path.exists() and path.read_bytes() != data:
            set_aside(path)
    with replacing(path) as file:
        file.write(data)


def write_new(files: Mapping[Path, bytes | memoryview]) -> None:
    """Write all of these or none. A file that is there already must be the same."""
    for path, data in files.items():
        with reporting(path, "write"):
            if path.exists() and (path.stat().st_size != len(data) or path.read_bytes() != data):
                raise DarknetError(f"{path} exists already. Give another name, or delete it")
            path.parent.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        with replacing(path) as file:
            file.write(data)
