"""timm's ResNets and VGGs, from safetensors. Their structure is read off the names and shapes of the arrays."""

import json
import re
from pathlib import Path
from typing import Any

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.draft import Draft, Options
from darknet_py.errors import DarknetError, extra, log
from darknet_py.files import read_text, reporting

Tensors = dict[str, Host]  # each is taken out as it is used
FAMILIES = re.compile(r"(se|wide_)?resne(t|xt)\d+[cdst]?(_2|_\d+x\d+d)?|vgg\d+(_bn)?")
USUAL = {"input_size": [3, 224, 224], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
USUAL_CROP = {"crop_pct": 0.875, "interpolation": "bilinear"}
NORM = "bias", "weight", "running_mean", "running_var"  # in Darknet's order


def _conv(draft: Draft, t: Tensors, after: int, name: str, norm: str, stride: int, activation: str) -> int:
    weights, biases = t.pop(f"{name}.weight"), t.pop(f"{name}.bias", None)
    arrays = [t.pop(f"{norm}.{part}") for part in NORM] if norm else [biases]
    if norm and biases is not None:
        arrays[2] = arrays[2] - biases
    filters, channels, size, _ = weights.shape
    groups = draft.shape(after).c // channels
    options: Options = {"batch_normalize": 1 if norm else None, "filters": filters, "size": size, "stride": stride}
    options |= {"pad": 1, "groups": groups if groups != 1 else None, "activation": activation}
    return draft.add("convolutional", after, options, *arrays, weights, note=name)


def _connected(draft: Draft, t: Tensors, name: str, activation: str) -> None:
    weights = t.pop(f"{name}.weight")
    options: Options = {"output": len(weights), "activation": activation}
    draft.add("connected", draft.last, options, t.pop(f"{name}.bias"), weights, note=name)


def _block(draft: Draft, t: Tensors, name: str, stride: int) -> None:
    start = skip = draft.last
    if f"{name}.downsample.2.weight" in t:
        pool: Options = {"size": 2, "stride": stride, "padding": 0, "ceil": 1}
        skip = draft.add("local_avgpool", start, pool) if stride > 1 else start
        skip = _conv(draft, t, skip, f"{name}.downsample.1", f"{name}.downsample.2", 1, "linear")
    elif f"{name}.downsample.0.weight" in t:
        skip = _conv(draft, t, start, f"{name}.downsample.0", f"{name}.downsample.1", stride, "linear")
    count, x = 3 if f"{name}.conv3.weight" in t else 2, start
    for i in range(1, count + 1):
        step, activation = stride if i == count - 1 else 1, "relu" if i < count else "linear"
        x = _conv(draft, t, x, f"{name}.conv{i}", f"{name}.bn{i}", step, activation)
    if f"{name}.se.fc1.weight" in t:
        squeezed = _conv(draft, t, draft.add("avgpool", x, {}), f"{name}.se.fc1", "", 1, "relu")
        x = draft.add("scale_channels", _conv(draft, t, squeezed, f"{name}.se.fc2", "", 1, "logistic"), {"from": x})
    draft.add("shortcut", x, {"from": skip, "activation": "relu"})


def _resnet(draft: Draft, t: Tensors) -> None:
    deep = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
    for i, (name, norm) in enumerate([("conv1", "bn1")] if "conv1.weight" in t else deep):
        _conv(draft, t, draft.last, name, norm, 1 if i else 2, "relu")
    draft.add("maxpool", draft.last, {"size": 3, "stride": 2, "padding": 2})
    blocks = {(int(m[1]), int(m[2])) for key in t if (m := re.match(r"layer(\d)\.(\d{1,4})\.", key))}
    for stage, number in sorted(blocks):
        _block(draft, t, f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1)
    draft.add("avgpool", draft.last, {})
    _connected(draft, t, "fc", "linear")


def _vgg(draft: Draft, t: Tensors) -> None:
    """A number that belongs to no convolution, batch norm or ReLU is a pooling layer's."""
    number = 0
    while f"features.{number}.weight" in t:
        norm = f"features.{number + 1}" * (f"features.{number + 1}.running_mean" in t)
        _conv(draft, t, draft.last, f"features.{number}", norm, 1, "relu")
        number += 3 if norm else 2
        if f"features.{number}.weight" not in t:
            draft.add("maxpool", draft.last, {"size": 2, "stride": 2, "padding": 0})
            number += 1
    _connected(draft, t, "pre_logits.fc1", "relu")
    _connected(draft, t, "pre_logits.fc2", "relu")
    _connected(draft, t, "head.fc", "linear")


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, 64 << 20)))
    except (ValueError, TypeError, RecursionError) as error:
        raise DarknetError(f"{path} is not a JSON object: {error}") from None


def check_family(config: dict[str, Any], source: str) -> None:
    if not FAMILIES.fullmatch(name := str(config.get("architecture"))) or config.get("model_args"):
        raise DarknetError(f"{source} is a {name}. Only timm's ResNet, ResNeXt, SE-ResNet and VGG can be converted")


def draft_timm(path: Path, config: dict[str, Any] | None, source: str) -> Draft:
    if config is None:
        log.info("There is no config.json beside %s, so it gets ImageNet's usual preprocessing.", path)
    else:
        check_family(config, source)
    safetensors = extra("safetensors", "hub")
    try:
        with reporting(path):
            tensors = extra("safetensors.numpy", "hub").load_file(path)
        tensors = {name: array for name, array in tensors.items() if not name.endswith("num_batches_tracked")}
        how = USUAL | USUAL_CROP | (config or {}).get("pretrained_cfg", {})
        (c, h, w), fraction = map(int, how["input_size"]), float(how["crop_pct"])
        draft = Draft(source, Shape(1, h, w, c))
        (_vgg if "features.0.weight" in tensors else _resnet)(draft, tensors)
        draft.net |= {"mean": [*map(float, how["mean"])], "deviation": [*map(float, how["std"])]}
        draft.net |= {
            "crop_fraction": fraction,
            "interpolation": "bicubic" if how["interpolation"] == "bicubic" else "bilinear",
        }
        draft.net |= {"min_crop": int(w / fraction), "max_crop": int(1.25 * w / fraction)}
        draft.names = [*map(str, (config or {}).get("label_names", ()))]
    except KeyError as error:
        raise DarknetError(f"{source} is not one of timm's ResNets or VGGs: it has no {error}") from None
    except (safetensors.SafetensorError, DarknetError, TypeError, ValueError, ArithmeticError) as error:
        raise DarknetError(f"cannot convert {source}: {error}") from None
    if tensors:
        raise DarknetError(f"{source} is not one of timm's ResNets or VGGs: it also has {min(tensors)}")
    draft.add("softmax", draft.last, {})
    draft.net |= {
        "batch": 32,
        "learning_rate": 0.001 if source.count("vgg") else 0.01,
        "momentum": 0.9,
        "decay": 0.0001,
    }
    return draft
