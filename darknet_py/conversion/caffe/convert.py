"""A Caffe network as a draft."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.caffe.graph import DATA, LOSSES, UNUSED, Node, connect, kind_of, layers_of
from darknet_py.conversion.caffe.job import Job
from darknet_py.conversion.caffe.layers import CONVERTERS
from darknet_py.conversion.draft import Draft, Options
from darknet_py.data.caffe_proto import blob_array, new_message, read_binary, read_prototxt
from darknet_py.errors import DarknetError
from darknet_py.files import resolve
from darknet_py.layer import MAX_FLOATS

KNOWN = {*CONVERTERS, *DATA, *UNUSED, "split"}
STORED_SIDE = 256  # of ImageNet's images in Caffe's databases, from which 224 or 227 are cut


class Pixels(NamedTuple):
    """The input is (values from 0 to 255 - mean) * scale."""

    mean: Sequence[float] = ()
    scale: float = 1.0
    rgb: bool = False
    crop_fraction: float = 1.0

    def options(self, channels: int) -> Options:
        if len(self.mean) not in (0, 1, channels) or not self.scale > 0:
            raise DarknetError(f"the scale must be above 0, and the mean have 1 or {channels} values: {self[:2]}")
        options: Options = {"pixel_scale": 255, "mean": list(self.mean) or None, "deviation": 1 / self.scale}
        options |= {"bgr": 1 if channels >= 3 and not self.rgb else None, "interpolation": "bilinear"}
        return options | {"crop_fraction": self.crop_fraction if self.crop_fraction != 1 else None}


def read_definition(path: Path, kind: str) -> Any:
    """A Net or a Solver. A layer that we lack is a better reason to give than the fields that come with it."""
    message = read_prototxt(path, kind, lenient=True)
    for net in [message] if kind == "Net" else [message.net_param, message.train_net_param]:
        if strangers := {layer.type: layer.name for layer in reversed(layers_of(net)) if kind_of(layer) not in KNOWN}:
            listed = ", ".join(f"{kind} ({name!r})" for kind, name in sorted(strangers.items())[:10])
            raise DarknetError(f"{path} has types of layer that are not supported: {listed}")
    return read_prototxt(path, kind)


def data_layer(layers: list[Any]) -> Any:
    return next((layer for layer in layers if kind_of(layer) in DATA), new_message("Layer"))


def data_options(layer: Any) -> Any:
    return {"imagedata": layer.image_data_param, "memorydata": layer.memory_data_param}.get(
        kind_of(layer), layer.data_param
    )


def transform_of(layer: Any) -> Any:
    """Older files have these among the data's options."""
    old = {
        f.name: value
        for f, value in data_options(layer).ListFields()
        if f.name in ("scale", "mean_file", "crop_size", "mirror")
    }
    transform = new_message("transform", **old)
    transform.MergeFrom(layer.transform_param)
    return transform


def read_mean(path: Path) -> Host:
    """(C, H, W)."""
    mean = blob_array(read_binary(path, "Blob"), path)
    return mean.reshape((1, 1, 1, *mean.shape)[-3:]) if mean.size == np.prod(mean.shape[-3:]) else mean[0]


def mean_image(path: Path, transform: Any) -> Host | None:
    file = resolve(transform.mean_file, path)
    return read_mean(file) if transform.mean_file and file.is_file() else None


def declared_shape(net: Any, layer: Any) -> list[int]:
    """With the batch. A side that is not known is 0."""
    if kind_of(layer) in ("imagedata", "memorydata"):
        p = data_options(layer)
        sides = (
            (p.channels, p.height, p.width)
            if kind_of(layer) == "memorydata"
            else (1 + 2 * p.is_color, p.new_height, p.new_width)
        )
        return [p.batch_size, *sides]
    shapes = [*layer.input_param.shape, *net.input_shape]
    return list(shapes[0].dim if shapes else net.input_dim[:4]) or [layer.data_param.batch_size, 0, 0, 0]


def input_and_pixels(
    path: Path, net: Any, layer: Any, example: Sequence[int] | None, size: tuple[int, int] | None
) -> tuple[list[int], Pixels]:
    """The input's sides and preprocessing. `example` is the (C, H, W) of some data, where they may be 0."""
    transform, (batch, *sides) = transform_of(layer), declared_shape(net, layer)
    mean = mean_image(path, transform)
    means = list(transform.mean_value) if mean is None else mean.mean((1, 2), float).tolist()
    colours = 3 if transform.force_color else 1 if transform.force_gray else len(means) * (len(means) > 1)
    for known in [() if mean is None else mean.shape, (colours, 0, 0), example or (), (3, 0, 0)]:
        sides = [side or other for side, other in zip(sides, known, strict=True)] if len(sides) == len(known) else sides
    fraction, crop = 1.0, transform.crop_size
    if crop and len(sides) == 3:
        stored = min(sides[1:]) if min(sides[1:]) >= crop else STORED_SIDE if crop in (224, 227) else crop
        fraction, sides = max(crop / stored, 0.1), [sides[0], crop, crop]
    sides = [sides[0], size[1], size[0]] if size and len(sides) == 3 else sides
    if not 1 <= len(sides) <= 3 or min(sides) < 1 or np.prod(sides, dtype=float) > MAX_FLOATS:
        raise DarknetError(f"{path} does not give a usable size for its input: {sides}. For images, give --size")
    return [max(batch, 1), *sides], Pixels(means, transform.scale, False, fraction)


def _convert(draft: Draft, node: Node, stored: list[Host] | None, rng: np.random.Generator, training: bool) -> bool:
    """Returns whether it has arrays that were not stored."""
    if not node.bottoms or any(blob.is_label for blob in node.bottoms[: 1 if node.kind in LOSSES else None]):
        raise DarknetError("must read the network's first input, or layers that follow from it")
    if node.kind in LOSSES and not (node.bottoms[1:] and (node.bottoms[1].is_label or node.bottoms[1].is_input)):
        raise DarknetError("must have the label or the input as its truth")
    if len(node.bottoms) > 1 and node.kind not in {*LOSSES, "concat", "eltwise", "crop", "scale", "bias"}:
        raise DarknetError("has several inputs, which is not supported")
    if (node.weight and node.kind not in LOSSES) or not all(node.layer.propagate_down[:1]):
        raise DarknetError("has a loss_weight or propagate_down, which only the usual ones of a loss may be")
    job = Job(draft, node, rng, training, stored)
    made = CONVERTERS[node.kind](job)
    made = made if isinstance(made, list) else [made]
    if len(made) != len(node.tops):
        raise DarknetError("has several outputs, which is not supported")
    for top, index in zip(node.tops, made, strict=True):
        top.layer, top.rank = index, job.rank
    return job.fresh


def draft_network(
    path: Path, net: Any, layers: list[Any], sides: list[int], stored: dict[str, list[Host]], seed: int, training: bool
) -> tuple[Draft, list[str]]:
    """Also the names of the layers that start fresh."""
    (first, nodes, ends), (c, h, w) = connect(path, net, layers), [*sides[1:], 1, 1][:3]
    draft, rng, fresh = Draft(path.name, Shape(1, h, w, c)), np.random.default_rng(seed), []
    names = [spec.name for node in nodes for spec in node.layer.param if spec.name]
    if training and len(set(names)) < len(names):
        raise DarknetError(f"{path} shares weights between layers by name, which is not supported in training")
    first.rank = len(sides)
    if first.readers > 1 or len(nodes[0].bottoms) > 1 or nodes[0].kind in ("concat", "slice", *LOSSES):
        first.layer = draft.add("activation", -1, {"activation": "linear"}, note="the input, for a route to reach")
    for node in nodes:
        try:
            fresh += [node.layer.name] * _convert(draft, node, stored.get(node.layer.name), rng, training)
        except DarknetError as error:
            raise DarknetError(f"{path}: layer {node.layer.name!r} ({node.layer.type}) {error}") from None
    outputs = [blob.layer for blob in (ends[-1:] if nodes[-1].kind in LOSSES else ends)]
    draft.net |= {"outputs": outputs if outputs != [draft.last] else None}
    return draft, fresh
