"""Each of Caffe's layers as sections of a cfg."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.caffe_graph import Node
from darknet_py.conversion.caffe_weights import fill
from darknet_py.conversion.draft import Draft, Options
from darknet_py.device import BATCHNORM_EPSILON
from darknet_py.errors import DarknetError

RAMPS = {0: "relu", 1: "linear", float(np.float32(0.1)): "leaky", float(np.float32(0.01)): "relie"}


@dataclass
class Job:
    """One layer to convert. A converter returns the draft's layer for each top, or for the only one."""

    draft: Draft
    node: Node
    rng: np.random.Generator
    training: bool  # by a solver
    stored: list[Host] | None  # its arrays in the .caffemodel
    fresh: bool = field(init=False, default=False)  # it has arrays, and they were not stored
    rank: int = field(init=False)  # of its tops

    def __post_init__(self) -> None:
        self.layer, self.rank = self.node.layer, self.node.bottoms[0].rank

    @property
    def source(self) -> int:
        return self.node.bottoms[0].layer

    @property
    def shape(self) -> Shape:
        return self.draft.shape(self.source)

    def add(self, name: str, options: Options, *arrays: Host | None, after: int | None = None) -> int:
        return self.draft.add(name, self.source if after is None else after, options, *arrays, note=self.layer.name)

    def follows(self, *names: str) -> Options | None:
        """The options of the last section, if it is one of these, with no activation, and only this layer reads it."""
        entry = self.draft.entries[-1] if self.source == self.draft.last >= 0 else None
        alone = self.node.bottoms[0].readers == 1 and not self.node.bottoms[0].is_input
        return (
            entry.options
            if entry and alone and entry.name in names and entry.options["activation"] == "linear"
            else None
        )

    def axis(self, axis: int, *allowed: int) -> int:
        if (axis := axis + self.rank * (axis < 0)) not in allowed:
            raise DarknetError(f"works on axis {axis}, which is not supported")
        return axis

    def array(self, i: int, shape: tuple[int, ...], options: Any, filler: str, usual: float | None) -> Host | None:
        """Stored, or filled. Without a filler it is `usual`, or if that is None, as any fresh weights of ours."""
        if self.stored is not None:
            found = self.stored[i].shape if i < len(self.stored) else None
            if found is None or [side for side in found if side > 1] != [side for side in shape if side != 1]:
                raise DarknetError(f"needs weights of shape {shape}, and the .caffemodel has {found}")
            return self.stored[i].reshape(shape)
        self.fresh = True
        if filler and options.HasField(filler):
            return fill(getattr(options, filler), shape, self.rng)
        return None if usual is None else np.broadcast_to(np.float32(usual), shape)

    def rates(self, *learners: int | None) -> Options:
        """For our weights and biases, each of which is that one of Caffe's arrays, or is fixed."""
        specs = [(spec.lr_mult, spec.decay_mult) for spec in self.layer.param]
        rates, decays = zip(
            *((0, 0) if i is None else specs[i] if i < len(specs) else (1, 1) for i in learners), strict=True
        )
        shown = self.training or bool(specs)
        return {"lr_mult": rates if set(rates) != {1} else None, "decay_mult": decays if shown else None}


def _pair(p: Any, key: str, prefix: str, usual: int) -> tuple[int, int]:
    """Down and across."""
    if prefix and (p.HasField(f"{prefix}_h") or p.HasField(f"{prefix}_w")):
        return getattr(p, f"{prefix}_h"), getattr(p, f"{prefix}_w")
    values = [value] if isinstance(value := getattr(p, key), int) else list(value) or [usual]
    if len(values) > 2:
        raise DarknetError(f"has {len(values)} values of {key}, and images have two sides")
    return values[0], values[-1]


def _sides(key: str, pair: tuple[int, int], apart: bool = False) -> Options:
    return {f"{key}_y": pair[0], f"{key}_x": pair[1]} if apart or pair[0] != pair[1] else {key: pair[0]}


def _weighted(j: Job, name: str, options: Options, p: Any, shape: tuple[int, ...]) -> int:
    options |= {"activation": "linear"} | j.rates(0, 1 if p.bias_term else None)
    j.add(name, options)  # which checks the sizes
    weights = j.array(0, shape, p, "weight_filler", None)
    weights = weights.T if weights is not None and getattr(p, "transpose", False) else weights
    return j.draft.amend({}, j.array(1, (p.num_output,), p, "bias_filler", 0) if p.bias_term else None, weights)


def convolution(j: Job) -> int:
    p, turned = j.layer.convolution_param, j.node.kind == "deconvolution"
    size, (dilation, across), groups = (
        _pair(p, "kernel_size", "kernel", 0),
        _pair(p, "dilation", "", 1),
        max(p.group, 1),
    )
    if dilation != across or j.rank != 4 or j.axis(p.axis, 1) != 1:
        raise DarknetError("must be over an image, with one dilation")
    options: Options = {
        "filters": p.num_output,
        **_sides("size", size),
        **_sides("stride", _pair(p, "stride", "stride", 1)),
    }
    options |= _sides("padding", _pair(p, "pad", "pad", 0), apart=dilation > 1)
    options |= {"dilation": dilation if dilation != 1 else None, "groups": p.group if p.group != 1 else None}
    shape = (j.shape.c, p.num_output // groups) if turned else (p.num_output, j.shape.c // groups)
    return _weighted(j, "deconvolutional" if turned else "convolutional", options, p, (*shape, *size))


def inner_product(j: Job) -> int:
    p = j.layer.inner_product_param
    j.axis(p.axis, 1)
    j.rank, shape = 2, (p.num_output, j.shape.flat.c)
    return _weighted(j, "connected", {"output": p.num_output}, p, shape[::-1] if p.transpose else shape)


def pooling(j: Job) -> int:
    p, (_, h, w, _) = j.layer.pooling_param, j.shape
    size, pad = _pair(p, "kernel_size", "kernel", 0), _pair(p, "pad", "pad", 0)
    if p.pool == p.STOCHASTIC:
        raise DarknetError("is stochastic, which is not supported")
    if p.global_pooling or (size == (h, w) and h != w and pad == (0, 0)):
        whole: Options = {"size": max(h, w), "stride": max(h, w), "padding": 0, "ceil": 1}
        return j.add("avgpool", {}) if p.pool == p.AVE else j.add("maxpool", whole)
    if size[0] != size[1] or pad[0] != pad[1]:
        raise DarknetError("has an oblong window or padding, which is not supported in pooling")
    options: Options = {"size": size[0], **_sides("stride", _pair(p, "stride", "stride", 1)), "padding": 2 * pad[0]}
    options["ceil"] = 1 if p.round_mode == p.CEIL else None
    return j.add("maxpool", options) if p.pool == p.MAX else j.add("local_avgpool", options | {"count_padding": 1})


def lrn(j: Job) -> int:
    p = j.layer.lrn_param
    region, kappa = ("within", 1) if p.norm_region == p.WITHIN_CHANNEL else ("across", p.k)
    return j.add("lrn", {"region": region, "size": p.local_size, "alpha": p.alpha, "beta": p.beta, "kappa": kappa})


def batch_norm(j: Job) -> int:
    p, c = j.layer.batch_norm_param, j.shape.c
    mean, variance, count = (
        j.array(i, (size,), p, "", usual) for i, (size, usual) in enumerate([(c, 0), (c, 1), (1, 1)])
    )
    assert mean is not None and variance is not None and count is not None
    mean, variance = (array / (float(count[0]) or math.inf) for array in (mean.astype(float), variance.astype(float)))
    if (variance := variance + p.eps).min() <= 0:
        raise DarknetError("has a variance that is not above 0")
    fixed: Options = {"activation": "linear", "lr_mult": (0, 0)}
    if j.training and p.use_global_stats:
        return j.add("batchnorm", fixed | {"normalize": 0, "dont_update": 1}, -mean / variance**0.5, variance**-0.5)
    variance -= BATCHNORM_EPSILON
    before = j.follows("convolutional", "deconvolutional", "connected")
    if before and not before.get("batch_normalize") and not j.training:  # a solver has rates for each of the arrays
        biases, weights = j.draft.entries[-1].arrays
        arrays = [None, None, mean - (0 if biases is None else biases), variance]
        arrays.insert(1 if j.draft.entries[-1].name == "connected" else 4, weights)
        return j.draft.amend({"batch_normalize": 1, "lr_mult": None, "decay_mult": None}, *arrays, note=j.layer.name)
    return j.add("batchnorm", fixed, None, None, mean, variance)


def scale(j: Job) -> int:
    """And Bias."""
    scales, c = j.node.kind == "scale", j.shape.c
    p = j.layer.scale_param if scales else j.layer.bias_param
    if len(j.node.bottoms) == 2:
        other = j.node.bottoms[1].layer
        j.axis(p.axis, 0)
        if scales and p.bias_term:
            raise DarknetError("has both a second input and a bias, which is not supported")
        if not scales or j.draft.shape(other) == j.shape:
            return _combine(j, j.source, other, "sam" if scales else "shortcut", {})
        return j.add("scale_channels", {"from": j.source}, after=other)
    if p.num_axes not in (0, 1) or (p.num_axes and j.axis(p.axis, 1) != 1):
        raise DarknetError("must have one number, or one for each channel")
    if not p.num_axes and j.training:
        raise DarknetError("has one number for all channels, which cannot be trained")
    shape, biased = (c if p.num_axes else 1,), not scales or p.bias_term
    gains = j.array(0, shape, p, "filler", 1) if scales else None
    biases = j.array(int(scales), shape, p, "bias_filler" if scales else "filler", 0) if biased else None
    biases, gains = (None if array is None else np.resize(array, c) for array in (biases, gains))
    rates = j.rates(0 if scales else None, int(scales) if biased else None)
    before = j.follows("convolutional", "deconvolutional", "connected", "batchnorm")
    if before and len(arrays := list(j.draft.entries[-1].arrays)) >= 4:
        at = 2 if j.draft.entries[-1].name == "connected" else 1
        if arrays[0] is None and arrays[at] is None:  # a BatchNorm that has had no Scale yet
            arrays[0], arrays[at] = biases, gains
            return j.draft.amend(rates if len(arrays) == 4 else {}, *arrays, note=j.layer.name)
    return j.add("batchnorm", {"normalize": 0, "activation": "linear"} | rates, biases, gains)


def _activation(j: Job, name: str) -> int:
    if j.follows("convolutional", "deconvolutional", "connected", "batchnorm", "shortcut"):
        return j.draft.amend({"activation": name})
    return j.add("activation", {"activation": name})


def relu(j: Job) -> int:
    slope = j.layer.relu_param.negative_slope
    return (
        _activation(j, RAMPS[slope]) if slope in RAMPS else j.add("activation", {"activation": "leaky", "slope": slope})
    )


def prelu(j: Job) -> int:
    p = j.layer.prelu_param
    slopes = j.array(0, (1 if p.channel_shared else j.shape.c,), p, "filler", 0.25)
    return j.add("activation", {"activation": "prelu", "shared": p.channel_shared or None} | j.rates(0), slopes)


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


def _combine(j: Job, first: int, second: int, name: str, options: Options) -> int:
    if j.draft.shape(first) != j.draft.shape(second):
        raise DarknetError(f"cannot combine {j.draft.shape(first)} and {j.draft.shape(second)}")
    if second == j.draft.last:  # which saves a route
        first, second, options = second, first, options | {"alpha": options.get("beta"), "beta": options.get("alpha")}
    return j.add(name, {"from": second, "activation": "linear"} | options, after=first)


def eltwise(j: Job) -> int:
    p, total = j.layer.eltwise_param, j.source
    if len(j.node.bottoms) < 2 or len(p.coeff) not in (0, len(j.node.bottoms)):
        raise DarknetError("needs two or more inputs, and a coeff for each or for none")
    for i, other in enumerate(blob.layer for blob in j.node.bottoms[1:]):
        if p.operation == p.MAX:  # b + relu(a - b)
            total = _combine(j, total, other, "shortcut", {"beta": -1, "activation": "relu"})
        factors: Options = {"alpha": None if i else p.coeff[0], "beta": p.coeff[i + 1]} if p.coeff else {}
        total = _combine(j, total, other, "sam" if p.operation == p.PROD else "shortcut", factors)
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
