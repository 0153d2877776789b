"""Names in the place of files: a published model's, `hf:NAME` and `pretrained`. A file of such a name comes first."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg import Section, read_cfg, suggest
from darknet_py.conversion import hub
from darknet_py.conversion.caffe import Mean, is_prototxt
from darknet_py.conversion.draft import Draft, load_draft
from darknet_py.conversion.output import convert_once
from darknet_py.conversion.published import MODELS, fetch
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, shipped
from darknet_py.network import PRECISIONS, Network, parser
from darknet_py.network.class_names import load_names, state_beside
from darknet_py.network.fresh import note_fresh_weights
from darknet_py.scalars import plain_numbers

PRETRAINED = "pretrained"  # as weights: those of the cfg's model. As a key of [net]: that model's name


class ModelFiles(NamedTuple):
    cfg: PathLike
    weights: PathLike | None
    names: Sequence[str]  # of the classes, for published weights. Any others have theirs in a file beside them


def is_model_name(word: PathLike | None) -> bool:
    name = os.fspath(word or "")
    return (name in MODELS or name.startswith(hub.PREFIX)) and not Path(name).is_file()


def names_weights(word: PathLike | None) -> bool:
    """Whether a word in the place of weights is a name, and not a file."""
    return is_model_name(word) or (word == PRETRAINED and not Path(PRETRAINED).is_file())


def _converted(name: str) -> tuple[Path, Path] | None:
    """The cfg and weights of a named model, if it was published in another framework's format."""
    if name.startswith(hub.PREFIX):
        return hub.cached_model(name)
    model = MODELS[name]
    if not model.caffe_mean:
        return None

    def make_draft() -> Draft:
        from darknet_py.conversion.caffe.model import draft_for_images, read_model

        assert model.cfg
        caffe_model = read_model(fetch(model.cfg), fetch(model.weights))
        draft = draft_for_images(caffe_model, size=None, mean=model.caffe_mean, scale=None, rgb=False)
        draft.names = list(model.names)
        return draft

    return convert_once(name, make_draft)


def find_cfg(cfg: PathLike) -> PathLike:
    """What `read_cfg` takes."""
    if not is_model_name(cfg):
        return cfg
    name = os.fspath(cfg)
    if converted := _converted(name):
        return converted[0]
    download = MODELS[name].cfg
    return fetch(download) if download else name


def read_network(cfg: PathLike, size: tuple[int, int] | None = None) -> list[Section]:
    """[net] and the layers, of a cfg, a model's name or a prototxt. Only the last may need a size."""
    if is_prototxt(cfg):
        from darknet_py.conversion.caffe.model import draft_for_images, read_model

        draft = draft_for_images(read_model(cfg, None), size, None, None, False)
        return draft.sections(Path(f"{cfg} (converted)"))
    return read_cfg(find_cfg(cfg))


def _model_of(cfg: PathLike) -> str:
    """The model whose weights `pretrained` means for a cfg."""
    if is_model_name(cfg):
        return os.fspath(cfg)
    if Path(cfg).is_file():
        name = read_cfg(cfg)[0].word(PRETRAINED) or Path(cfg).stem
        if name in MODELS or name.startswith(hub.PREFIX):
            return name
    hint = suggest(Path(cfg).stem, MODELS)
    raise DarknetError(f"{cfg} has no pretrained weights{hint}. These have: {', '.join(MODELS)} and hf:NAME")


def find_model(cfg: PathLike, weights: PathLike | None) -> ModelFiles:
    """The files that a cfg and weights stand for, downloaded if need be. `hf:NAME` alone brings its own weights."""
    if weights is None and is_model_name(cfg) and os.fspath(cfg).startswith(hub.PREFIX):
        weights = cfg
    if weights is None or not names_weights(weights):
        return ModelFiles(find_cfg(cfg), weights, ())
    name = _model_of(cfg) if weights == PRETRAINED else os.fspath(weights)
    if converted := _converted(name):
        return ModelFiles(find_cfg(cfg), converted[1], ())
    return ModelFiles(find_cfg(cfg), fetch(MODELS[name].weights), MODELS[name].names)


def model_to_fit(cfg: PathLike, weights: PathLike | None) -> str | None:
    """The model's name, if both the cfg and the weights are a published model's and not the user's own."""
    path = Path(cfg)
    is_shipped = path.suffix == ".cfg" and path.resolve().parent == shipped("cfg").resolve()
    name = path.stem if is_shipped else os.fspath(cfg)
    pretrained = name.startswith(hub.PREFIX) if weights is None else names_weights(weights)
    return name if pretrained and is_model_name(name) else None


@plain_numbers
def load_network(
    cfg: PathLike, weights: PathLike | None = None, gpu: bool | None = None,
    *, train: bool = False, device: int | None = None, names: PathLike | None = None, seed: int = 0,
    size: tuple[int, int] | None = None, mean: Mean = None, scale: float | None = None, rgb: bool = False,
    precision: int = 32,
) -> Network:  # fmt: skip
    """Open a network from files, or by name: `load_network("yolov4-tiny", "pretrained")`, `load_network("hf:NAME")`.

    Without `weights`, fresh ones are drawn from `seed`. Without `gpu` or `device`, the cfg chooses the device.
    A Caffe prototxt and its caffemodel open too, with `mean`, `scale` and `rgb` as for `convert`.
    With `precision=16`, inference on the CPU multiplies 16-bit integers wherever that is faster.
    """
    if precision not in PRECISIONS:
        raise DarknetError(f"precision must be 32 or 16, not {precision!r}")
    if is_prototxt(cfg, weights):
        from darknet_py.conversion.caffe.model import draft_for_images, read_model

        draft = draft_for_images(read_model(cfg, weights), size, mean, scale, rgb)
        net = load_draft(draft, gpu, train=train, device=device, seed=seed, folder=Path(cfg).parent)
        net.precision = precision
        load_names(net, weights, names)
        if weights is None:
            note_fresh_weights(net)
        return net
    if mean is not None or scale is not None or rgb:
        raise DarknetError("mean, scale and rgb are for Caffe's models. A cfg has its preprocessing in [net]")
    files = find_model(cfg, weights)
    net = parser.parse_network(read_cfg(files.cfg), train, gpu, device)
    parser.build_network(net, files.weights, seed, size)
    net.precision = precision
    load_names(net, files.weights, names, files.names)
    net.run_state = state_beside(Path(files.weights)) if files.weights else None
    return net
