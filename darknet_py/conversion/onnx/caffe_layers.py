"""The layers of `layers/caffe` as ONNX nodes, on (N, C, H, W) tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.conversion.onnx.graph import Graph, pool_attributes
from darknet_py.layers.caffe.common import FLOAT_MAX


def shuffle(g: Graph, l: Any, x: str) -> str:
    _, h, w, c = l.out_shape
    groups = g.shaped(x, l.groups, c // l.groups, h * w)
    return g.shaped(g.Transpose(groups, perm=[0, 2, 1, 3]), c, h, w)


def l2_normalize(g: Graph, l: Any, x: str) -> str:
    squares = g.ReduceSumSquare(x, axes=[1, 2, 3] if l.across_spatial else [1])
    return g.Div(x, g.Sqrt(g.Add(squares, l.epsilon)))


def priorbox(g: Graph, l: Any, x: str) -> str:
    priors = l.priors[0].reshape(-1, 2).T
    return g.Expand(priors[None, :, :, None], g.Concat(g.Shape(x, end=1), [1, 1, 1], axis=0))


def separable(g: Graph, l: Any, x: str) -> str:
    down, across = (pair[0][0, 0] for pair in l.matrices)
    return g.MatMul(g.MatMul(down.T, x), across)


def pooling(g: Graph, l: Any, x: str) -> str:
    if l.average:
        return separable(g, l, x)
    far = [
        (count - 1) * axis.stride + axis.size - axis.pad - extent  # below 0, it crops
        for axis, extent, count in zip(l.axes, l.in_shape[1:3], l.out_shape[1:3], strict=True)
    ]
    padded = g.Pad(x, [0, 0, *(axis.pad for axis in l.axes), 0, 0, *far], -FLOAT_MAX)
    return g.MaxPool(padded, kernel_shape=[axis.size for axis in l.axes], strides=[axis.stride for axis in l.axes])


def unpool(g: Graph, l: Any, x: str, unpooled: str) -> str:
    """MaxPool's indexes count through the whole batch."""
    _, indexes = g.two_results("MaxPool", unpooled, **pool_attributes(l.window, l.out_shape, l.in_shape))
    zeros = g.ConstantOfShape(g.Shape(g.Reshape(unpooled, [-1])))
    scattered = g.ScatterElements(zeros, g.Reshape(indexes, [-1]), g.Reshape(x, [-1]))
    return g.Reshape(scattered, g.Shape(unpooled))


def argmax(g: Graph, l: Any, x: str) -> str:
    """TopK takes the first of equal values and Caffe the last, so the channels are reversed for it."""
    c = l.in_shape.c
    values, indexes = g.two_results("TopK", g.cut(x, 1, -1, -c - 1, -1), [l.top_k], axis=1)
    return values if l.gives_values else g.affine(g.to_float(indexes), -1, c - 1)


def one_hot(g: Graph, l: Any, x: str) -> str:
    counting = np.arange(l.classes, dtype=np.float32)[:, None, None]
    return g.to_float(g.Less(g.Abs(g.Sub(x, counting)), 0.5))


def reduction(g: Graph, l: Any, x: str) -> str:
    return g.affine(g.ReduceSum(x, list(range(l.axis, 4))), l.factor)


def detection_output(g: Graph, l: Any, offsets: str, scores: str, priors: str) -> tuple[str, str, str]:
    """The output, the boxes and their scores, as for the other heads. The background scores 0."""
    count = l.out_shape.h
    corners, variances = (g.shaped(g.cut(priors, 1, channel, channel + 1), count, 4) for channel in (0, 1))
    offsets = g.shaped(offsets, count, 4)
    scores = g.shaped(scores, count, l.classes)
    entries = g.Concat(offsets, corners, variances, scores, axis=2)
    output = g.shaped(g.Transpose(entries, perm=[0, 2, 1]), l.out_shape.c, count, 1)

    if l.uses_variances:
        offsets = g.Mul(offsets, variances)
    low, high = _halves(g, corners)
    sizes = g.Sub(high, low)
    if l.code == "corner":
        corners = g.Add(corners, offsets)
    elif l.code == "corner_size":
        corners = g.Add(corners, g.Mul(offsets, g.Concat(sizes, sizes, axis=2)))
    else:
        shifts, growths = _halves(g, offsets)
        centres = g.Add(low, g.Mul(g.Add(shifts, 0.5), sizes))
        radii = g.Mul(g.Exp(g.Min(growths, 30.0)), g.Mul(sizes, 0.5))
        corners = g.Concat(g.Sub(centres, radii), g.Add(centres, radii), axis=2)
    low, high = _halves(g, g.Clip(corners, 0.0, 1.0) if l.clip else corners)
    boxes = g.Concat(g.Mul(g.Add(low, high), 0.5), g.Relu(g.Sub(high, low)), axis=2)
    return output, boxes, g.Mul(scores, (np.arange(l.classes) != l.background).astype(np.float32))


def _halves(g: Graph, boxes: str) -> tuple[str, str]:
    return g.cut(boxes, 2, 0, 2), g.cut(boxes, 2, 2, 4)


CAFFE_EXPORTERS: dict[str, Callable[..., str]] = {
    "argmax": argmax,
    "contrastive_loss": lambda g, l, a, b: g.ReduceL2(g.Sub(a, b), axes=[1, 2, 3]),
    "infogain_loss": lambda g, l, x: x,
    "interp": separable,
    "multinomial_loss": lambda g, l, x: g.shaped(x, l.out_shape.c, 1, 1),
    "l2_normalize": l2_normalize,
    "one_hot": one_hot,
    "permute": lambda g, l, x: g.Transpose(x, perm=l.order),
    "pooling": pooling,
    "priorbox": priorbox,
    "reduction": reduction,
    "shuffle": shuffle,
    "sigmoid_loss": lambda g, l, x: g.shaped(x, l.out_shape.c, 1, 1),
    "unpool": unpool,
}
