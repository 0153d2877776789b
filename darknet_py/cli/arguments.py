"""The verbs and their options."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from darknet_py.cli import (
    bench,
    classify,
    convert,
    detect,
    devices,
    generate,
    models,
    new,
    selftest,
    summary,
    train,
    tune,
    valid,
)
from darknet_py.cli.darknet_forms import is_darknet_form, parse_darknet_form
from darknet_py.cli.launch import device_list
from darknet_py.cli.models import imply_pretrained
from darknet_py.conversion.named import names_weights
from darknet_py.data import images, video
from darknet_py.data.images import suffix_of
from darknet_py.errors import DarknetError
from darknet_py.inference.detector import NMS, THRESH
from darknet_py.network import PRECISIONS


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    if not (size := re.fullmatch(r"(\d+)(?:[xX*\u00d7](\d+))?", text)):
        raise argparse.ArgumentTypeError(f"expected a width and a height such as 320x256, not {text!r}")
    return _positive(size[1]), _positive(size[2] or size[1])


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as hue=0.1, not {text!r}")
    return key, value


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _mean(text: str) -> str | list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        return text


ARGUMENTS: dict[str, dict[str, Any]] = {
    "cfg": {
        "metavar": "CFG",
        "help": "a .cfg or .prototxt, a shipped one such as alexnet, one of `models`, or hf:NAME",
    },
    "weights": {"metavar": "WEIGHTS", "help": "a .weights or .caffemodel, or pretrained. A published model needs none"},
    "start": {"metavar": "WEIGHTS", "nargs": "?", "help": "weights to start a new run from, or pretrained"},
    "sources": {"metavar": "SOURCE", "nargs": "*", "help": "images, folders, .txt lists, videos, or streams' URLs"},
    "-c": {"metavar": "N", "type": int, "dest": "camera", "help": "a camera's number, from 0"},
    "template": {"metavar": "TEMPLATE", "help": "a classifier's or detector's .cfg file, or a shipped one's name"},
    "source": {"metavar": "SOURCE", "help": "a .prototxt, hf:NAME or a .safetensors file; or for ONNX, a cfg"},
    "start:own": {"metavar": "WEIGHTS", "nargs": "?", "help": "its .caffemodel or .weights file"},
    "--out:path": {"metavar": "PATH", "required": True, "help": "gives PATH.cfg and PATH.weights, or a .onnx file"},
    "--mean": {"metavar": "M", "type": _mean, "help": "Caffe: a .binaryproto or .npy, or values such as 104,117,123"},
    "--scale": {"metavar": "S", "type": float, "help": "Caffe: multiplies the pixels after the mean is taken away"},
    "--rgb": {"action": "store_true", "help": "Caffe: the model takes red first, and not blue"},
    "--data": {"metavar": "D", "help": "a folder, a data.yaml, a .data file or a text (default: the sample)"},
    "--out": {"metavar": "DIR", "help": "the folder to write into"},
    "--out:cfg": {"metavar": "CFG", "required": True, "help": "the file to write"},
    "--freeze": {"metavar": "N", "type": _positive, "help": "keep the first N layers from learning"},
    "--thresh": {"metavar": "T", "type": float, "default": THRESH, "help": "the lowest score (default: %(default)s)"},
    "--nms": {"metavar": "T", "type": float, "default": NMS, "help": "the most overlap (default: %(default)s)"},
    "--letterbox": {"action": argparse.BooleanOptionalAction, "help": "keep the aspect ratio (default: the cfg's)"},
    "--labels": {"action": "store_true", "help": "also write Darknet label files into DIR"},
    "--crops": {"action": "store_true", "help": "also write each object's picture into DIR/crops"},
    "--classes": {"metavar": "A,B", "type": _words, "action": "extend", "help": "only these, by name or number"},
    "--agnostic-nms": {"action": "store_true", "help": "a box also suppresses those of other classes"},
    "--prompt": {"metavar": "TEXT", "default": "", "help": "the text to go on from"},
    "--length": {"metavar": "N", "type": _positive, "default": 1000, "help": "bytes to write (default: 1000)"},
    "--temperature": {"metavar": "T", "type": float, "default": 0.7, "help": "0 is the likeliest text (default: 0.7)"},
    "--max-batches": {"metavar": "N", "type": _positive, "help": "updates, in place of the cfg's"},
    "--epochs": {"metavar": "N", "type": float, "help": "passes over the training images, in place of --max-batches"},
    "--lr": {"metavar": "RATE", "type": float, "help": "the learning rate, in place of the cfg's"},
    "--set": {
        "metavar": "KEY=VALUE",
        "type": _setting,
        "action": "append",
        "help": "a key of [net]; may be repeated",
    },
    "--batch": {"metavar": "N", "type": _positive, "help": "images at a time, in place of the cfg's"},
    "--seed": {"metavar": "N", "type": int, "help": "for all random choices (default: the cfg's, or 0)"},
    "--resume": {"action": "store_true", "help": "go on with the run in DIR"},
    "--top": {"metavar": "K", "type": _positive, "default": 5, "help": "classes to show (default: 5)"},
    "--names": {"metavar": "F", "help": "class names, one to a line (default: the file beside the weights)"},
    "--train": {"action": "store_true", "help": "for a training step instead of inference"},
    "--size": {"metavar": "WxH", "type": _size, "help": "resize the network's input"},
    "--gpu": {"action": "store_const", "const": True, "help": "run on the best OpenCL device"},
    "--cpu": {"action": "store_const", "const": False, "dest": "gpu", "help": "run on the CPU, whatever the cfg says"},
    "--device": {"metavar": "N", "type": int, "help": "run on this OpenCL device; see `devices`"},
    "--device:list": {"metavar": "N[,N]", "type": device_list, "help": "OpenCL devices, with a process for each"},
    "--threads": {"metavar": "N", "type": _positive, "help": "CPU threads (default: one per physical core)"},
    "--precision": {
        "type": int,
        "choices": PRECISIONS,
        "default": 32,
        "help": "16 lets the CPU multiply 16-bit integers, which is faster and slightly less exact (default: 32)",
    },
    "--json": {"action": "store_true", "help": "print one JSON object per line"},
}
SCHEDULE = "--batch --max-batches --epochs --lr --set"
CAFFE = "--mean --scale --rgb"
RUNNING = "--size --gpu --cpu --device --threads --json"
VERBS: dict[str, tuple[Callable[[argparse.Namespace], None], str]] = {
    "train": (
        train.train,
        f"cfg start --data --out {SCHEDULE} --seed --resume {RUNNING.replace('device', 'device:list')}",
    ),
    "classify": (classify.classify, f"cfg weights sources -c --top --names {CAFFE} --precision {RUNNING}"),
    "detect": (
        detect.detect,
        f"cfg weights sources -c --thresh --nms --agnostic-nms --classes --letterbox --names "
        f"--out --labels --crops {CAFFE} --precision {RUNNING}",
    ),
    "generate": (
        generate.generate,
        "cfg weights --prompt --length --temperature --seed --gpu --cpu --device --threads",
    ),
    "new": (new.new, f"template --data --out:cfg --size {SCHEDULE} --freeze"),
    "convert": (convert.convert, f"source start:own --out:path --size {CAFFE}"),
    "valid": (valid.valid, f"cfg weights --data --out --names {CAFFE} --precision {RUNNING}"),
    "summary": (summary.summary, "cfg --train --batch --size --json"),
    "bench": (bench.bench, f"cfg --train --batch --precision {RUNNING}"),
    "tune": (tune.tune, "cfg --train --batch --size --gpu --device --json"),
    "selftest": (selftest.selftest, "--gpu --device --json"),
    "models": (models.models, "--json"),
    "devices": (devices.devices, "--json"),
}


def _check_weights(args: argparse.Namespace) -> None:
    """A forgotten file moves the first source into the place of the weights."""
    weights = getattr(args, "weights", None)
    if not weights or names_weights(weights):
        return
    if suffix_of(weights) in images.SUFFIXES | video.SUFFIXES or ("sources" in args and Path(weights).is_dir()):
        raise DarknetError(f"a cfg and its weights must both come before {weights}, as in: CFG WEIGHTS {weights}")


def _parse_verb(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "darknet-py",
        description="Train and run Darknet networks on a CPU or OpenCL GPU.",
        epilog="Darknet's own commands work too: detector, classifier, rnn and partial.",
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for name, (function, arguments) in VERBS.items():
        verb = verbs.add_parser(name, help=function.__doc__, description=function.__doc__)
        verb.set_defaults(verb=function)
        for argument in arguments.split():
            verb.add_argument(argument.partition(":")[0], **ARGUMENTS[argument])
        if argv[:1] == [name]:
            return verb.parse_intermixed_args(argv[1:])  # options may stand between the files
    return parser.parse_args(argv)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    argv = imply_pretrained(argv)
    args = parse_darknet_form(argv) if is_darknet_form(argv) else _parse_verb(argv)
    _check_weights(args)
    return args
