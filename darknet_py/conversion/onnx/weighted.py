"""The layers that have weights, as ONNX nodes on (N, C, H, W) tensors."""

from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.onnx.activations import ACTIVATIONS, activate
from darknet_py.conversion.onnx.graph import Graph, conv_attributes, onnx_filters
from darknet_py.device import BATCHNORM_EPSILON


def _gain_and_bias(l: Any) -> tuple[Host, Host]:
    """What the layer's batch norm, scales and biases come to, for each channel."""
    biases = l.biases.values.read()
    if not l.batch_normalize:
        gain = l.scales.values.read() if l.scaled else np.ones_like(biases)
        return gain, biases
    gain = l.scales.values / np.sqrt(l.rolling_variance.values + BATCHNORM_EPSILON)
    return gain, biases - gain * l.rolling_mean.values


def convolutional(g: Graph, l: Any, x: str, weights: Host | None = None) -> str:
    """`weights` take the place of the layer's."""
    if weights is None:
        weights = l.weights.read()
    gain, bias = _gain_and_bias(l)
    y = g.Conv(x, onnx_filters(weights * gain), bias, **conv_attributes(l.conv))
    if l.window.dilation > 1:  # Darknet's size ignores the dilation, and can be less than ONNX's
        y = g.Slice(y, [0, 0], [l.out_shape.h, l.out_shape.w], [2, 3])
    return activate(g, l, y)


def binary(g: Graph, l: Any, x: str) -> str:
    """Each weight becomes its sign, times the mean size of its filter's weights."""
    weights = l.weights.read()
    if l.xnor:
        x = g.Where(g.Greater(x, 0.0), 1.0, -1.0)
    return convolutional(g, l, x, np.where(weights > 0, 1, -1) * abs(weights).mean((0, 1, 2)))


def deconvolutional(g: Graph, l: Any, x: str) -> str:
    gain, bias = _gain_and_bias(l)
    weights = onnx_filters(l.weights.values)  # [input channels][filters / groups][height][width]
    gains = gain.reshape(l.groups, -1).repeat(len(weights) // l.groups, axis=0)
    return activate(g, l, g.ConvTranspose(x, weights * gains[:, :, None, None], bias, **conv_attributes(l.conv)))


def connected(g: Graph, l: Any, x: str) -> str:
    gain, bias = _gain_and_bias(l)
    matrix = (l.weights * gain).transpose(2, 0, 1, 3).reshape(-1, l.filters)  # with the inputs in (C, H, W) order
    return activate(g, l, g.shaped(g.Gemm(g.Flatten(x), matrix, bias), l.filters, 1, 1))


def local(g: Graph, l: Any, x: str) -> str:
    """im2col, and then a matrix product for each pixel of the output."""
    size, stride, pad = l.window.size, l.window.stride_y, l.window.pad
    _, h, w, filters = l.out_shape
    biases, weights = l.params
    padded = g.Pad(x, [0, 0, pad, pad, 0, 0, size, size])
    cells = [
        g.Slice(padded, [top, left], [top + h * stride, left + w * stride], [2, 3], [stride, stride])
        for top, left in np.ndindex(size, size)
    ]
    patches = g.shaped(g.Concat(*cells, axis=1), size * size * l.in_shape.c, h * w)
    matrices = weights.values.reshape(-1, h * w, filters).transpose(1, 0, 2)  # [pixel][patch][filter]
    y = g.MatMul(g.Transpose(patches, perm=[2, 0, 1]), matrices)  # [pixel][image][filter]
    y = g.shaped(g.Transpose(y, perm=[1, 2, 0]), filters, h, w)
    return activate(g, l, g.Add(y, biases.values.transpose(2, 0, 1)))


def batchnorm(g: Graph, l: Any, x: str) -> str:
    gain, bias = _gain_and_bias(l)
    return activate(g, l, g.Add(g.Mul(x, gain[:, None, None]), bias[:, None, None]))


def layernorm(g: Graph, l: Any, x: str) -> str:
    channels_last = g.Transpose(x, perm=[0, 2, 3, 1])
    y = g.LayerNormalization(channels_last, l.scales.values, l.biases.values, epsilon=l.epsilon)
    return activate(g, l, g.Transpose(y, perm=[0, 3, 1, 2]))


def se(g: Graph, l: Any, x: str) -> str:
    squeeze, excite = (onnx_filters(p.values) for p in l.params)
    logits = g.Conv(g.Relu(g.Conv(g.GlobalAveragePool(x), squeeze)), excite)
    return g.Mul(x, ACTIVATIONS["HARD_SIGMOID"](g, logits))
