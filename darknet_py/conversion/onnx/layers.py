"""Each type of layer as ONNX nodes, on (N, C, H, W) tensors."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.onnx.caffe_layers import CAFFE_EXPORTERS
from darknet_py.conversion.onnx.graph import Graph, pool_attributes
from darknet_py.device import BATCHNORM_EPSILON, Formula
from darknet_py.device.backend import host
from darknet_py.layers.functions import FunctionLayer, PreluLayer
from darknet_py.layers.lrn_region import RegionLrnLayer


def _bent(g: Graph, x: str, low: float, high: float, inside: float, outside: float, middle: float = 0.0) -> str:
    return g.Add(g.affine(g.Clip(x, low, high), inside - outside, middle), g.Mul(x, outside))


def _stair(g: Graph, x: str) -> str:
    steps = g.Floor(g.Mul(x, 0.5))
    return g.Add(steps, g.Relu(g.Sub(x, g.affine(steps, 2, 1))))


ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "LINEAR": lambda g, x: x,
    "RELU": lambda g, x: g.Relu(x),
    "LEAKY": lambda g, x: g.LeakyRelu(x, alpha=0.1),
    "RELIE": lambda g, x: g.LeakyRelu(x, alpha=0.01),
    "RAMP": lambda g, x: g.Add(g.Relu(x), g.Mul(x, 0.1)),
    "LOGISTIC": lambda g, x: g.Sigmoid(x),
    "LOGGY": lambda g, x: g.affine(g.Sigmoid(x), 2, -1),
    "TANH": lambda g, x: g.Tanh(x),
    "SWISH": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "MISH": lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
    "HARD_MISH": lambda g, x: g.Mul(x, g.affine(g.Clip(x, -2.0, 0.0), 0.5, 1)),
    "GELU": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, g.affine(g.Mul(x, x), 2 * 0.035677, 2 * 0.797885)))),
    "ELU": lambda g, x: g.Elu(x),
    "SELU": lambda g, x: g.Selu(x, alpha=1.6732, gamma=1.0507),
    "RELU6": lambda g, x: g.Clip(x, 0.0, 6.0),
    "HARDTAN": lambda g, x: g.Clip(x, -1.0, 1.0),
    "LHTAN": lambda g, x: _bent(g, x, 0.0, 1.0, 1.0, 0.001),
    "PLSE": lambda g, x: _bent(g, x, -4.0, 4.0, 0.125, 0.01, 0.5),
    "STAIR": _stair,
    "HARD_SWISH": lambda g, x: g.HardSwish(x),
    "HARD_SIGMOID": lambda g, x: g.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "GELU_ERF": lambda g, x: g.Mul(x, g.affine(g.Erf(g.Mul(x, 0.5**0.5)), 0.5, 0.5)),
}


def _activate(g: Graph, l: Any, x: str) -> str:
    return ACTIVATIONS[l.activation.name](g, x)


def _folded(l: Any) -> tuple[Host, Host]:
    """The gain and bias that the layer's batch norm and biases come to."""
    gain = l.scales.values.read() if l.batch_normalize or l.scaled else np.ones_like(l.biases.values)
    if not l.batch_normalize:
        return gain, l.biases.values.read()
    gain = gain / np.sqrt(l.rolling_variance.values + BATCHNORM_EPSILON)
    return gain, l.biases.values - gain * l.rolling_mean.values


def _geometry(l: Any) -> dict[str, Any]:
    """The padding at the far edges makes the output the size that the layer has."""
    (big, small, win, groups), near, far = l.conv, [], []
    for axis, size, pad in ((1, win.size, win.pad), (2, win.size + win.extra_width, win.pad + win.extra_pad)):
        near.append(pad)
        least = (small[axis] - 1) * win[axis] + (size - 1) * win.dilation + 1 - big[axis] - pad
        far.append(pad if least <= pad < least + win[axis] else max(least, 0))
    return {"strides": win[1:3], "pads": near + far, "dilations": [win.dilation] * 2, "group": groups}


def convolutional(g: Graph, l: Any, x: str, weights: Host | None = None) -> str:
    """`weights` take the place of the layer's."""
    weights = l.weights.read() if weights is None else weights
    gain, bias = _folded(l)
    y = g.Conv(x, (weights * gain).transpose(3, 2, 0, 1), bias, **_geometry(l))
    return _activate(g, l, g.Slice(y, [0, 0], l.out_shape[1:3], [2, 3]) if l.window.dilation > 1 else y)


def deconvolutional(g: Graph, l: Any, x: str) -> str:
    (gain, bias), weights = _folded(l), l.weights.values.transpose(3, 2, 0, 1)
    gains = gain.reshape(l.groups, -1).repeat(len(weights) // l.groups, 0)[:, :, None, None]
    return _activate(g, l, g.ConvTranspose(x, weights * gains, bias, **_geometry(l)))


def connected(g: Graph, l: Any, x: str) -> str:
    gain, bias = _folded(l)
    y = g.Gemm(g.Flatten(x), (l.weights * gain).transpose(2, 0, 1, 3).reshape(-1, l.filters), bias)
    return _activate(g, l, g.shaped(y, l.filters, 1, 1))


def local(g: Graph, l: Any, x: str) -> str:
    (size, stride, _, pad, *_), (_, h, w, filters), (biases, weights) = l.window, l.out_shape, l.params
    x = g.Pad(x, [0, 0, pad, pad, 0, 0, size, size])
    cells = [
        g.Slice(x, [i, j], [i + h * stride, j + w * stride], [2, 3], [stride] * 2) for i, j in np.ndindex(size, size)
    ]
    rows = g.Transpose(g.shaped(g.Concat(*cells, axis=1), size * size * l.in_shape.c, h * w), perm=[2, 0, 1])
    y = g.MatMul(rows, weights.values.reshape(-1, h * w, filters).transpose(1, 0, 2))
    y = g.shaped(g.Transpose(y, perm=[1, 2, 0]), filters, h, w)
    return _activate(g, l, g.Add(y, biases.values.transpose(2, 0, 1)))


def _pooling(l: Any) -> dict[str, Any]:
    return pool_attributes(l.window, l.in_shape, l.out_shape)


def local_avgpool(g: Graph, l: Any, x: str) -> str:
    return g.Mul(g.AveragePool(x, count_include_pad=1, **_pooling(l)), l.shares * l.window.size**2)


def activation(g: Graph, l: Any, x: str) -> str:
    if isinstance(l, PreluLayer):
        return g.PRelu(x, l.params[0].values[:, None, None] if l.params else [l.slope])
    if not isinstance(l, FunctionLayer):
        return _activate(g, l, x)
    f, z = l.function, g.affine(x, l.function.scale, l.function.shift)
    if f.formula in (Formula.POWER, Formula.STEP):
        return g.affine(g.Pow(z, f.power) if f.formula == Formula.POWER else g.Relu(g.Sign(z)), f.factor)
    return g.affine(getattr(g, Formula(f.formula).name.title())(z), f.factor)


def batchnorm(g: Graph, l: Any, x: str) -> str:
    gain, bias = _folded(l)
    return _activate(g, l, g.Add(g.Mul(x, gain[:, None, None]), bias[:, None, None]))


def layernorm(g: Graph, l: Any, x: str) -> str:
    channels_last = g.Transpose(x, perm=[0, 2, 3, 1])
    y = g.LayerNormalization(channels_last, l.scales.values, l.biases.values, epsilon=l.epsilon)
    return _activate(g, l, g.Transpose(y, perm=[0, 3, 1, 2]))


def lrn(g: Graph, l: Any, x: str) -> str:
    squares, c = g.Mul(x, x), l.in_shape.c
    if isinstance(l, RegionLrnLayer):
        sums, (_, alpha, kappa, power, _) = (
            g.Conv(squares, l.shares[0].transpose(3, 2, 0, 1), **_geometry(l)),
            l.function,
        )
    else:
        (size, alpha, beta, kappa), gaps = l.lrn, np.arange(c) - np.arange(c)[:, None]
        band = 1.0 * ((-((size - 1) // 2) <= gaps) & (gaps <= size // 2)) - (np.arange(c) == size // 2)
        sums, power = g.Conv(squares, band[:, :, None, None]), -beta
    return g.Mul(x, g.Pow(g.affine(sums, alpha, kappa), float(power)))


def mvn(g: Graph, l: Any, x: str) -> str:
    axes = [1, 2, 3] if l.across else [2, 3]
    x = g.Sub(x, g.ReduceMean(x, axes=axes))
    return g.Div(x, g.Add(g.Sqrt(g.ReduceMean(g.Mul(x, x), axes=axes)), l.epsilon)) if l.divides else x


def crop(g: Graph, l: Any, x: str) -> str:
    top, left = l.corner
    return g.affine(g.Slice(x, [top, left], [top + l.height, left + l.width], [2, 3]), l.scale, 1 - l.scale)


def route(g: Graph, l: Any, *inputs: str) -> str:
    parts = [
        g.cut(x, 1, source.start, source.start + block.c) if l.sliced else x
        for x, (_, block, source, _) in zip(inputs, l.parts, strict=True)
    ]
    return g.Concat(*parts, axis=1) if parts[1:] else parts[0]


def shortcut(g: Graph, l: Any, *inputs: str) -> str:
    out, terms = l.out_shape, []
    if l.weighting:
        weights = l.weighting.weights.values.read()
        shares = np.empty_like(weights)
        host().blend(weights, shares, *weights.shape, l.weighting.kind)
    for i, (x, (shape, block, _, _, scale), (skip, spread, _)) in enumerate(
        zip(inputs, l.terms, l.strides, strict=True)
    ):
        if shape != out:
            x = g.Slice(x, [0, 0, 0], [block.c, block.h * skip, block.w * skip], [1, 2, 3], [1, skip, skip])
            x = (
                g.ConvTranspose(x, np.ones((block.c, 1, 1, 1)), strides=[spread] * 2, group=block.c)
                if spread > 1
                else x
            )
            rest = [side - 1 - (count - 1) * spread for side, count in zip(out[1:3], block[1:3], strict=True)]
            x = g.Pad(x, [0, 0, 0, 0, 0, out.c - block.c, *rest])
        terms.append(g.affine(g.Mul(x, shares[i, :, None, None]) if l.weighting else x, scale))
    return _activate(g, l, g.Add(*terms) if len(terms) == 2 else g.Sum(*terms))


def upsample(g: Graph, l: Any, x: str) -> str:
    step = abs(l.stride)
    if l.stride < 0:
        return g.affine(g.AveragePool(x, kernel_shape=[step] * 2, strides=[step] * 2), l.scale * step**2)
    how = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.affine(g.Resize(x, "", [1.0, 1.0, step, step], **how), l.scale)


def reorg(g: Graph, l: Any, x: str) -> str:
    (_, h, w, c), out = l.in_shape, l.out_shape
    if l.extra:
        x = g.Pad(g.Flatten(x), [0, 0, 0, l.extra])
    elif not l.section.word("shape"):
        x = g.Transpose(g.shaped(x, c // l.stride**2 * h, l.stride, w, l.stride), perm=[0, 2, 4, 1, 3])
    return g.shaped(x, out.c, out.h, out.w)


def reorg3d(g: Graph, l: Any, x: str) -> str:
    if not l.columns_first:
        return g.SpaceToDepth(x, blocksize=l.stride)
    mirrored = g.SpaceToDepth(g.Transpose(x, perm=[0, 1, 3, 2]), blocksize=l.stride)
    return g.Transpose(mirrored, perm=[0, 1, 3, 2])


def binary(g: Graph, l: Any, x: str) -> str:
    weights = l.weights.read()
    if l.xnor:
        x = g.Where(g.Greater(x, 0.0), 1.0, -1.0)
    return convolutional(g, l, x, np.where(weights > 0, 1, -1) * abs(weights).mean((0, 1, 2)))


def antialiased(g: Graph, l: Any, x: str) -> str:
    sharp = EXPORTERS[l.inner.type.names[0]](g, l.inner, x)
    return g.Conv(sharp, l.blur[0].transpose(3, 2, 0, 1), **_geometry(l))


def se(g: Graph, l: Any, x: str) -> str:
    squeeze, excite = (p.values.transpose(3, 2, 0, 1) for p in l.params)
    logits = g.Conv(g.Relu(g.Conv(g.GlobalAveragePool(x), squeeze)), excite)
    return g.Mul(x, ACTIVATIONS["HARD_SIGMOID"](g, logits))


def softmaxes(g: Graph, x: str, starts: Host, axis: int) -> str:
    """Of each run of x along an axis."""
    parts = [g.Softmax(g.cut(x, axis, a, b), axis=axis) for a, b in itertools.pairwise(starts.tolist())]
    return g.Concat(*parts, axis=axis) if parts[1:] else parts[0]


def softmax(g: Graph, l: Any, x: str) -> str:
    x = x if l.spatial else g.shaped(x, l.out_shape.c, 1, 1)
    return softmaxes(g, g.affine(x, 1 / l.temperature), l.starts, 1)


EXPORTERS: dict[str, Callable[..., str]] = {
    **{f.__name__: f for f in (convolutional, deconvolutional, connected, local, local_avgpool, activation, batchnorm)},
    **{f.__name__: f for f in (lrn, mvn, crop, route, shortcut, upsample, reorg, softmax)},
    **dict.fromkeys(("sam", "scale_channels"), lambda g, l, factors, x: _activate(g, l, g.Mul(x, factors))),
    **CAFFE_EXPORTERS,
    "layernorm": layernorm,
    "maxpool": lambda g, l, x: g.MaxPool(x, **_pooling(l)),
    "avgpool": lambda g, l, x: g.GlobalAveragePool(x),
    **{f.__name__: f for f in (reorg3d, binary, antialiased, se)},
    "implicit_add": lambda g, l, x: g.Identity(l.weights.values[None, :, None, None]),
    "shift_channels": lambda g, l, x, numbers: _activate(g, l, g.Add(x, numbers)),
    "control_channels": lambda g, l, x, numbers: _activate(g, l, g.Mul(x, numbers)),
    "dropblock": lambda g, l, x: x,
    "dropout": lambda g, l, x: x,
    "cost": lambda g, l, x: g.shaped(x, l.out_shape.c, 1, 1),
}
