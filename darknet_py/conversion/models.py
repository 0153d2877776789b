"""`convert`: choosing by the source's name, and writing the files."""

import os
import re
from pathlib import Path

from darknet_py.cfg import read_cfg
from darknet_py.conversion import hub
from darknet_py.conversion.caffe import SUFFIXES, Mean
from darknet_py.conversion.draft import Draft
from darknet_py.conversion.named import find_model, is_model_name
from darknet_py.conversion.output import write_model
from darknet_py.conversion.timm import draft_timm, read_config
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.scalars import plain_numbers


def _to_onnx(source: PathLike, weights: PathLike | None, out: Path, size: tuple[int, int] | None) -> Path:
    from darknet_py.conversion.onnx.export import export_onnx

    if Path(source).suffix.lower() in (*SUFFIXES, ".safetensors"):
        raise DarknetError(f"convert {source} to a cfg and weights first, and then those to ONNX")
    files = find_model(source, weights or (source if is_model_name(source) else None))
    return export_onnx(read_cfg(files.cfg), files.weights, out, size, files.names)


def _draft_safetensors(path: Path) -> Draft:
    config = path.with_name("config.json")
    return draft_timm(path, read_config(config) if config.exists() else None, path.name)


@plain_numbers
def convert(
    source: PathLike, weights: PathLike | None = None, out: PathLike | None = None, *,
    size: tuple[int, int] | None = None, mean: Mean = None, scale: float | None = None, rgb: bool = False,
) -> tuple[Path, ...]:  # fmt: skip
    """Write `out`.cfg and `out`.weights, or if `out` ends in .onnx that file, and return the paths.

    Without `out`, a model from the hub goes into the user's cache, once.
    """
    name = os.fspath(source)
    suffix = Path(source).suffix.lower()
    is_caffe = suffix in SUFFIXES
    on_hub = name.startswith(hub.PREFIX)
    if not is_caffe and (mean is not None or scale is not None or rgb):
        raise DarknetError("mean, scale and rgb are for Caffe's models")
    if on_hub and not out:
        return hub.cached_model(name)
    if not out or not Path(out).name:
        raise DarknetError("convert needs a name to write to")
    if Path(out).suffix.lower() == ".onnx":
        return (_to_onnx(source, weights, Path(out), size),)
    draft: Draft
    if is_caffe:
        from darknet_py.conversion.caffe.model import draft_for_images, read_model

        draft = draft_for_images(read_model(source, weights), size, mean, scale, rgb)
    elif weights or size or not (on_hub or suffix == ".safetensors"):
        raise DarknetError(
            "convert takes a .prototxt and its .caffemodel, hf:NAME, a .safetensors file, or a cfg and its weights "
            "with --out ending in .onnx"
        )
    elif on_hub:
        draft = hub.draft_from_hub(name)
    else:
        draft = _draft_safetensors(Path(source))
    return write_model(draft, Path(re.sub(r"\.(cfg|weights)$", "", os.fspath(out))))
