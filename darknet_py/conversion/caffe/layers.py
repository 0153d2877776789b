"""Caffe's other layers as sections of a cfg, and the table of all."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from darknet_py.conversion.caffe.job import Job, combine, pair, side_keys
from darknet_py.conversion.caffe.weighted import batch_norm, convolution, inner_product, prelu, scale
from darknet_py.conversion.draft import Options
from darknet_py.errors import DarknetError

RAMPS = {0: "relu", 1: "linear", float(np.float32(0.1)): "leaky", float(np.float32(0.01)): "relie"}


def pooling(j: Job) -> int:
    p, (_, h, w, _) = j.layer.pooling_param, j.shape
    size, pad = pair(p, "kernel_size", "kernel", 0), pair(p, "pad", "pad", 0)
    if p.pool == p.STOCHASTIC:
        raise DarknetError("is stochastic, which is not supported")
    if p.global_pooling or (size == (h, w) and h != w and pad == (0, 0)):
        whole: Options = {"size": max(h, w), "stride": max(h, w), "padding": 0, "ceil": 1}
        return j.add("avgpool", {}) if p.pool == p.AVE else j.add("maxpool", whole)
    if size[0] != size[1] or pad[0] != pad[1]:
        raise DarknetError("has an oblong window or padding, which is not supported in pooling")
    options: Options = {"size": size[0], **side_keys("stride", pair(p, "stride", "stride", 1)), "padding": 2 * pad[0]}
    options["ceil"] = 1 if p.round_mode == p.CEIL else None
    return j.add("maxpool", options) if p.pool == p.MAX else j.add("local_avgpool", options | {"count_padding": 1})


def lrn(j: Job) -> int:
    p = j.layer.lrn_param
    region, kappa = ("within", 1) if p.norm_region == p.WITHIN_CHANNEL else ("across", p.k)
    return j.add("lrn", {"region": region, "size": p.local_size, "alpha": p.alpha, "beta": p.beta, "kappa": kappa})


def _activation(j: Job, name: str) -> int:
    if j.follows("convolutional", "deconvolutional", "connected", "batchnorm", "shortcut"):
        return j.draft.amend({"activation": name})
    return j.add("activation", {"activation": name})


def relu(j: Job) -> int:
    slope = j.layer.relu_param.negative_slope
    return (
        _activation(j, RAMPS[slope]) if slope in RAMPS else j.add("activation", {"activation": "leaky", "slope": slope})
    )


def elu(j: Job) -> int:
    index, alpha = _activation(j, "elu"), j.layer.elu_param.alpha
    return index if alpha == 1 else j.add("activation", {"activation": "leaky", "slope": alpha}, after=index)


def power(j: Job) -> int:
    p = j.layer.power_param
    return j.add("activation", {"activation": "power", "power": p.power, "scale": p.scale, "shift": p.shift})


def exponential(j: Job) -> int:
    """And Log."""
    p = getattr(j.layer, f"{j.node.kind}_param")
    if p.base != -1 and not 0 < p.base != 1:
        raise DarknetError("needs a base that is above 0 and is not 1")
    rate = 1.0 if p.base == -1 else math.log(p.base)
    if j.node.kind == "exp":
        return j.add("activation", {"activation": "exp", "scale": p.scale * rate, "shift": p.shift * rate})
    return j.add("activation", {"activation": "log", "scale": p.scale, "shift": p.shift, "factor": 1 / rate})


def mvn(j: Job) -> int:
    p = j.layer.mvn_param
    return j.add(
        "mvn", {"across_channels": p.across_channels, "normalize_variance": p.normalize_variance, "eps": p.eps}
    )


def concat(j: Job) -> int:
    p = j.layer.concat_param
    j.axis(p.concat_dim if p.HasField("concat_dim") else p.axis, 1)
    return j.add("route", {"layers": [blob.layer for blob in j.node.bottoms]}, after=j.draft.last)


def _channels(j: Job, first: int, count: int) -> int:
    return j.add("route", {"layers": j.source, "first_channel": first, "channels": count}, after=j.draft.last)


def slice_(j: Job) -> list[int]:
    p, c, parts = j.layer.slice_param, j.shape.c, len(j.node.tops)
    j.axis(p.slice_dim if p.HasField("slice_dim") else p.axis, 1)
    if len(p.slice_point) != parts - 1 if p.slice_point else c % parts:
        raise DarknetError(f"cannot cut {c} channels into these {parts} parts")
    cuts = [0, *p.slice_point, c] if p.slice_point else range(0, c + 1, c // parts)
    return [_channels(j, first, last - first) for first, last in itertools.pairwise(cuts)]


def eltwise(j: Job) -> int:
    p, total = j.layer.eltwise_param, j.source
    if len(j.node.bottoms) < 2 or len(p.coeff) not in (0, len(j.node.bottoms)):
        raise DarknetError("needs two or more inputs, and a coeff for each or for none")
    for i, other in enumerate(blob.layer for blob in j.node.bottoms[1:]):
        if p.operation == p.MAX:  # b + relu(a - b)
            total = combine(j, total, other, "shortcut", {"beta": -1, "activation": "relu"})
        factors: Options = {"alpha": None if i else p.coeff[0], "beta": p.coeff[i + 1]} if p.coeff else {}
        total = combine(j, total, other, "sam" if p.operation == p.PROD else "shortcut", factors)
    return total


def crop(j: Job) -> int:
    p, like = j.layer.crop_param, j.node.bottoms[-1].layer
    axis, index = j.axis(p.axis, 1, 2), j.source
    if len(j.node.bottoms) != 2 or j.rank != 4 or len(p.offset) not in (0, 1, 4 - axis):
        raise DarknetError("needs two images, and one offset or one for each axis")
    channel, top, left = ([0, 0, 0] + list(p.offset) * (3 if len(p.offset) == 1 else 1))[-3:]
    if axis == 1:
        index = _channels(j, channel, j.draft.shape(like).c)
    return j.add("crop", {"like": like, "top": top, "left": left, "noadjust": 1}, after=index)


def reshape(j: Job) -> int:
    """And Flatten. A side that stays, or takes the rest, does so after a resize too."""
    old = [1, j.shape.c, j.shape.h, j.shape.w][: j.rank]
    if j.node.kind == "flatten":
        p = j.layer.flatten_param
        first, sides, end = j.axis(p.axis, 1, 2, 3), [-1], j.axis(p.end_axis, 1, 2, 3) + 1
    else:
        p = j.layer.reshape_param
        first, sides = p.axis + (j.rank + 1) * (p.axis < 0), list(p.shape.dim)
        end = j.rank if p.num_axes < 0 else first + p.num_axes
    if not 0 <= first <= end <= j.rank:
        raise DarknetError("names axes that its input lacks")
    batch, *sides = [0] * first + sides + old[end:] or [2]
    if batch not in (0, 1, -1) or not 1 <= len(sides) <= 3 or (batch < 0 and -1 in sides):
        raise DarknetError("must keep the batch, and give from 2 to 4 axes")
    j.rank = 1 + len(sides)
    return j.add("reorg", {"shape": [*sides, 1, 1][:3]})


def softmax(j: Job) -> int:
    """And SoftmaxWithLoss. One that ends the network learns as that does."""
    j.axis(j.layer.softmax_param.axis, 1)
    pixels, inner = j.shape.h * j.shape.w, j.node.kind == "softmax" and not j.node.tops[0].is_end
    options: Options = {"spatial": 1 if j.rank > 2 and (pixels > 1 or j.node.kind == "softmax") else None}
    return j.add("softmax", options | ({"jacobian": 1} if inner else _loss_scale(j, pixels)))


def _loss_scale(j: Job, terms: int = 1) -> Options:
    """Ours are divided by the batch. Caffe divides a softmax loss by its pixels too, unless told otherwise."""
    p = j.layer.loss_param
    by_batch = (
        j.node.kind != "softmaxwithloss"
        or p.normalization == p.BATCH_SIZE
        or (p.HasField("normalize") and not p.normalize)
    )
    whole = j.node.kind == "sigmoidcrossentropyloss" and (
        p.normalize or (p.HasField("normalization") and p.normalization <= p.VALID)
    )
    if p.HasField("ignore_label") or p.normalization == p.NONE:
        raise DarknetError("has ignore_label or normalization NONE, which are not supported")
    weight = (j.node.weight or 1) / (j.shape.flat.c if whole else 1 if by_batch else terms)
    return {"scale": weight if weight != 1 else None}


def cost(j: Job) -> int:
    """Returns the prediction that the loss is of."""
    hinge = "squared_hinge" if j.layer.hinge_loss_param.norm == 2 else "hinge"
    kind = {"euclideanloss": "sse", "sigmoidcrossentropyloss": "logistic", "hingeloss": hinge}[j.node.kind]
    prediction = j.add("activation", {"activation": "logistic"}) if kind == "logistic" else j.source
    j.add("cost", {"type": kind} | _loss_scale(j))
    return prediction


CONVERTERS: dict[str, Callable[[Job], int | list[int]]] = {
    **dict.fromkeys(("convolution", "deconvolution"), convolution),
    **dict.fromkeys(("scale", "bias"), scale),
    **dict.fromkeys(("exp", "log"), exponential),
    **dict.fromkeys(("flatten", "reshape"), reshape),
    **dict.fromkeys(("softmax", "softmaxwithloss"), softmax),
    **dict.fromkeys(("euclideanloss", "sigmoidcrossentropyloss", "hingeloss"), cost),
    **{f.__name__.replace("_", ""): f for f in (inner_product, pooling, lrn, batch_norm, relu, prelu, elu, power)},
    **{f.__name__.replace("_", ""): f for f in (mvn, concat, slice_, eltwise, crop)},
    "sigmoid": lambda j: _activation(j, "logistic"),
    "tanh": lambda j: _activation(j, "tanh"),
    "absval": lambda j: j.add("activation", {"activation": "abs"}),
    "bnll": lambda j: j.add("activation", {"activation": "softplus"}),
    "threshold": lambda j: j.add("activation", {"activation": "step", "shift": 0 - j.layer.threshold_param.threshold}),
    "dropout": lambda j: j.add("dropout", {"probability": j.layer.dropout_param.dropout_ratio}),
}
