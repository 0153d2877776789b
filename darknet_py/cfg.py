"""The syntax of .cfg and .data files. What a key means is up to whoever asks for it."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_text, resolve, resolve_output, shipped, split_lines

T = TypeVar("T")

MAX_BYTES = 4 << 20
GIVEN = 0  # the line of a key that an option gave, in place of the file
LARGEST = 2**31 - 1
COMMENT = r"^\s*[#;].*|\s#.*"  # a path may hold a `#`, so one that touches a value is cut later
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
INTEGER = re.compile(r"[+-]?\d+(\.0*)?", re.ASCII)
DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(?!\d{3}$)\d+)([eE][+-]?\d+)?", re.ASCII)  # 1,000 may be a thousand
LONG_NAME = 6  # letters. In a shorter name, one more or less may well make another: selu, serlu


def _is_typo(word: str, name: str) -> bool:
    """Whether two neighbours are swapped, a letter is missing, or there is an extra one inside.

    Another letter, or an extra one at either end, is how variants are named: silu, siou, adamw, stride_w.
    """
    swapped = [name[:i] + name[i + 1] + name[i] + name[i + 2 :] for i in range(len(name) - 1)]
    if word in swapped or word.replace("_", "") == name.replace("_", ""):
        return True
    missing = any(name[:i] + name[i + 1 :] == word for i in range(len(name)))
    extra = any(word[:i] + word[i + 1 :] == name for i in range(1, len(word) - 1))
    return len(name) >= LONG_NAME and (missing or extra)


def suggest(word: str, known: Iterable[str]) -> str:
    """Advice for an unknown word, only if it misspells one known name. A name that is merely similar usually means
    another function, and taking it would give wrong results."""
    word = word.lower().replace("-", "_")
    close = [name for name in known if abs(len(name) - len(word)) <= 2 and _is_typo(word, name)]
    return f" (did you mean {close[0]}?)" if len(close) == 1 else ""


@dataclass
class Section:
    """A [heading] and its keys. Each getter notes the key that it was asked for, so that the rest can be reported."""

    name: str
    path: Path
    line: int
    options: dict[str, tuple[str, int]] = field(default_factory=dict)  # key: value, line
    asked: set[str] = field(default_factory=set)

    def where(self, key: str = "") -> str:
        """The file and line of a key, or of the heading if the key is absent."""
        line = self.options[key][1] if key in self.options else self.line
        return "in the options" if line == GIVEN else f"{self.path}:{line}"

    def error(self, key: str, problem: str) -> DarknetError:
        subject = f"[{self.name}]" if self.name else ""
        if key in self.options:
            subject = f"{key}={self.options[key][0]}"
        return DarknetError(f"{self.where(key)}: {subject} {problem}")

    def changed(self, name: str, **values: object) -> "Section":
        """A copy with this heading and these values. What is asked of it counts as asked of the original."""
        options = dict(self.options)
        for key, value in values.items():
            _, line = self.options.get(key, ("", self.line))
            options[key] = str(value), line
        return Section(name, self.path, self.line, options, self.asked)

    def raw(self, key: str) -> str:
        self.asked.add(key)
        return self.options.get(key, ("", 0))[0]

    def word(self, key: str) -> str:
        """The value without its spaces and its comment."""
        return "".join(self.raw(key).partition("#")[0].split())

    def file(self, key: str) -> Path | None:
        return resolve(self.raw(key), self.path) if self.raw(key) else None

    def output_folder(self, key: str) -> Path | None:
        return resolve_output(self.raw(key), self.path) if self.raw(key) else None

    def choice(self, key: str, default: str, choices: Mapping[str, T]) -> T:
        word = self.word(key).lower() or default
        if word not in choices:
            raise self.error(key, f"is not one of {', '.join(choices)}{suggest(word, choices)}")
        return choices[word]

    def _parse(self, key: str, text: str, whole: bool, minimum: float, maximum: float) -> float:
        if whole and not INTEGER.fullmatch(text):
            raise self.error(key, "is not a whole number")
        if not NUMBER.fullmatch(text):
            hint = f" (did you mean {text.replace(',', '.')}?)" if DECIMAL_COMMA.fullmatch(text) else ""
            raise self.error(key, f"is not a number{hint}")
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

    def report_unused(self, harmless: Container[str] = ()) -> None:
        owner = f"[{self.name}]" if self.name else "this file"
        for key in self.options:
            if key not in self.asked and key not in harmless:
                hint = suggest(key, self.asked - self.options.keys())
                if self.options[key][1] == GIVEN:
                    raise self.error(key, f"is not a key of {owner}{hint}")
                log.warning("%s: %s is not a key of %s, and is ignored%s", self.where(key), key, owner, hint)


def read_sections(path: Path, text: str | None = None) -> list[Section]:
    """The first section has no name: it holds the keys before any heading, as all of a .data file's are."""
    sections = [Section("", path, 1)]
    if text is None:
        text = read_text(path, MAX_BYTES)
    for number, line in split_lines(path, text, COMMENT):
        heading = re.fullmatch(r"\[([^\]]*)\](#.*)?", "".join(line.split()))
        key, equals, value = line.partition("=")
        if heading:
            sections.append(Section(heading[1].lower(), path, number))
        elif not equals or not key:
            raise DarknetError(f"{path}:{number}: expected [section] or key=value, not {line[:60]!r}")
        elif value:
            key = "".join(key.split()).lower()
            sections[-1].options.setdefault(key, (value.strip(), number))  # of a repeated key, the first counts
    return sections


def read_cfg(cfg: PathLike) -> list[Section]:
    """[net] and then the layers, from a path or the name of a shipped cfg."""
    path = Path(cfg)
    if path.suffix.lower() in (".weights", ".caffemodel"):
        raise DarknetError(f"{cfg} holds only weights. Give the network's cfg first, and then its weights")
    names = {path.stem: path for path in sorted(shipped("cfg").glob("*.cfg"))}
    if not path.is_file():
        if str(cfg) not in names and not path.exists():
            known = f"The shipped networks are {', '.join(names)}. `darknet-py models` lists the published ones"
            raise DarknetError(f"there is no file {cfg}. {known}")
        path = names.get(str(cfg), path)
    loose, *sections = read_sections(path)
    if loose.options or not sections or sections[0].name not in ("net", "network"):
        raise DarknetError(f"{loose.where(next(iter(loose.options), ''))}: a cfg starts with a [net] section")
    if len(sections) == 1:
        raise sections[0].error("", "is not followed by any layer")
    return sections
