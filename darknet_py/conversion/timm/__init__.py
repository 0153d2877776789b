"""timm's classifiers, from safetensors. Their depths and widths are read off the names and shapes of the arrays."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.draft import Draft
from darknet_py.conversion.timm import mobilenet
from darknet_py.conversion.timm.builder import Builder
from darknet_py.conversion.timm.convnext import convnext
from darknet_py.conversion.timm.densenet import densenet
from darknet_py.conversion.timm.resnet import resnet
from darknet_py.conversion.timm.vgg import vgg
from darknet_py.errors import DarknetError, extra, log
from darknet_py.files import read_text, reporting

Family = Callable[[Builder], None]

# By the architecture's whole name. Near relatives, such as tf_efficientnet_b0, have the same arrays and other results.
FAMILIES: dict[str, Family] = {
    r"(se|wide_)?resne(t|xt)\d+[cdst]?(_2|_\d+x\d+d)?": resnet,
    r"vgg\d+(_bn)?": vgg,
    r"mobilenetv2_\d+d?|efficientnet_lite\d": partial(mobilenet.mobilenet, design=mobilenet.MOBILENET_V2),
    r"mobilenetv3_large_\d+d?": partial(mobilenet.mobilenet, design=mobilenet.MOBILENET_V3_LARGE),
    r"mobilenetv3_small_\d+": partial(mobilenet.mobilenet, design=mobilenet.MOBILENET_V3_SMALL),
    r"efficientnet_b\d": partial(mobilenet.mobilenet, design=mobilenet.EFFICIENTNET),
    r"densenet\d+": densenet,
    r"convnext_(atto|femto|pico|nano|tiny|small|base|large|xlarge)": convnext,
}
SUPPORTED = "ResNet, ResNeXt, SE-ResNet, VGG, MobileNetV2 and V3, EfficientNet, DenseNet and ConvNeXt"
IMAGENET = {
    "input_size": [3, 224, 224],
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop_pct": 0.875,
    "interpolation": "bilinear",
}
MAX_ZOOM = 1.25  # of training's random crops, over validation's


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, 64 << 20)))
    except (ValueError, TypeError, RecursionError) as error:
        raise DarknetError(f"{path} is not a JSON object: {error}") from None


def find_family(config: dict[str, Any], source: str) -> Family:
    name = str(config.get("architecture"))
    for pattern, family in FAMILIES.items():
        if re.fullmatch(pattern, name) and not config.get("model_args"):
            return family
    raise DarknetError(f"{source} is a {name}. Only timm's own {SUPPORTED} can be converted")


def _read_arrays(path: Path) -> dict[str, Host]:
    with reporting(path):
        arrays = extra("safetensors.numpy", "hub").load_file(path)
    return {name: array for name, array in arrays.items() if not name.endswith("num_batches_tracked")}


def _empty_draft(source: str, config: dict[str, Any]) -> Draft:
    """With the model's input, preprocessing and class names."""
    settings = IMAGENET | config.get("pretrained_cfg", {})
    channels, height, width = map(int, settings["input_size"])
    fraction = float(settings["crop_pct"])
    draft = Draft(source, Shape(1, height, width, channels))
    draft.net |= {
        "mean": [float(value) for value in settings["mean"]],
        "deviation": [float(value) for value in settings["std"]],
        "crop_fraction": fraction,
        "interpolation": "bicubic" if settings["interpolation"] == "bicubic" else "bilinear",
        "stretch": 1 if settings.get("crop_mode") == "squash" else None,
        "min_crop": int(width / fraction),
        "max_crop": int(MAX_ZOOM * width / fraction),
    }
    draft.names = [str(name) for name in config.get("label_names", ())]
    return draft


def draft_timm(path: Path, config: dict[str, Any] | None, source: str) -> Draft:
    """Without a config, the model must be a ResNet or a VGG."""
    if config is None:
        log.info("There is no config.json beside %s, so it gets ImageNet's usual preprocessing.", path)
        family = None
        misfit = f"{source} needs its config.json beside it, unless it is one of timm's ResNets or VGGs"
    else:
        family = find_family(config, source)
        misfit = f"{source} is not timm's {config['architecture']}"
    safetensors = extra("safetensors", "hub")
    try:
        arrays = _read_arrays(path)
        draft = _empty_draft(source, config or {})
        family = family or (vgg if "features.0.weight" in arrays else resnet)
        family(Builder(draft, arrays))
    except KeyError as error:
        raise DarknetError(f"{misfit}: it has no {error}") from None
    except (safetensors.SafetensorError, DarknetError, TypeError, ValueError, IndexError, ArithmeticError) as error:
        raise DarknetError(f"cannot convert {source}: {error}") from None
    if arrays:
        raise DarknetError(f"{misfit}: it also has {min(arrays)}")
    draft.add("softmax", draft.last, {})
    rate = 0.001 if family in (vgg, convnext) else 0.01  # SGD's, which is lower without batch norm
    draft.net |= {"batch": 32, "learning_rate": rate, "momentum": 0.9, "decay": 0.0001}
    return draft
