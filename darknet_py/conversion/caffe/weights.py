"""The arrays of Caffe's layers: from a .caffemodel, or as their fillers make them."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.caffe.graph import layers_of
from darknet_py.data.caffe_proto import blob_array, read_binary
from darknet_py.errors import DarknetError
from darknet_py.layer import MAX_FLOATS


def read_caffemodel(path: Path) -> dict[str, list[Host]]:
    layers = [layer for layer in layers_of(read_binary(path, "Net")) if layer.blobs]
    if not layers:
        raise DarknetError(f"{path} holds no layer with weights: it is not a .caffemodel")
    return {layer.name: [blob_array(blob, path) for blob in layer.blobs] for layer in layers}


def fill(filler: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Host:
    if not 0 < (count := math.prod(shape)) <= MAX_FLOATS:
        raise DarknetError(f"would have {' x '.join(map(str, shape))} weights, and the limit is 2^31")
    fan_in, fan_out = count / shape[0], count / (shape[1] if shape[1:] else 1)
    fan = (fan_in, fan_out, (fan_in + fan_out) / 2)[filler.variance_norm]
    match filler.type:
        case "constant":
            return np.broadcast_to(np.float32(filler.value), shape)
        case "uniform" | "xavier":
            low, high = (
                (filler.min, filler.max) if filler.type == "uniform" else (-((3 / fan) ** 0.5), (3 / fan) ** 0.5)
            )
            return rng.random(shape, np.float32) * (high - low) + low  # type: ignore[no-any-return]
        case "gaussian" | "msra":
            mean, deviation = (filler.mean, filler.std) if filler.type == "gaussian" else (0, (2 / fan) ** 0.5)
            values: Host = rng.standard_normal(shape, np.float32) * deviation + mean
            return values * (rng.random(shape, np.float32) < filler.sparse / shape[0]) if filler.sparse >= 0 else values
        case "positive_unitball":
            values = rng.random((shape[0], count // shape[0]), np.float32)
            return np.reshape(values / values.sum(1, keepdims=True), shape)
        case "bilinear" if len(shape) == 4:
            tents = [1 - abs(np.arange(side) - (side - 1) / 2) / math.ceil(side / 2) for side in shape[2:]]
            return np.broadcast_to(np.outer(*tents), shape)
    raise DarknetError(f"has the filler {filler.type!r}, which is not supported")
