"""Activations and convolutions in plain float64 NumPy, in (N, C, H, W) order. They share no code with the package."""

import math

import numpy as np


def logistic(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "revleaky": lambda x: np.maximum(x, 0.1 * x),
    "relie": lambda x: np.maximum(x, 0.01 * x),
    "ramp": lambda x: np.maximum(x, 0) + 0.1 * x,
    "logistic": logistic,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "tanh": np.tanh,
    "swish": lambda x: x * logistic(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x]),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "gelu_erf": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "selu": lambda x: 1.0507 * np.where(x < 0, 1.6732 * np.expm1(np.minimum(x, 0)), x),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardtan": lambda x: np.clip(x, -1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 0.001 * (x - 1) + 1], x),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 0.01 * (x - 4) + 1], x / 8 + 0.5),
    "stair": lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)),
}


def cells(x, size, stride, pad, out, dilation=1, fill=0.0):
    """For each cell of a window, that cell of every window."""
    far = size * dilation + max(stride)
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad + far), (pad, pad + far)], constant_values=fill)
    return {
        (i, j): x[:, :, i * dilation :: stride[0], j * dilation :: stride[1]][:, :, : out[0], : out[1]]
        for i, j in np.ndindex(size, size)
    }


def convolve(x, w, stride=(1, 1), padding=0, dilation=1, groups=1):
    """w is [filters][channels / groups][size][size]."""
    filters, channels, size, _ = w.shape
    out = [(side + 2 * padding - size) // step + 1 for side, step in zip(x.shape[2:], stride, strict=True)]
    total = sum(
        w[:, :, i, j].reshape(groups, -1, channels) @ cell.reshape(len(x), groups, channels, -1)
        for (i, j), cell in cells(x, size, stride, padding * dilation, out, dilation).items()
    )
    return total.reshape(len(x), filters, *out)


def convolve_exactly(x, w, strides, pads, dilation, groups):
    x, reach = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in pads)]), (np.array(w.shape[2:]) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", *pair) for pair in pairs], 1)


def deconvolve(x, w, strides, pads, dilation, groups):
    """w is [channels][filters / groups][height][width]."""
    sides = (np.array(x.shape[2:]) - 1) * strides + (np.array(w.shape[2:]) - 1) * dilation + 1
    y = np.zeros((len(x), groups * w.shape[1], *sides))
    for i, j in np.ndindex(w.shape[2:]):
        pairs = zip(np.split(x, groups, 1), np.split(w[:, :, i, j], groups), strict=True)
        cells = y[:, :, i * dilation :: strides[0], j * dilation :: strides[1]][:, :, : x.shape[2], : x.shape[3]]
        cells += np.concatenate([np.einsum("nchw,cf->nfhw", *pair) for pair in pairs], 1)
    return y[:, :, pads[0] : sides[0] - pads[0], pads[1] : sides[1] - pads[1]]
