"""`convert`: choosing by the source's name, and writing the files."""

import os
import re
from pathlib import Path

from darknet_py.cfg import read_cfg
from darknet_py.conversion import hub
from darknet_py.conversion.caffe.model import SUFFIXES, Mean, draft_for_images, read_model
from darknet_py.conversion.draft import Draft
from darknet_py.conversion.named import find_model
from darknet_py.conversion.output import write_model
from darknet_py.conversion.timm import draft_timm, read_config
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.scalars import plain_numbers


@plain_numbers
def convert(
    source: PathLike, weights: PathLike | None = None, out: PathLike | None = None, *,
    size: tuple[int, int] | None = None, mean: Mean = None, scale: float | None = None, rgb: bool = False,
) -> tuple[Path, ...]:  # fmt: skip
    """Write `out`.cfg and `out`.weights, or if `out` ends in .onnx that file, and return the paths.

    Without `out`, a model from the hub goes into the user's cache, once.
    """
    name, path = os.fspath(source), Path(source)
    is_caffe = path.suffix.lower() in SUFFIXES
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
    draft: Draft
    if is_caffe:
        draft = draft_for_images(read_model(path, weights), size, mean, scale, rgb)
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
