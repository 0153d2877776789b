"""Converters of the layers that normalise, scale and shift."""

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.caffe.builder import Builder, stated
from darknet_py.conversion.draft import Options
from darknet_py.device import BATCHNORM_EPSILON
from darknet_py.errors import DarknetError

WEIGHTED = "convolutional", "deconvolutional", "connected"


def _add_batchnorm(
    b: Builder, mean: Host, variance: Host, frozen: bool,
    scales: Host | None = None, biases: Host | None = None, rates: Options | None = None,
) -> int:  # fmt: skip
    """`variance` includes the layer's epsilon. Where it can, the layer before takes the statistics in."""
    if variance.min() <= 0:
        raise DarknetError("has a variance that is not above 0")
    options: Options = {"activation": "linear"}
    options |= {"lr_mult": (0, 0)} if rates is None else rates
    if b.training and frozen:
        fixed: Options = {"normalize": 0, "activation": "linear", "dont_update": 1}
        index = b.add("batchnorm", fixed, -mean / variance**0.5, variance**-0.5)
        return index if scales is None else b.add("batchnorm", {"normalize": 0} | options, biases, scales, after=index)
    variance = variance - BATCHNORM_EPSILON
    can_fold = (
        b.follows(*WEIGHTED)
        and not b.draft.entries[-1].options.get("batch_normalize")
        and b.source not in b.conversion.sharing_sections
        and not b.training  # a solver has rates of its own for each of the arrays
    )
    if not can_fold:
        return b.add("batchnorm", options, biases, scales, mean, variance)
    before = b.draft.entries[-1]
    own_biases, weights = before.arrays
    if own_biases is not None:
        mean = mean - own_biases
    if before.name == "connected":
        arrays = [biases, weights, scales, mean, variance]
    else:
        arrays = [biases, scales, mean, variance, weights]
    return b.draft.amend({"batch_normalize": 1, "lr_mult": None, "decay_mult": None}, *arrays, note=b.layer.name)


def _nvcaffe_batch_norm(b: Builder) -> int:
    """With scales and biases of its own, and statistics that are not divided by their count."""
    p = b.layer.batch_norm_param
    c = b.shape.c
    order = ["mean", "variance", "count", "scales", "biases"]
    if b.stored and c > 1 and b.stored[-1].size == 1:  # as DIGITS wrote them before NVCaffe 0.16
        order = ["scales", "biases", "mean", "variance", "count"]
    mean = b.vector(order.index("mean"), c, None, 0)
    variance = b.vector(order.index("variance"), c, None, 1).astype(float) + max(p.eps, 1e-5)
    b.vector(order.index("count"), 1, None, 1)  # which NVCaffe stores, and never reads
    scales = b.vector(order.index("scales"), c, stated(p, "scale_filler"), 1)
    biases = b.vector(order.index("biases"), c, stated(p, "bias_filler"), 0)
    return _add_batchnorm(b, mean, variance, False, scales, biases, {"decay_mult": (1, 1)})


def batch_norm(b: Builder) -> int:
    """Caffe stores the sums of the statistics, and what to divide them by."""
    p = b.layer.batch_norm_param
    if p.scale_bias or p.HasField("scale_filler") or p.HasField("bias_filler"):
        return _nvcaffe_batch_norm(b)
    mean = b.vector(0, b.shape.c, None, 0).astype(float)
    variance = b.vector(1, b.shape.c, None, 1).astype(float)
    count = float(b.vector(2, 1, None, 1)[0])
    factor = 1 / count if count else 0.0
    return _add_batchnorm(b, mean * factor, variance * factor + p.eps, p.use_global_stats)


def bn(b: Builder) -> int:
    """SegNet's BN has scales and biases. PSPNet's has a mean and a variance after those."""
    p = b.layer.bn_param
    c = b.shape.c
    is_segnet = any(map(p.HasField, ("bn_mode", "scale_filler", "shift_filler")))
    scales = b.vector(0, c, stated(p, "scale_filler" if is_segnet else "slope_filler"), 1)
    biases = b.vector(1, c, stated(p, "shift_filler" if is_segnet else "bias_filler"), 0)
    if not is_segnet:
        mean = b.vector(2, c, None, 0)
        variance = b.vector(3, c, None, 1).astype(float) + p.eps
        return _add_batchnorm(b, mean, variance, p.frozen, scales, biases, None if p.frozen else b.rates(0, 1))
    if p.bn_mode == p.INFERENCE:
        return _add_scale(b, b.source, scales, biases, b.rates(0, 1))
    if b.stored and not b.training:
        raise DarknetError("has no statistics stored. Use the model's files for inference, with bn_mode: INFERENCE")
    return _add_batchnorm(b, np.zeros(c), np.ones(c), False, scales, biases, b.rates(0, 1))


def _add_scale(b: Builder, source: int, scales: Host | None, biases: Host | None, rates: Options) -> int:
    """One number stands for every channel. A batch norm before it that has no scales or biases takes these."""
    if any(array is not None and array.size < b.shape.c for array in (scales, biases)) and b.training:
        raise DarknetError("has one number for all channels, which cannot be trained")
    scales = None if scales is None else np.resize(scales, b.shape.c)
    biases = None if biases is None else np.resize(biases, b.shape.c)
    if source == b.source and b.follows(*WEIGHTED, "batchnorm"):
        before = b.draft.entries[-1]
        arrays = list(before.arrays)
        scales_at = 2 if before.name == "connected" else 1
        has_statistics = len(arrays) >= 4
        if has_statistics and arrays[0] is None and arrays[scales_at] is None:
            arrays[0] = biases
            arrays[scales_at] = scales
            return b.draft.amend(rates if before.name == "batchnorm" else {}, *arrays, note=b.layer.name)
    return b.add("batchnorm", {"normalize": 0, "activation": "linear"} | rates, biases, scales, after=source)


def _scale_by_bottom(b: Builder) -> int:
    other = b.node.bottoms[1].layer
    if b.node.kind == "bias":
        b.axis(b.layer.bias_param.axis, [0])
        return b.combine(b.source, other, "shortcut", {})
    b.axis(b.layer.scale_param.axis, [0])
    if b.layer.scale_param.bias_term:
        raise DarknetError("has both a second input and a bias, which is not supported")
    if b.draft.shape(other) == b.shape and b.shape != b.shape.flat:
        return b.combine(b.source, other, "sam", {})
    return b.add("scale_channels", {"from": b.source}, after=other)


def scale(b: Builder) -> int:
    """And Bias."""
    if len(b.node.bottoms) == 2:
        return _scale_by_bottom(b)
    p = b.layer.scale_param if b.node.kind == "scale" else b.layer.bias_param
    if p.num_axes not in (0, 1) or (p.num_axes and b.axis(p.axis) != 1):
        raise DarknetError("must have one number, or one for each channel")
    size = b.shape.c if p.num_axes else 1
    if b.node.kind == "bias":
        return _add_scale(b, b.source, None, b.vector(0, size, stated(p, "filler"), 0), b.rates(None, 0))
    scales = b.vector(0, size, stated(p, "filler"), 1)
    biases = b.vector(1, size, stated(p, "bias_filler"), 0) if p.bias_term else None
    return _add_scale(b, b.source, scales, biases, b.rates(0, 1 if p.bias_term else None))


def axpy(b: Builder) -> int:
    """SENet's: a factor for each channel, times the second bottom, plus the third."""
    factors, x, y = (blob.layer for blob in b.node.bottoms)
    b.axes = b.node.bottoms[1].axes
    return b.combine(b.add("scale_channels", {"from": x}, after=factors), y, "shortcut", {})


def normalize(b: Builder) -> int:
    p = b.layer.norm_param
    unit = b.add("l2_normalize", {"across_spatial": p.across_spatial, "eps": p.eps})
    scales = b.vector(0, 1 if p.channel_shared else b.shape.c, stated(p, "scale_filler"), 1)
    return _add_scale(b, unit, scales, None, b.rates(0, None))


def lrn(b: Builder) -> int:
    p = b.layer.lrn_param
    within = p.norm_region == p.WITHIN_CHANNEL
    options: Options = {"region": "within" if within else "across", "size": p.local_size}
    return b.add("lrn", options | {"alpha": p.alpha, "beta": p.beta, "kappa": 1 if within else p.k})


def mvn(b: Builder) -> int:
    p = b.layer.mvn_param
    options: Options = {"across_channels": p.across_channels, "normalize_variance": p.normalize_variance}
    return b.add("mvn", options | {"eps": p.eps})
