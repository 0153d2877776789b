"""The arguments of Darknet's own commands. As in Darknet, a flag may stand anywhere, even before the command."""

import argparse
from collections.abc import Callable
from typing import Any

from darknet_py.cli import darknet_commands as commands
from darknet_py.cli import darknet_detector as detector
from darknet_py.cli import darknet_scores as scores
from darknet_py.cli import darknet_training as training
from darknet_py.cli.generate import generate
from darknet_py.cli.launch import device_list
from darknet_py.data.images import SUFFIXES, suffix_of
from darknet_py.data.video import is_file
from darknet_py.errors import log
from darknet_py.inference.detector import NMS, THRESH

SWITCH: dict[str, Any] = {"action": "store_true"}
ALWAYS_SO = SWITCH | {"help": "it is always so"}
FLAGS: dict[str, dict[str, Any]] = {  # a flag with an action takes no value
    "-i": {"type": int, "dest": "device", "help": "run on this OpenCL device; -1 is the CPU"},
    "-gpus": {"type": device_list, "dest": "device", "help": "the same as -i, or for training several such as 0,1"},
    "-nogpu": {"action": "store_const", "const": False, "dest": "gpu"},
    "-dont_show": ALWAYS_SO,
    # Detecting
    "-thresh": {"type": float, "default": THRESH},
    "-nms": {"type": float, "default": NMS},
    "-hier": {"type": float, "default": 0.5},
    "-letter_box": {"action": "store_const", "const": True, "dest": "letterbox"},
    "-ext_output": SWITCH,
    "-save_labels": SWITCH,
    "-out": {},
    # Videos
    "-c": {"type": int, "dest": "camera", "default": 0, "help": "the camera, if no video is given"},
    "-out_filename": {},
    "-json_file_output": {},
    "-prefix": {"help": "save each frame as PREFIX_00000001.jpg and so on"},
    "-dontdraw_bbox": SWITCH,
    "-benchmark": SWITCH | {"help": "print the speed, and not what is found"},
    "-time_limit_sec": {"type": int, "default": 0},
    # Training and scoring
    "-clear": SWITCH,
    "-map": ALWAYS_SO,
    "-topk": ALWAYS_SO,
    "-mAP_epochs": {"type": int, "dest": "map_epochs", "help": "epochs between validations"},
    "-saveweights": {"type": int, "help": "updates between numbered weights files"},
    "-iou_thresh": {"type": float, "default": 0.5},
    "-points": {"type": int, "default": 0, "choices": (0, 11, 101)},
    "-num_of_clusters": {"type": int, "default": 5},
    "-width": {"type": int, "required": True},
    "-height": {"type": int, "required": True},
    "-t": {"type": int, "dest": "top"},
    # Text
    "-file": {"dest": "data"},
    "-seed": {"dest": "prompt", "default": "\n\n"},
    "-len": {"type": int, "dest": "length", "default": 1000},
    "-temp": {"type": float, "dest": "temperature", "default": 0.7},
    "-srand": {"type": int, "dest": "seed"},
}
NO_SERVER = "nothing is served or sent over the network"
IDLE_SWITCHES = {  # Darknet's flags that apply to no command here, and why
    "-show": "no window ever opens",
    "-show_imgs": "no window ever opens",
    "-benchmark_layers": "the `bench` verb times each layer",
    "-verbose": "there is one level of detail",
    "-dontuse_opencv": "OpenCV is never used",
    "-cuda_debug_sync": "CUDA is never used",
}
IDLE_OPTIONS = {  # those of them that take a value
    "-mjpeg_port": NO_SERVER,
    "-json_port": NO_SERVER,
    "-http_post_host": NO_SERVER,
    "-avgframes": "each frame is answered by itself",
    "-s": "each frame of a file is answered",
    "-chart": "the chart is drawn from the run's log",
    "-log": "redirect the output to keep it",
}
IDLE = IDLE_SWITCHES | IDLE_OPTIONS
EVERYWHERE = "-i -gpus -nogpu -dont_show"
FINDING = "-thresh -nms -hier -letter_box -ext_output"
TEST = f"{FINDING} -out -save_labels"
DEMO = f"{FINDING} -c -out_filename -json_file_output -prefix -dontdraw_bbox -benchmark -time_limit_sec"
FORMS: dict[str, tuple[Callable[[argparse.Namespace], None], str]] = {
    "detector train": (training.train, "data cfg weights? -clear -map -mAP_epochs -saveweights"),
    "detector test": (detector.test, f"data cfg weights image? {TEST}"),
    "detector demo": (detector.demo, f"data cfg weights video? {DEMO}"),
    "detector map": (scores.mean_precision, "data cfg weights -thresh -iou_thresh -points -letter_box"),
    "detector recall": (scores.proposal_recall, "data cfg weights -letter_box"),
    "detector valid": (scores.write_results, "data cfg weights -out -letter_box"),
    "detector calc_anchors": (scores.calc_anchors, "data -num_of_clusters -width -height"),
    "detect": (detector.test, f"cfg weights image? {TEST}"),
    "classifier train": (training.train, "data cfg weights? -clear -topk -saveweights"),
    "classifier predict": (commands.predict, "data cfg weights image? -t"),
    "classifier demo": (commands.demo, "data cfg weights video? -t -c -benchmark"),
    "classifier valid": (commands.valid, "data cfg weights"),
    "rnn train": (training.train, "cfg weights? -file -clear"),
    "rnn generate": (generate, "cfg weights -seed -len -temp -srand"),
    "partial": (commands.partial, "cfg weights output layers"),
}


def _split_flags(argv: list[str]) -> tuple[list[str], list[list[str]]]:
    """The words that are none of Darknet's flags, and each flag with its value, if it takes one."""
    words, flags = list[str](), list[list[str]]()
    rest = argv[::-1]
    while rest:
        word = rest.pop()
        if word not in FLAGS and word not in IDLE:
            words.append(word)
            continue
        takes_value = word in IDLE_OPTIONS or (word in FLAGS and "action" not in FLAGS[word])
        flags.append([word, rest.pop()] if takes_value and rest else [word])
    return words, flags


def is_darknet_form(argv: list[str]) -> bool:
    """`detect` is also a verb of ours. It is Darknet's with one of Darknet's flags, or with at most a lone image."""
    words, flags = _split_flags(argv)
    if words[:1] != ["detect"]:
        return bool(words) and words[0] in {form.split()[0] for form in FORMS}
    if flags:
        return all(flag[0] != "-c" for flag in flags)  # only our verb takes a camera
    if any(word.startswith("-") for word in words):
        return False
    return len(words) == 3 or (len(words) == 4 and suffix_of(words[3]) in SUFFIXES and is_file(words[3]))


def _parser_for(form: str) -> argparse.ArgumentParser:
    function, arguments = FORMS[form]
    parser = argparse.ArgumentParser(f"darknet-py {form}", allow_abbrev=False)
    parser.set_defaults(verb=function, form=form, data=None)
    for name in f"{arguments} {EVERYWHERE}".split():
        if name.endswith("?"):
            parser.add_argument(name.removesuffix("?"), nargs="?")
        else:
            parser.add_argument(name, **FLAGS.get(name, {}))
    return parser


def parse_darknet_form(argv: list[str]) -> argparse.Namespace:
    words, flags = _split_flags([word.removesuffix("\r") for word in argv])  # from a script saved on Windows
    form = next((form for form in FORMS if words[: len(form.split())] == form.split()), None)
    if not form:
        argparse.ArgumentParser("darknet-py").error(f"Darknet's commands that work here are: {', '.join(FORMS)}")
    words = words[len(form.split()) :]
    applicable = f"{FORMS[form][1]} {EVERYWHERE}".split()
    for flag in flags:
        if flag[0] in applicable:
            words += flag
        else:
            log.warning("%s changes nothing: %s.", flag[0], IDLE.get(flag[0], f"`{form}` has no use for it"))
    args = _parser_for(form).parse_intermixed_args(words)
    if isinstance(args.device, list) and args.verb is not training.train:
        args.device = args.device[0]
    if args.gpu is False or (isinstance(args.device, int) and args.device < 0):
        args.gpu = False
        args.device = None
    return args
