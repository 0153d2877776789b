"""Files of class names, one to a line."""

import re
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files import read_lines, replacing


def read_names(path: Path) -> list[str]:
    names = [name for _, name in read_lines(path, 64 << 20)]
    if not names:
        raise DarknetError(f"{path} has no class names")
    return names


def write_names(path: Path, names: list[str]) -> None:
    with replacing(path) as file:
        file.write("".join(f"{name}\n" for name in names).encode(errors="replace"))


def find_names(weights: Path, cfg: Path) -> Path | None:
    """The names that a run left beside its weights, or that share their name or the cfg's."""
    stems = weights.stem, re.sub(r"_(last|best|final|\d+)$", "", weights.stem), cfg.stem
    return next((path for stem in stems if (path := weights.with_name(f"{stem}.names")).is_file()), None)
