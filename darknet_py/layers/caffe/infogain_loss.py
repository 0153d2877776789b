"""[infogain_loss]: the cross-entropy of each pixel of a `[softmax] noloss=1`, with Caffe's options.

With `matrix`, a pixel of class i has row i of a stored matrix as its target. A pixel of the class `ignore_label`, or
whose truth is all zeros, does not count. The delta is that of the softmax's input, to which the softmax hands it on.
"""

import numpy as np

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import POINT, Conv, Loss, View
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, add_param, axpby, pass_buffer, resize_like_input
from darknet_py.layers.caffe.common import runs, scale_runs
from darknet_py.layers.caffe.normalized_loss import NormalizedLossLayer, normalize_loss, read_loss_options, resize_loss
from darknet_py.layers.softmax import SoftmaxLayer


class InfogainLossLayer(NormalizedLossLayer):
    counted: Pair  # 1 for each class, and 0 for the ignored one
    labels: Pair  # the truth in channels-last order, without the ignored class
    targets: Pair  # the labels times the matrix
    means: Pair  # of each pixel's targets


def make_infogain_loss_layer(section: Section, setup: Setup) -> InfogainLossLayer:
    l = InfogainLossLayer(INFOGAIN_LOSS, section, setup)
    before = setup.earlier[-1] if setup.earlier else None
    if not isinstance(before, SoftmaxLayer) or before.loss is not None or before.jacobian:
        raise section.error("", "must follow a [softmax] with noloss=1")
    read_loss_options(l, section, "valid")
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
    resize_loss(l, setup)
    l.counted = setup.dev.constant((np.arange(shape.c) != l.ignore_label).astype(np.float32))
    l.labels = pass_buffer(setup, shape, used=setup.train)
    l.targets = pass_buffer(setup, shape, used=setup.train and bool(l.params))
    l.means = pass_buffer(setup, (shape.pixels,))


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
    normalize_loss(l, s, shape.pixels, labels)


def backward_infogain_loss_layer(l: InfogainLossLayer, s: State[A]) -> None:
    if s.delta:
        axpby(s.dev, s.dev.pick(l.delta, l.delta_gpu), s.delta.array, l.out_shape.size, l.scale, s.delta.add)


INFOGAIN_LOSS: LayerType[InfogainLossLayer] = LayerType(
    ("infogain_loss",),
    make_infogain_loss_layer, resize_infogain_loss_layer, forward_infogain_loss_layer, backward_infogain_loss_layer,
)  # fmt: skip
