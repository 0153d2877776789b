"""`convert`: choosing by the source's name, and writing the files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.cfg import read_cfg
from darknet_py.conversion import hub
from darknet_py.conversion.caffe import convert as caffe
from darknet_py.conversion.caffe.graph import layers_in
from darknet_py.conversion.caffe.weights import read_caffemodel
from darknet_py.conversion.draft import Draft
from darknet_py.conversion.named import find_model
from darknet_py.conversion.output import write_model
from darknet_py.conversion.timm import draft_timm, read_config
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike

Mean = PathLike | Sequence[float] | None


def _draft_caffe(
    path: Path, weights: PathLike | None, size: tuple[int, int] | None, mean: Mean, scale: float | None, rgb: bool
) -> Draft:
    net, stored = caffe.read_definition(path, "Net"), read_caffemodel(Path(weights)) if weights else {}
    layers = layers_in(net, "TRAIN")
    layers = layers if caffe.data_layer(layers).data_param.source else layers_in(net, "TEST")
    first = next((stored[layer.name][0] for layer in layers if layer.name in stored), np.zeros(0))
    layer, example = caffe.data_layer(layers), (first.shape[1] if first.ndim == 4 else 0, 0, 0)
    sides, pixels = caffe.input_and_pixels(path, net, layer, example, size)
    if isinstance(mean, str | os.PathLike):
        mean = caffe.read_mean(Path(mean)).mean((1, 2), float).tolist()
    if (file := caffe.transform_of(layer).mean_file) and not (mean or pixels.mean) and weights:
        raise DarknetError(f"{path} subtracts {file}, which is not there. Give --mean")
    pixels = pixels._replace(mean=mean or pixels.mean, scale=pixels.scale if scale is None else scale, rgb=rgb)
    draft, fresh = caffe.draft_network(path, net, layers, sides, stored, 0, training=False)
    if weights and fresh:
        raise DarknetError(f"{weights} has no weights for {', '.join(fresh[:10])}. It belongs to another network")
    if len(sides) == 4 and sides[1] <= 4:
        draft.net |= pixels.options(sides[1])
        if not pixels.mean and pixels.scale == 1:
            log.info("Images will be values from 0 to 255. If the model wants others, give --mean, --scale or --rgb.")
    draft.net["batch"] = sides[0]
    return draft


def convert(
    source: PathLike, weights: PathLike | None = None, out: PathLike | None = None, *,
    size: tuple[int, int] | None = None, mean: Mean = None, scale: float | None = None, rgb: bool = False,
) -> tuple[Path, ...]:  # fmt: skip
    """Write `out`.cfg and `out`.weights, or if `out` ends in .onnx that file, and return the paths.

    Without `out`, a model from the hub goes into the user's cache, once.
    """
    name, path = os.fspath(source), Path(source)
    is_caffe = path.suffix.lower() in (".prototxt", ".pbtxt", ".txt", ".pt")
    if not is_caffe and (mean or scale is not None or rgb):
        raise DarknetError("mean, scale and rgb are for Caffe's models")
    if name.startswith(hub.PREFIX) and not out:
        return hub.cached_model(name)
    if not out or not Path(out).name:
        raise DarknetError("convert needs a name to write to")
    if Path(out).suffix.lower() == ".onnx":
        from darknet_py.conversion.onnx.export import export_onnx

        if is_caffe or path.suffix == ".safetensors":
            raise DarknetError(f"convert {source} to a cfg and weights first, and then those to ONNX")
        files = find_model(source, weights)
        return (export_onnx(read_cfg(files.cfg), files.weights, Path(out), size, files.names),)
    if is_caffe:
        draft = _draft_caffe(path, weights, size, mean, scale, rgb)
    elif weights or size or not (name.startswith(hub.PREFIX) or path.suffix.lower() == ".safetensors"):
        raise DarknetError(
            "convert takes a .prototxt and its .caffemodel, hf:NAME, a .safetensors file, or a cfg and its weights "
            "with --out ending in .onnx"
        )
    elif name.startswith(hub.PREFIX):
        draft = hub.draft_from_hub(name)
    else:
        config = path.with_name("config.json")
        draft = draft_timm(path, read_config(config) if config.exists() else None, path.name)
    return write_model(draft, Path(re.sub(r"\.(cfg|weights)$", "", os.fspath(out))))
