"""The syntax of .cfg and .data files. What a key means is up to whoever asks for it."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_text, resolve, shipped, split_lines

T = TypeVar("T")

MAX_BYTES = 4 << 20
LARGEST = 2**31 - 1
COMMENT = r"^\s*[#;].*|\s#.*"  # a path may hold a `#`, so one that touches a value is cut later
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
INTEGER = re.compile(r"[+-]?\d+(\.0*)?", re.ASCII)


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), 1, 0.7)
    return f" (did you mean {close[0]}?)" if close else ""


@dataclass
class Section:
    name: str
    path: Path
    line: int
    options: dict[str, tuple[str, int]] = field(default_factory=dict)  # key: value, line
    asked: set[str] = field(default_factory=set)

    def where(self, key: str = "") -> str:
        return f"{self.path}:{self.options[key][1] if key in self.options else self.line}"

    def error(self, key: str, problem: str) -> DarknetError:
        subject = f"{key}={self.options[key][0]}" if key in self.options else f"[{self.name}]" if self.name else ""
        return DarknetError(f"{self.where(key)}: {subject} {problem}")

    def raw(self, key: str) -> str:
        self.asked.add(key)
        return self.options.get(key, ("", 0))[0]

    def word(self, key: str) -> str:
        return "".join(self.raw(key).partition("#")[0].split())

    def file(self, key: str) -> Path | None:
        return resolve(self.raw(key), self.path) if self.raw(key) else None

    def choice(self, key: str, default: str, choices: Mapping[str, T]) -> T:
        word = self.word(key).lower() or default
        if word not in choices:
            raise self.error(key, f"is not one of {', '.join(choices)}{suggest(word, choices)}")
        return choices[word]

    def _parse(self, key: str, text: str, whole: bool, minimum: float, maximum: float) -> float:
        if not (INTEGER if whole else NUMBER).fullmatch(text):
            hint = f" (did you mean {text.replace(',', '.')}?)" if not whole and text.count(",") == 1 else ""
            raise self.error(key, f"is not a {'whole ' * whole}number{hint}")
        if float(text) < minimum:
            raise self.error(key, f"must be at least {minimum}")
        if float(text) > maximum:
            raise self.error(key, f"must be at most {maximum}")
        return float(text)

    def integer(self, key: str, default: int, minimum: int = 0, maximum: int = LARGEST) -> int:
        return int(self._parse(key, self.word(key), True, minimum, maximum)) if self.word(key) else default

    def number(self, key: str, default: float, minimum: float = -1e38, maximum: float = 1e38) -> float:
        return self._parse(key, self.word(key), False, minimum, maximum) if self.word(key) else default

    def flag(self, key: str, default: bool = False) -> bool:
        return self.integer(key, default) != 0

    def _list(self, key: str, whole: bool, minimum: float, maximum: float) -> list[float]:
        items = self.word(key).rstrip(",")
        return [self._parse(key, item, whole, minimum, maximum) for item in items.split(",")] if items else []

    def integers(self, key: str, minimum: int = -LARGEST, maximum: int = LARGEST) -> list[int]:
        return [int(value) for value in self._list(key, True, minimum, maximum)]

    def numbers(self, key: str, minimum: float = -1e38) -> list[float]:
        return self._list(key, False, minimum, 1e38)

    def among(self, *keys: str) -> list[str]:
        """Those of these keys that are set to anything but zero."""
        return [key for key in keys if not re.fullmatch(r"0*\.?0*", self.word(key))]

    def refuse(self, *keys: str) -> None:
        """Darknet's keys that would change the result, and that are not implemented."""
        for key in self.among(*keys):
            raise self.error(key, "is not supported")

    def report_unused(self) -> None:
        for key in self.options:
            if key not in self.asked:
                hint = suggest(key, self.asked - self.options.keys())
                log.warning(
                    "%s: %s is not a key of %s, and is ignored%s",
                    self.where(key),
                    key,
                    f"[{self.name}]" if self.name else "this file",
                    hint,
                )


def read_sections(path: Path, text: str | None = None) -> list[Section]:
    """The first section has no name: it holds the keys before any heading, as all of a .data file's are."""
    sections = [Section("", path, 1)]
    for number, line in split_lines(path, read_text(path, MAX_BYTES) if text is None else text, COMMENT):
        key, equals, value = line.partition("=")
        if heading := re.fullmatch(r"\[([^\]]*)\](#.*)?", "".join(line.split())):
            sections.append(Section(heading[1].lower(), path, number))
        elif not equals or not key:
            raise DarknetError(f"{path}:{number}: expected [section] or key=value, not {line[:60]!r}")
        elif value:
            sections[-1].options.setdefault("".join(key.split()).lower(), (value.strip(), number))  # the first one wins
    return sections


def read_cfg(cfg: PathLike) -> list[Section]:
    """[net] and then the layers, from a path or the name of a shipped cfg."""
    path, names = Path(cfg), {path.stem: path for path in sorted(shipped("cfg").glob("*.cfg"))}
    if not path.is_file():
        if str(cfg) not in names and not path.exists():
            raise DarknetError(f"there is no file {cfg}. The shipped networks are {', '.join(names)}")
        path = names.get(str(cfg), path)
    loose, *sections = read_sections(path)
    if loose.options or not sections or sections[0].name not in ("net", "network"):
        raise DarknetError(f"{loose.where(next(iter(loose.options), ''))}: a cfg starts with a [net] section")
    if len(sections) == 1:
        raise sections[0].error("", "is not followed by any layer")
    return sections
