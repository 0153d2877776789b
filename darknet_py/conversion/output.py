"""Writing a converted model's files."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from darknet_py.cfg import read_sections
from darknet_py.conversion.draft import Draft
from darknet_py.data.names import names_text
from darknet_py.files import write_new
from darknet_py.network.parser import parse_network

CONVERTED = "converted-1"  # a folder of the cache. The number changes when a conversion does


def write_model(draft: Draft, stem: Path) -> tuple[Path, Path]:
    """Write `stem`.cfg, .weights and, if the classes have names, .names. Returns the first two."""
    cfg, weights, names = (stem.with_name(f"{stem.name}.{ending}") for ending in ("cfg", "weights", "names"))
    parse_network(read_sections(cfg, draft.text())[1:], train=False)  # so that no cfg with a mistake is written
    data = io.BytesIO()
    draft.write_weights(data, np.random.default_rng(0))
    files: dict[Path, bytes | memoryview] = {weights: data.getbuffer()}
    if draft.names:
        files[names] = names_text(draft.names)
    files |= draft.cfg_files(cfg)  # last, so that a cfg in the cache vouches for the other files
    write_new(files)
    return cfg, weights


def cache_folder() -> Path:
    return platformdirs.user_cache_path("darknet_py", appauthor=False)


def convert_once(stem: str, make_draft: Callable[[], Draft]) -> tuple[Path, Path]:
    """A model's cfg and weights in the user's cache."""
    folder = cache_folder() / CONVERTED
    cfg, weights = folder / f"{stem}.cfg", folder / f"{stem}.weights"
    if cfg.is_file() and weights.is_file():
        return cfg, weights
    return write_model(make_draft(), folder / stem)
