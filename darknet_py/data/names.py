"""Files of class names, one to a line."""

import contextlib
import re
from pathlib import Path

from darknet_py.errors import DarknetError, log
from darknet_py.files import read_lines


def read_names(path: Path) -> list[str]:
    names = [name for _, name in read_lines(path, 64 << 20)]
    if not names:
        raise DarknetError(f"{path} has no class names")
    return names


def names_text(names: list[str]) -> bytes:
    return "".join(f"{' '.join(name.splitlines()).strip() or i}\n" for i, name in enumerate(names)).encode(
        errors="replace"
    )


def find_names(weights: Path, cfg: Path, classes: int) -> Path | None:
    """Beside the weights: the file that a run left or that shares their name or the cfg's; else the only one there,
    if it has a name for each class and is not another run's."""
    stems = weights.stem, re.sub(r"_(last|best|final|\d+)$", "", weights.stem), cfg.stem
    if found := next((path for stem in stems if (path := weights.with_name(f"{stem}.names")).is_file()), None):
        return found
    others = list(weights.parent.glob("[!.]*.names"))
    with contextlib.suppress(DarknetError):  # nobody asked for that file
        if len(others) == 1 and not others[0].with_suffix(".csv").exists() and len(read_names(others[0])) == classes:
            log.info("Class names are from %s.", others[0])
            return others[0]
    return None
