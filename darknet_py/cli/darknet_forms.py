"""The arguments of Darknet's own commands."""

import argparse
from collections.abc import Callable
from typing import Any

from darknet_py.cli import darknet_commands as commands
from darknet_py.cli import darknet_detector as detector
from darknet_py.cli.generate import generate
from darknet_py.cli.launch import device_list
from darknet_py.data.images import SUFFIXES
from darknet_py.inference.detector import NMS, THRESH

SWITCH = {"action": "store_true"}
FLAGS: dict[str, dict[str, Any]] = {
    "-i": {"type": int, "dest": "device", "help": "run on this OpenCL device; -1 is the CPU"},
    "-gpus": {"type": device_list, "dest": "device", "help": "the same as -i, or for training several such as 0,1"},
    "-nogpu": {"action": "store_const", "const": False, "dest": "gpu"},
    "-thresh": {"type": float, "default": THRESH},
    "-hier": {"type": float, "default": 0.5},
    "-iou_thresh": {"type": float, "default": 0.5},
    "-points": {"type": int, "default": 0, "choices": (0, 11, 101)},
    "-letter_box": {"action": "store_const", "const": True, "dest": "letterbox"},
    "-out": {},
    "-out_filename": {},
    "-num_of_clusters": {"type": int, "default": 5},
    "-width": {"type": int, "required": True},
    "-height": {"type": int, "required": True},
    "-t": {"type": int, "dest": "top"},
    "-file": {"dest": "data"},
    "-seed": {"dest": "prompt", "default": "\n\n"},
    "-len": {"type": int, "dest": "length", "default": 1000},
    "-temp": {"type": float, "dest": "temperature", "default": 0.7},
    "-srand": {"type": int, "dest": "seed"},
    **dict.fromkeys(("-ext_output", "-save_labels", "-clear"), SWITCH),
    **dict.fromkeys(("-dont_show", "-show", "-map", "-topk"), SWITCH | {"help": "accepted, and changes nothing"}),
}
EVERYWHERE = "-i -gpus -nogpu -dont_show"
TEST = "-thresh -hier -letter_box -out -ext_output -save_labels"
FORMS: dict[str, tuple[Callable[[argparse.Namespace], None], str]] = {
    "detector train": (commands.train, "data cfg weights? -clear -map"),
    "detector test": (detector.test, f"data cfg weights image? {TEST}"),
    "detector map": (detector.mean_precision, "data cfg weights -thresh -iou_thresh -points -letter_box"),
    "detector valid": (detector.write_results, "data cfg weights -out -letter_box"),
    "detector calc_anchors": (detector.calc_anchors, "data -num_of_clusters -width -height -show"),
    "detector demo": (detector.demo, "data cfg weights video -thresh -hier -letter_box -ext_output -out_filename"),
    "detect": (detector.test, f"cfg weights image? {TEST}"),
    "classifier train": (commands.train, "data cfg weights? -clear -topk"),
    "classifier predict": (commands.predict, "data cfg weights image? -t"),
    "classifier valid": (commands.valid, "data cfg weights"),
    "rnn train": (commands.train, "cfg weights? -file -clear"),
    "rnn generate": (generate, "cfg weights -seed -len -temp -srand"),
    "partial": (commands.partial, "cfg weights output layers"),
}


def is_darknet_form(argv: list[str]) -> bool:
    """`detect` is also a verb of ours. It is Darknet's with one of Darknet's flags, or with at most a lone image."""
    if argv[:1] == ["detect"]:
        plain = len(argv) == 3 or (len(argv) == 4 and argv[3].lower().endswith(tuple(SUFFIXES)))
        return any(word in FLAGS for word in argv) or (plain and not any(word.startswith("-") for word in argv))
    return bool(argv) and argv[0] in {"-i", "-nogpu", *(form.split()[0] for form in FORMS)}


def parse_darknet_form(argv: list[str]) -> argparse.Namespace:
    early = 2 if argv[0] == "-i" else 1 if argv[0] == "-nogpu" else 0  # these may come before the command
    argv = argv[early:] + argv[:early]
    form = next((form for form in FORMS if argv[: len(form.split())] == form.split()), "")
    parser = argparse.ArgumentParser(f"darknet-py {form}".strip(), allow_abbrev=False)
    if not form:
        parser.error(f"Darknet's commands that work here are: {', '.join(FORMS)}")
    function, arguments = FORMS[form]
    parser.set_defaults(verb=function, data=None, nms=NMS)
    for name in f"{arguments} {EVERYWHERE}".split():
        parser.add_argument(name.rstrip("?"), **FLAGS.get(name, {"nargs": "?"} if name.endswith("?") else {}))
    args = parser.parse_intermixed_args(argv[len(form.split()) :])
    if isinstance(args.device, list) and function is not commands.train:
        args.device = args.device[0]
    if args.gpu is False or (isinstance(args.device, int) and args.device < 0):
        args.gpu, args.device = False, None
    return args
