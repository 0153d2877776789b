"""The layers that have no weights, as ONNX nodes on (N, C, H, W) tensors, and the table of all the exporters."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.onnx import weighted
from darknet_py.conversion.onnx.activations import activate, activation
from darknet_py.conversion.onnx.caffe_layers import CAFFE_EXPORTERS
from darknet_py.conversion.onnx.graph import Graph, conv_attributes, onnx_filters, pool_attributes
from darknet_py.device.backend import host
from darknet_py.layers.lrn_region import RegionLrnLayer


def maxpool(g: Graph, l: Any, x: str) -> str:
    return g.MaxPool(x, **pool_attributes(l.window, l.in_shape, l.out_shape))


def local_avgpool(g: Graph, l: Any, x: str) -> str:
    """ONNX divides by the whole window. That is undone, and each sum gets the layer's own divisor."""
    means = g.AveragePool(x, count_include_pad=1, **pool_attributes(l.window, l.in_shape, l.out_shape))
    return g.Mul(means, l.shares * l.window.size**2)


def lrn(g: Graph, l: Any, x: str) -> str:
    """x * (kappa + alpha * a convolution of x's squares) ** -beta."""
    squares = g.Mul(x, x)
    if isinstance(l, RegionLrnLayer):
        means = g.Conv(squares, onnx_filters(l.shares[0]), **conv_attributes(l.conv))
        return g.Mul(x, g.Pow(g.affine(means, l.function.scale, l.function.shift), float(l.function.power)))
    size, alpha, beta, kappa = l.lrn
    channels = np.arange(l.in_shape.c)
    gaps = channels - channels[:, None]  # [output][input]
    band = ((-((size - 1) // 2) <= gaps) & (gaps <= size // 2)).astype(np.float32)
    band[:, channels == size // 2] -= 1  # Darknet's running sum never adds this channel, but does take it away
    sums = g.Conv(squares, band[:, :, None, None])
    return g.Mul(x, g.Pow(g.affine(sums, alpha, kappa), float(-beta)))


def mvn(g: Graph, l: Any, x: str) -> str:
    axes = [1, 2, 3] if l.across else [2, 3]
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    if not l.divides:
        return centred
    deviation = g.Sqrt(g.ReduceMean(g.Mul(centred, centred), axes=axes))
    return g.Div(centred, g.Add(deviation, l.epsilon))


def crop(g: Graph, l: Any, x: str) -> str:
    top, left = l.corner
    return g.affine(g.Slice(x, [top, left], [top + l.height, left + l.width], [2, 3]), l.scale, 1 - l.scale)


def route(g: Graph, l: Any, *inputs: str) -> str:
    parts = []
    for x, (_, block, source, _) in zip(inputs, l.parts, strict=True):
        parts.append(g.cut(x, 1, source.start, source.start + block.c) if l.sliced else x)
    return g.joined(parts, axis=1)


def _fit_term(g: Graph, x: str, block: Shape, out: Shape, skip: int, spread: int) -> str:
    """An input of another shape: every `skip`-th pixel of it goes to every `spread`-th of the output, among zeros."""
    x = g.Slice(x, [0, 0, 0], [block.c, block.h * skip, block.w * skip], [1, 2, 3], [1, skip, skip])
    if spread > 1:
        x = g.ConvTranspose(x, np.ones((block.c, 1, 1, 1)), strides=[spread, spread], group=block.c)
    below = out.h - 1 - (block.h - 1) * spread
    right = out.w - 1 - (block.w - 1) * spread
    return g.Pad(x, [0, 0, 0, 0, 0, out.c - block.c, below, right])


def _shares(weighting: Any) -> Host:
    """[inputs][1 or channels]: a weighted shortcut's weights, normalised."""
    weights = weighting.weights.values.read()
    shares: Host = np.empty_like(weights)
    host().blend(weights, shares, *weights.shape, weighting.kind)
    return shares


def shortcut(g: Graph, l: Any, *inputs: str) -> str:
    terms = []
    for i, x in enumerate(inputs):
        term = l.terms[i]
        skip, spread, _ = l.strides[i]
        if term.shape != l.out_shape:
            x = _fit_term(g, x, term.block, l.out_shape, skip, spread)
        if l.weighting:
            x = g.Mul(x, _shares(l.weighting)[i, :, None, None])
        terms.append(g.affine(x, term.scale))
    return activate(g, l, g.Add(*terms) if len(terms) == 2 else g.Sum(*terms))


def product(g: Graph, l: Any, x: str, factors: str) -> str:
    return activate(g, l, g.Mul(x, factors))


def upsample(g: Graph, l: Any, x: str) -> str:
    step = abs(l.stride)
    if l.stride < 0:
        return g.affine(g.AveragePool(x, kernel_shape=[step] * 2, strides=[step] * 2), l.scale * step**2)
    how = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.affine(g.Resize(x, "", [1.0, 1.0, step, step], **how), l.scale)


def reorg(g: Graph, l: Any, x: str) -> str:
    _, h, w, c = l.in_shape
    if l.extra:
        x = g.Pad(g.Flatten(x), [0, 0, 0, l.extra])
    elif not l.section.word("shape"):
        rows = c // l.stride**2 * h
        x = g.Transpose(g.shaped(x, rows, l.stride, w, l.stride), perm=[0, 2, 4, 1, 3])
    return g.shaped(x, l.out_shape.c, l.out_shape.h, l.out_shape.w)


def reorg3d(g: Graph, l: Any, x: str) -> str:
    if not l.columns_first:
        return g.SpaceToDepth(x, blocksize=l.stride)
    mirrored = g.SpaceToDepth(g.Transpose(x, perm=[0, 1, 3, 2]), blocksize=l.stride)
    return g.Transpose(mirrored, perm=[0, 1, 3, 2])


def antialiased(g: Graph, l: Any, x: str) -> str:
    sharp = EXPORTERS[l.inner.type.name](g, l.inner, x)
    return g.Conv(sharp, onnx_filters(l.blur[0]), **conv_attributes(l.conv))


def softmaxes(g: Graph, x: str, starts: Host, axis: int) -> str:
    """Of each run of x along an axis. `starts` has the end of the last run too."""
    runs = [g.cut(x, axis, first, end) for first, end in itertools.pairwise(starts.tolist())]
    return g.joined([g.Softmax(run, axis=axis) for run in runs], axis)


def flatten(g: Graph, l: Any, x: str) -> str:
    return g.shaped(x, l.out_shape.c, 1, 1)


def softmax(g: Graph, l: Any, x: str) -> str:
    if not l.spatial:
        x = flatten(g, l, x)
    return softmaxes(g, g.affine(x, 1 / l.temperature), l.starts, 1)


# By the first name of a type of layer. Each takes the graph, the layer and its inputs, and returns its output.
EXPORTERS: dict[str, Callable[..., str]] = {
    "activation": activation,
    "antialiased": antialiased,
    "avgpool": lambda g, l, x: g.GlobalAveragePool(x),
    "batchnorm": weighted.batchnorm,
    "binary": weighted.binary,
    "connected": weighted.connected,
    "control_channels": product,
    "convolutional": weighted.convolutional,
    "cost": flatten,
    "crop": crop,
    "deconvolutional": weighted.deconvolutional,
    "dropblock": lambda g, l, x: x,
    "dropout": lambda g, l, x: x,
    "implicit_add": lambda g, l, x: g.Identity(l.weights.values[None, :, None, None]),
    "layernorm": weighted.layernorm,
    "local": weighted.local,
    "local_avgpool": local_avgpool,
    "lrn": lrn,
    "maxpool": maxpool,
    "mvn": mvn,
    "reorg": reorg,
    "reorg3d": reorg3d,
    "route": route,
    "sam": product,
    "scale_channels": product,
    "se": weighted.se,
    "shift_channels": lambda g, l, x, shifts: activate(g, l, g.Add(x, shifts)),
    "shortcut": shortcut,
    "softmax": softmax,
    "upsample": upsample,
    **CAFFE_EXPORTERS,
}
