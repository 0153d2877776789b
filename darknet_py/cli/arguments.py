"""The verbs and their options."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from darknet_py.cli import bench, classify, devices, summary, train, valid


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    if not (size := re.fullmatch(r"(\d+)(?:[xX*\u00d7](\d+))?", text)):
        raise argparse.ArgumentTypeError(f"expected a width and a height such as 320x256, not {text!r}")
    return _positive(size[1]), _positive(size[2] or size[1])


ARGUMENTS: dict[str, dict[str, Any]] = {
    "cfg": {"metavar": "CFG", "help": "a .cfg file, or the name of a shipped one such as alexnet"},
    "weights": {"metavar": "WEIGHTS", "help": "a .weights file"},
    "start": {"metavar": "WEIGHTS", "nargs": "?", "help": "weights to start a new run from"},
    "images": {"metavar": "IMAGE", "nargs": "+", "help": "image files, folders, or .txt lists of images"},
    "--data": {"metavar": "D", "help": "class folders, a .data file or a folder of IDX files (default: the sample)"},
    "--out": {"metavar": "DIR", "help": "the folder to write into"},
    "--max-batches": {"metavar": "N", "type": _positive, "help": "updates, in place of the cfg's"},
    "--batch": {"metavar": "N", "type": _positive, "help": "images at a time, in place of the cfg's"},
    "--seed": {"metavar": "N", "type": int, "default": 0, "help": "for all random choices (default: 0)"},
    "--resume": {"action": "store_true", "help": "go on with the run in DIR"},
    "--top": {"metavar": "K", "type": _positive, "default": 5, "help": "classes to show (default: 5)"},
    "--names": {"metavar": "F", "help": "class names, one to a line (default: the file beside the weights)"},
    "--train": {"action": "store_true", "help": "for a training step instead of inference"},
    "--size": {"metavar": "WxH", "type": _size, "help": "resize the network's input"},
    "--gpu": {"action": "store_const", "const": True, "help": "run on the best OpenCL device"},
    "--cpu": {"action": "store_const", "const": False, "dest": "gpu", "help": "run on the CPU, whatever the cfg says"},
    "--device": {"metavar": "N", "type": int, "help": "run on this OpenCL device; see `devices`"},
    "--threads": {"metavar": "N", "type": _positive, "help": "CPU threads (default: one per core)"},
    "--json": {"action": "store_true", "help": "print one JSON object per line"},
}
RUNNING = "--size --gpu --cpu --device --threads --json"
VERBS: dict[str, tuple[Callable[[argparse.Namespace], None], str]] = {
    "train": (train.train, f"cfg start --data --out --max-batches --batch --seed --resume {RUNNING}"),
    "classify": (classify.classify, f"cfg weights images --top --names {RUNNING}"),
    "valid": (valid.valid, f"cfg weights --data --names {RUNNING}"),
    "summary": (summary.summary, "cfg --train --batch --size --json"),
    "bench": (bench.bench, f"cfg --train --batch {RUNNING}"),
    "devices": (devices.devices, "--json"),
}


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("darknet-py", description="Train and run Darknet networks on a CPU or OpenCL GPU.")
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for name, (function, arguments) in VERBS.items():
        verb = verbs.add_parser(name, help=function.__doc__, description=function.__doc__)
        verb.set_defaults(verb=function)
        for argument in arguments.split():
            verb.add_argument(argument, **ARGUMENTS[argument])
        if argv[:1] == [name]:
            return verb.parse_intermixed_args(argv[1:])  # options may stand between the files
    return parser.parse_args(argv)
