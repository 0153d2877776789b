"""What the caller gives in place of a cfg's [net]: `--batch`, `--max-batches`, `--epochs`, `--lr` and `--set`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg import GIVEN, Section
from darknet_py.errors import DarknetError


class Overrides(NamedTuple):
    batch: int | None
    max_batches: int | None
    epochs: float | None
    settings: dict[str, str]  # the other keys of [net], with their values as a cfg writes them


def _setting(key: str, value: object) -> tuple[str, str]:
    items = value if isinstance(value, list | tuple) else [value]
    text = ",".join(str(int(item) if isinstance(item, bool) else item) for item in items).strip()
    key = str(key).strip().lower()
    if not re.fullmatch(r"\w+", key) or not text or not text.isprintable():
        raise DarknetError(f"--set takes KEY=VALUE, such as hue=0.1, not {f'{key}={text}'!r}")
    return key, text


def read_overrides(
    batch: int | None,
    max_batches: int | None,
    epochs: float | None,
    lr: float | None,
    keys: Mapping[str, object] | None,
) -> Overrides:
    """Each value may be given in one way only."""
    settings = dict(_setting(key, value) for key, value in (keys or {}).items())
    for key, value in ("batch", batch), ("max_batches", max_batches), ("learning_rate", lr):
        if value is not None and key in settings:
            raise DarknetError(f"{key} is given twice: by --set, and by an option of its own")
    if lr is not None:
        settings["learning_rate"] = str(lr)
    counts = Section("net", Path(), GIVEN)
    override(counts, {key: settings.pop(key) for key in ("batch", "max_batches") if key in settings})
    batch = counts.integer("batch", 0, minimum=1) or batch
    max_batches = counts.integer("max_batches", 0, minimum=1) or max_batches
    for name, count in ("the batch", batch), ("max_batches", max_batches):
        if count is not None and count < 1:
            raise DarknetError(f"{name} must be at least 1, not {count}")
    if epochs is not None and max_batches is not None:
        raise DarknetError("--epochs and --max-batches both give the run's length. Give only one of them")
    if epochs is not None and not 0 < epochs < 1e9:
        raise DarknetError(f"the epochs must be a number above 0, not {epochs}")
    return Overrides(batch, max_batches, epochs, settings)


def override(section: Section, settings: Mapping[str, str]) -> None:
    """Whoever reads the section then checks these values like the file's own, and refuses an unknown key."""
    section.options |= {key: (value, GIVEN) for key, value in settings.items()}


def write_settings(settings: Mapping[str, str]) -> str:
    return "\n".join(f"{key}={value}" for key, value in settings.items())


def read_settings(text: str | None) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)", text or "", re.MULTILINE))


def updates_for(epochs: float, images: int, batch: int) -> int:
    return math.ceil(epochs * images / batch)
