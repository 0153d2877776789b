"""What several verbs do alike."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from darknet_py.conversion.named import load_network
from darknet_py.errors import log
from darknet_py.network import Network


def open_network(args: Namespace) -> Network:
    options = {name: getattr(args, name, None) for name in ("device", "names", "size", "mean", "scale", "rgb")}
    precision = getattr(args, "precision", 32)
    net = load_network(args.cfg, args.weights, args.gpu, precision=precision, **options)  # type: ignore[arg-type]
    if net.gpu:
        log.info("Running on %s.", net.dev.describe())
    return net


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def print_table(rows: Sequence[Sequence[object]], left: Sequence[int] = (0,)) -> None:
    """Columns are set to the right, except those in `left`."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(f"{cell:{'<' if i in left else '>'}{widths[i]}}" for i, cell in enumerate(row)).rstrip())
