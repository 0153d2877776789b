"""[infogain_loss]: the cross-entropy of each pixel of a `[softmax] noloss=1`, with Caffe's options.

With `matrix`, a pixel of class i has row i of a stored matrix as its target. A pixel of the class `ignore_label`, or
whose truth is all zeros, does not count. The delta is that of the softmax's input, to which the softmax hands it on.
"""

import numpy as np

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import POINT, Conv, Formula, Function, Loss, View
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, add_param, axpby, pass_buffer, resize_like_input
from darknet_py.layers.caffe.common import apply, runs, scale_runs
from darknet_py.layers.softmax import SoftmaxLayer

# What the loss of a pass is divided by: its images, its pixels, those of them that count, or nothing.
NORMALIZATIONS = ("batch_size", "full", "valid", "none")


class InfogainLossLayer(Layer):
    ignores: bool  # whether there is an ignore_label
    ignore_label: int
    normalization: str
    scale: float
    counted: Pair  # 1 for each class, and 0 for the ignored one
    labels: Pair  # the truth in channels-last order, without the ignored class
    targets: Pair  # the labels times the matrix
    means: Pair  # of each pixel's targets
    share: Pair  # one float: the mean of the labels, which tells how many pixels count
    factor: Pair  # one float, for the cost and the delta. The optimiser then divides by the images


def make_infogain_loss_layer(section: Section, setup: Setup) -> InfogainLossLayer:
    l = InfogainLossLayer(INFOGAIN_LOSS, section, setup)
    before = setup.earlier[-1] if setup.earlier else None
    if not isinstance(before, SoftmaxLayer) or before.loss is not None or before.jacobian:
        raise section.error("", "must follow a [softmax] with noloss=1")
    l.ignores = bool(section.word("ignore_label"))
    l.ignore_label = section.integer("ignore_label", -1, minimum=-(2**31))
    l.normalization = section.choice("normalization", "valid", {name: name for name in NORMALIZATIONS})
    l.scale = section.number("scale", 1)
    if section.flag("matrix"):
        classes = setup.input.c
        matrix = add_param(l, setup, (1, 1, classes, classes), 0, learns=False)
        matrix.initial = np.eye(classes, dtype=np.float32)
    resize_infogain_loss_layer(l, setup)
    return l


def resize_infogain_loss_layer(l: InfogainLossLayer, setup: Setup) -> None:
    shape = setup.input
    if l.params and l.params[0].values.shape[3] != shape.c:
        raise ShapeError(f"has a matrix for {l.params[0].values.shape[3]} classes, not {shape.c}")
    resize_like_input(l, setup)
    l.has_loss = setup.train
    l.truths = shape.flat.c if setup.train else 0
    l.cost, l.cost_gpu = setup.dev.mirror((shape.n,))
    l.counted = setup.dev.constant((np.arange(shape.c) != l.ignore_label).astype(np.float32))
    l.labels = pass_buffer(setup, shape, used=setup.train)
    l.targets = pass_buffer(setup, shape, used=setup.train and bool(l.params))
    l.means = pass_buffer(setup, (shape.pixels,))
    l.share = pass_buffer(setup, (1,))
    l.factor = pass_buffer(setup, (1,))


def _find_factor(l: InfogainLossLayer, s: State[A], labels: A) -> A:
    """The number of images, over what the loss is to be divided by."""
    shape = l.out_shape
    factor = s.dev.pick(*l.factor)
    if l.normalization != "valid":
        divisor = {"batch_size": shape.n, "full": shape.pixels, "none": 1}[l.normalization]
        s.dev.fill(factor, 1, shape.n / divisor)
        return factor
    share = s.dev.pick(*l.share)
    s.dev.avgpool(labels, share, runs(1, shape.size))
    # If nothing counts, the delta is zero, and the shift only keeps the factor finite.
    apply(s.dev, Function(Formula.POWER, scale=float(shape.flat.c), shift=1e-20, power=-1.0), share, factor, 1)
    return factor


def forward_infogain_loss_layer(l: InfogainLossLayer, s: State[A]) -> None:
    """The delta is targets - probabilities * sum(targets), for each pixel."""
    dev, shape = s.dev, l.out_shape
    axpby(dev, s.input, dev.pick(l.output, l.output_gpu), shape.size)
    if not s.train:
        return
    delta = dev.pick(l.delta, l.delta_gpu)
    cost = dev.pick(l.cost, l.cost_gpu)
    labels = dev.pick(*l.labels)
    dev.transpose(s.context.truth, labels, shape.n, shape.c, shape.h * shape.w)
    dev.multiply(labels, dev.pick(*l.counted), labels, shape, View(), False, False)
    targets = labels
    for matrix in l.params:
        targets = dev.pick(*l.targets)
        dev.convolve(
            labels, dev.pick(matrix.values, matrix.values_gpu), targets, Conv(shape, shape, POINT, 1), None, None
        )
    dev.loss(s.input, targets, delta, cost, shape.n, shape.flat.c, Loss.CROSS_ENTROPY)

    pixels = runs(shape.pixels, shape.c)
    means = dev.pick(*l.means)
    dev.avgpool(targets, means, pixels)
    scale_runs(dev, s.input, means, delta, pixels)
    axpby(dev, targets, delta, shape.size, keep=-shape.c)

    factor = _find_factor(l, s, labels)
    scale_runs(dev, delta, factor, delta, runs(1, shape.size))
    scale_runs(dev, cost, factor, cost, runs(1, shape.n))


def backward_infogain_loss_layer(l: InfogainLossLayer, s: State[A]) -> None:
    if s.delta:
        axpby(s.dev, s.dev.pick(l.delta, l.delta_gpu), s.delta.array, l.out_shape.size, l.scale, s.delta.add)


INFOGAIN_LOSS: LayerType[InfogainLossLayer] = LayerType(
    ("infogain_loss",),
    make_infogain_loss_layer, resize_infogain_loss_layer, forward_infogain_loss_layer, backward_infogain_loss_layer,
)  # fmt: skip
