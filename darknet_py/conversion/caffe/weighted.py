"""Caffe's layers that have weights, as sections of a cfg."""

import math
from typing import Any

import numpy as np

from darknet_py.conversion.caffe.job import Job, combine, pair, side_keys
from darknet_py.conversion.draft import Options
from darknet_py.device import BATCHNORM_EPSILON
from darknet_py.errors import DarknetError


def _weighted(j: Job, name: str, options: Options, p: Any, shape: tuple[int, ...]) -> int:
    options |= {"activation": "linear"} | j.rates(0, 1 if p.bias_term else None)
    j.add(name, options)  # which checks the sizes
    weights = j.array(0, shape, p, "weight_filler", None)
    weights = weights.T if weights is not None and getattr(p, "transpose", False) else weights
    return j.draft.amend({}, j.array(1, (p.num_output,), p, "bias_filler", 0) if p.bias_term else None, weights)


def convolution(j: Job) -> int:
    p, turned = j.layer.convolution_param, j.node.kind == "deconvolution"
    size, (dilation, across), groups = (
        pair(p, "kernel_size", "kernel", 0),
        pair(p, "dilation", "", 1),
        max(p.group, 1),
    )
    if dilation != across or j.rank != 4 or j.axis(p.axis, 1) != 1:
        raise DarknetError("must be over an image, with one dilation")
    options: Options = {
        "filters": p.num_output,
        **side_keys("size", size),
        **side_keys("stride", pair(p, "stride", "stride", 1)),
    }
    options |= side_keys("padding", pair(p, "pad", "pad", 0), apart=dilation > 1)
    options |= {"dilation": dilation if dilation != 1 else None, "groups": p.group if p.group != 1 else None}
    shape = (j.shape.c, p.num_output // groups) if turned else (p.num_output, j.shape.c // groups)
    return _weighted(j, "deconvolutional" if turned else "convolutional", options, p, (*shape, *size))


def inner_product(j: Job) -> int:
    p = j.layer.inner_product_param
    j.axis(p.axis, 1)
    j.rank, shape = 2, (p.num_output, j.shape.flat.c)
    return _weighted(j, "connected", {"output": p.num_output}, p, shape[::-1] if p.transpose else shape)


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
            return combine(j, j.source, other, "sam" if scales else "shortcut", {})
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


def prelu(j: Job) -> int:
    p = j.layer.prelu_param
    slopes = j.array(0, (1 if p.channel_shared else j.shape.c,), p, "filler", 0.25)
    return j.add("activation", {"activation": "prelu", "shared": p.channel_shared or None} | j.rates(0), slopes)
