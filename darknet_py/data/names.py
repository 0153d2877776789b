"""Class names: their files, with one to a line, and matching one list of them with another."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files import read_lines

MAX_BYTES = 64 << 20
SHOWN = 12  # names in a message
UNKNOWN = -1
UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1b\ufffd]")


def read_names(path: Path, classes: int = 0) -> list[str]:
    """Blank lines are passed over, unless the file has `classes` lines with them. Then, as in Darknet, each is a class
    without a name."""
    lines = dict(read_lines(path, MAX_BYTES))
    if not lines:
        raise DarknetError(f"{path} has no class names")
    if max(lines) == classes:
        return [lines.get(i + 1, str(i)) for i in range(classes)]
    return list(lines.values())


def plain_name(name: str) -> str:
    """Without the differences that nobody can see: in white space, and in how accents are composed."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def stored_names(names: Iterable[str]) -> list[str]:
    """As a names file can hold them. A folder's name need not be UTF-8, nor even visible."""
    texts = (UNPRINTABLE.sub("?", name).encode(errors="replace").decode() for name in names)
    return [" ".join(text.splitlines()).strip() or str(i) for i, text in enumerate(texts)]


def names_text(names: list[str]) -> bytes:
    return "".join(f"{name}\n" for name in stored_names(names)).encode()


def shown(names: Sequence[str]) -> str:
    """For a message."""
    more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    return ", ".join(name[:60] for name in stored_names(names[:SHOWN])) + more


def is_run_names(path: Path) -> bool:
    """Whether a names file was left by a run, whose log is beside it."""
    return path.suffix == ".names" and path.with_suffix(".csv").exists()


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold()) or name


def _positions(keys: list[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: i for i, key in enumerate(keys) if counts[key] == 1}


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's place in `known`, or UNKNOWN. Where it is clear which is meant, letter case and the marks between
    words do not matter. A name that `known` has twice, as ImageNet has "crane", matches only in the same place."""
    ours = [plain_name(name) for name in stored_names(names)]
    theirs = [plain_name(name) for name in stored_names(known)]
    exact = _positions(theirs)
    loose = _positions([_loose(name) for name in theirs])
    taken = set(ours)
    numbers = []
    for i, name in enumerate(ours):
        near = loose.get(_loose(name), UNKNOWN)
        if i < len(theirs) and theirs[i] == name:
            numbers.append(i)
        elif name in exact:
            numbers.append(exact[name])
        elif near != UNKNOWN and theirs[near] not in taken:
            numbers.append(near)
        else:
            numbers.append(UNKNOWN)
    return numbers


def same_classes(names: Sequence[str], others: Sequence[str]) -> bool:
    """In any order."""
    return sorted(match_names(names, others)) == list(range(len(others)))


def refuse_case_slips(names: Sequence[str], source: Path) -> None:
    """For names that were typed into labels. Single letters are spared, since a and A are often two classes."""
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name and len(name) > 1:
            raise DarknetError(
                f"{source} has labels {other!r} and {name!r}, which may be one class or two. Mend them, or list the "
                "classes under `names:` in a data.yaml"
            )


class ClassNumbers:
    """Gives a number to each name that a data set's labels use."""

    def __init__(self, names: Sequence[str] = (), source: Path | None = None) -> None:
        self.names = list(names)
        self.source = source if names else None  # the file that lists every class. Without one, a new name is added
        self.numbers = {plain_name(name): i for i, name in enumerate(names)}

    def number(self, name: str) -> int:
        """Raises ValueError for a name that the list of classes lacks."""
        name = plain_name(name)
        if name not in self.numbers and self.source:
            self.numbers[name] = match_names([name], self.names)[0]
        elif name not in self.numbers:
            self.numbers[name] = len(self.names)
            self.names.append(name)
        if self.numbers[name] == UNKNOWN:
            raise ValueError(f"the class {name[:60]!r} is not one of those in {self.source}: {shown(self.names)}")
        return self.numbers[name]
