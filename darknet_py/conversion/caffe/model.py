"""A prototxt and its caffemodel, to run."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darknet_py.conversion.caffe import Mean
from darknet_py.conversion.caffe.convert import CaffeDraft, draft_network, read_definition
from darknet_py.conversion.caffe.graph import kind_of, layers_in
from darknet_py.conversion.caffe.inputs import (
    Transform,
    check_sides,
    data_layer,
    declared_shape,
    read_input,
    transform_options,
)
from darknet_py.conversion.caffe.weights import Stored, Wiring, check_all_used, read_caffemodel
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike


@dataclass
class CaffeModel:
    path: Path
    definition: Any
    layers: list[Any]  # of the phase that is run
    weights_path: Path | None
    stored: Stored
    wiring: list[Wiring]


def read_model(prototxt: PathLike, caffemodel: PathLike | None) -> CaffeModel:
    """Of a train_val file the training phase is taken, whose Data layer states the preprocessing."""
    path = Path(prototxt)
    definition = read_definition(path, "Net")
    layers = layers_in(definition, "TRAIN")
    if not data_layer(layers).data_param.source:
        layers = layers_in(definition, "TEST")
    if not caffemodel:
        return CaffeModel(path, definition, layers, None, {}, [])
    return CaffeModel(path, definition, layers, Path(caffemodel), *read_caffemodel(Path(caffemodel)))


def _read_input(model: CaffeModel, size: tuple[int, int] | None) -> tuple[list[int], Transform]:
    """The first stored weights tell what a data layer does not: a convolution its channels, a matrix its inputs."""
    layer = data_layer(model.layers)
    first = next((model.stored[each.name][0] for each in model.layers if each.name in model.stored), None)
    if kind_of(layer) == "hdf5data" and first is not None and first.ndim == 2 and not size:
        return [first.shape[1]], Transform()
    channels = first.shape[1] if first is not None and first.ndim == 4 else 0
    return read_input(model.path, model.definition, layer, (channels, 0, 0), size)


def draft_model(model: CaffeModel, sides: Sequence[int] | None = None, keep: Collection[str] = ()) -> CaffeDraft:
    """With no preprocessing. `sides` are the input's without its batch, in place of those that the prototxt states."""
    if sides is None:
        sides, _ = _read_input(model, None)
    check_sides(model.path, sides)
    draft = draft_network(model.path, model.definition, model.layers, sides, model.stored, keep=keep)
    if model.weights_path:
        if draft.fresh:
            missing = ", ".join(draft.fresh[:10])
            raise DarknetError(f"{model.weights_path} has no weights for {missing}. It belongs to another network")
        check_all_used(model.weights_path, model.stored, model.wiring, set(draft.running), draft.input_name)
    draft.net["batch"] = max(declared_shape(model.definition, data_layer(model.layers))[0], 1)
    return draft


def draft_for_images(
    model: CaffeModel, size: tuple[int, int] | None, mean: Mean, scale: float | None, rgb: bool
) -> CaffeDraft:
    """With the preprocessing that the data layer states, or that is given here."""
    sides, transform = _read_input(model, size)
    layer = data_layer(model.layers)
    if isinstance(mean, str | os.PathLike):
        transform.mean_file = Path(mean)
    elif mean is not None:
        transform.mean = list(mean)
        transform.mean_file = None
    transform.scale = transform.scale if scale is None else scale
    transform.rgb = rgb
    has_mean = len(transform.mean) > 0 or transform.mean_file is not None
    stated_file = transform_options(layer).mean_file
    if stated_file and not has_mean and model.weights_path:
        raise DarknetError(f"{model.path} subtracts {stated_file}, which is not there. Give --mean")
    draft = draft_model(model, sides)
    if len(sides) == 3 and sides[0] <= 4:
        transform.write(draft)
        if not has_mean and transform.scale == 1:
            log.info("Images will be values from 0 to 255. If the model wants others, give --mean, --scale or --rgb.")
    return draft
