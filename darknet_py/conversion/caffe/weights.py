"""The arrays of Caffe's layers: from a .caffemodel, or as their fillers make them."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.caffe.graph import layers_of
from darknet_py.data.caffe_proto import blob_array, read_binary
from darknet_py.errors import DarknetError, log
from darknet_py.layer import MAX_FLOATS

Stored = dict[str, list[Host]]  # by the name of the layer


class Wiring(NamedTuple):
    """A layer of the network that a .caffemodel was saved from."""

    name: str
    bottoms: list[str]
    tops: list[str]


def read_caffemodel(path: Path) -> tuple[Stored, list[Wiring]]:
    stored: Stored = {}
    wiring = []
    for layer in layers_of(read_binary(path, "Net")):
        wiring.append(Wiring(layer.name, list(layer.bottom), list(layer.top)))
        if layer.blobs and layer.name in stored:
            raise DarknetError(f"{path} has weights for two layers named {layer.name!r}, which cannot be told apart")
        if layer.blobs:
            stored[layer.name] = [blob_array(blob, path) for blob in layer.blobs]
    if not stored:
        raise DarknetError(f"{path} holds no layer with weights: it is not a .caffemodel")
    return stored, wiring


def check_all_used(path: Path, stored: Stored, wiring: list[Wiring], running: Collection[str], input_name: str) -> None:
    """Weights may go unused only if, in the network that was saved, no layer that now runs depended on them.

    That is so for the extra classifiers of a training net, and for the layers after a network that was cut short.
    """
    needed_blobs: set[str] = set()
    unused = []
    for layer in reversed(wiring):
        makes_the_input = input_name in layer.tops and input_name not in layer.bottoms
        is_needed = not makes_the_input and not needed_blobs.isdisjoint(layer.tops)
        if layer.name in stored and layer.name not in running:
            if is_needed or not layer.tops:  # without tops, nothing tells where it was
                raise DarknetError(
                    f"{path} has weights for the layer {layer.name!r}, which the prototxt lacks. "
                    "Use the prototxt that these weights were trained with"
                )
            unused.append(layer.name)
        needed_blobs.difference_update(layer.tops)
        if is_needed or layer.name in running:
            needed_blobs.update(layer.bottoms)
    if unused:
        log.info("No output depends on these layers of %s, so they are left out: %s.", path, ", ".join(unused[::-1]))


def fill(filler: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Host:
    count = math.prod(shape)
    if not 0 < count <= MAX_FLOATS:
        raise DarknetError(f"would have {' x '.join(map(str, shape))} weights, and the limit is 2^31")
    fan_in = count / shape[0]
    fan_out = count / shape[1] if len(shape) > 1 else count
    fan = (fan_in, fan_out, (fan_in + fan_out) / 2)[filler.variance_norm]
    values: Host
    match filler.type:
        case "constant":
            values = np.broadcast_to(np.float32(filler.value), shape)
        case "uniform":
            values = rng.random(shape, np.float32) * (filler.max - filler.min) + filler.min
        case "xavier":
            limit = math.sqrt(3 / fan)
            values = rng.random(shape, np.float32) * (2 * limit) - limit
        case "msra":
            values = rng.standard_normal(shape, np.float32) * math.sqrt(2 / fan)
        case "gaussian":
            values = rng.standard_normal(shape, np.float32) * filler.std + filler.mean
            if filler.sparse >= 0:  # the mean number of weights from each input that are not zero
                values[rng.random(shape, np.float32) >= filler.sparse / shape[0]] = 0
        case "positive_unitball":
            rows = rng.random((shape[0], count // shape[0]), np.float32)
            values = np.reshape(rows / rows.sum(1, keepdims=True), shape)
        case "bilinear" if len(shape) == 4:
            down, across = (1 - abs(np.arange(side) - (side - 1) / 2) / math.ceil(side / 2) for side in shape[2:])
            values = np.broadcast_to(np.outer(down, across), shape)
        case _:
            raise DarknetError(f"has the filler {filler.type!r}, which is not supported")
    return values
