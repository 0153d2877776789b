"""Converters of the layers that work on each value alone."""

import math

import numpy as np

from darknet_py.conversion.caffe.builder import Builder, stated
from darknet_py.conversion.draft import Options
from darknet_py.errors import DarknetError

# Our activations that are a ReLU with this slope below zero. Caffe's numbers are float32.
RELUS = {0: "relu", 1: "linear", float(np.float32(0.1)): "leaky", float(np.float32(0.01)): "relie"}


def activation(b: Builder, name: str) -> int:
    """One of the activations that the layer before can take as its own."""
    if b.follows("convolutional", "deconvolutional", "connected", "batchnorm", "shortcut"):
        return b.draft.amend({"activation": name})
    return b.add("activation", {"activation": name})


def formula(b: Builder, name: str, after: int | None = None, **numbers: float) -> int:
    return b.add("activation", {"activation": name, **numbers}, after=after)


def relu(b: Builder) -> int:
    slope = b.layer.relu_param.negative_slope
    return activation(b, RELUS[slope]) if slope in RELUS else formula(b, "leaky", slope=slope)


def prelu(b: Builder) -> int:
    p = b.layer.prelu_param
    slopes = b.vector(0, 1 if p.channel_shared else b.shape.c, stated(p, "filler"), 0.25)
    return b.add("activation", {"activation": "prelu", "shared": p.channel_shared or None} | b.rates(0), slopes)


def elu(b: Builder) -> int:
    alpha = b.layer.elu_param.alpha
    index = activation(b, "elu")
    return index if alpha == 1 else formula(b, "leaky", index, slope=alpha)


def swish(b: Builder) -> int:
    """x * sigmoid(beta * x), which is swish(beta * x) / beta."""
    beta = b.layer.swish_param.beta
    if beta == 1:
        return activation(b, "swish")
    if beta == 0:
        return formula(b, "power", scale=0.5)
    swished = formula(b, "swish", formula(b, "power", scale=beta))
    return formula(b, "power", swished, scale=1 / beta)


def clip(b: Builder) -> int:
    """min + relu(x - min), and then max - relu(max - that)."""
    p = b.layer.clip_param
    if (p.min, p.max) == (0, 6):
        return activation(b, "relu6")
    above_min = formula(b, "relu", formula(b, "power", shift=-p.min))
    below_max = formula(b, "relu", formula(b, "power", above_min, scale=-1, shift=p.max - p.min))
    return formula(b, "power", below_max, scale=-1, shift=p.max)


def power(b: Builder) -> int:
    p = b.layer.power_param
    return formula(b, "power", power=p.power, scale=p.scale, shift=p.shift)


def _log_of_base(base: float) -> float:
    if base == -1:  # which stands for e
        return 1.0
    if not base > 0 or base == 1:
        raise DarknetError("needs a base that is above 0 and is not 1")
    return math.log(base)


def exp(b: Builder) -> int:
    p = b.layer.exp_param
    rate = _log_of_base(p.base)
    return formula(b, "exp", scale=p.scale * rate, shift=p.shift * rate)


def log(b: Builder) -> int:
    p = b.layer.log_param
    return formula(b, "log", scale=p.scale, shift=p.shift, factor=1 / _log_of_base(p.base))


def threshold(b: Builder) -> int:
    return formula(b, "step", shift=0 - b.layer.threshold_param.threshold)


def dropout(b: Builder) -> int:
    return b.add("dropout", {"probability": b.layer.dropout_param.dropout_ratio})


def eltwise(b: Builder) -> int:
    p = b.layer.eltwise_param
    if len(p.coeff) not in (0, len(b.node.bottoms)):
        raise DarknetError("needs a coeff for each input or for none")
    if p.coeff and p.operation != p.SUM:
        raise DarknetError("has coeff, which only a SUM takes")
    total = b.source
    for i, blob in enumerate(b.node.bottoms[1:], 1):
        if p.operation == p.MAX:  # max(a, b) is relu(a - b) + b
            total = b.combine(total, blob.layer, "shortcut", {"beta": -1, "activation": "relu"})
        factors: Options = {}
        if p.coeff:
            factors = {"alpha": p.coeff[0] if i == 1 else None, "beta": p.coeff[i]}
        total = b.combine(total, blob.layer, "sam" if p.operation == p.PROD else "shortcut", factors)
    return total
