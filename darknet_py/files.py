"""Finding, reading and writing the user's files."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import webencodings

from darknet_py.errors import DarknetError

PathLike = str | os.PathLike[str]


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


def resolve(name: str, naming_file: Path) -> Path:
    """A path written in a file: from the working folder as in Darknet, else from that file's folder or one above."""
    path = Path(os.path.expanduser(name.strip('"').replace("\\", "/")))  # noqa: PTH111 (Path's raises for a stranger)
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return path
    return next((folder / path for folder in naming_file.absolute().parents if os.path.exists(folder / path)), path)  # noqa: PTH110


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
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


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
