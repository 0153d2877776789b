"""[deconvolutional]: the transpose of a convolution. Each pass is the other pass of that convolution."""

import math

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Conv, Window
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Param, Setup, State, add_param, axpby, pass_buffer, resize_output
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    add_batchnorm,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
    pre_activation,
    resize_bias_activation,
)
from darknet_py.layers.convolutional import read_filters, read_window, window_slack


class DeconvolutionalLayer(BiasActivationLayer):
    filters: int
    groups: int
    window: Window
    conv: Conv  # from the output to the input
    weights: Param  # [height][width][filters / groups][channels]
    input_delta: Pair  # scratch, since a convolution cannot add to its output


def make_deconvolutional_layer(section: Section, setup: Setup) -> DeconvolutionalLayer:
    l = DeconvolutionalLayer(DECONVOLUTIONAL, section, setup)
    l.filters, l.groups = read_filters(section, setup)
    l.window, _ = read_window(section)
    l.biases = add_param(l, setup, (l.filters,), 0, biases=True)
    if section.flag("batch_normalize"):
        add_batchnorm(l, setup, l.filters)
    shape = l.window.size, l.window.size + l.window.extra_width, l.filters // l.groups, setup.input.c
    fan_in = max(1, math.prod(shape) / (l.filters * l.window.stride_y * l.window.stride_x))
    l.weights = add_param(l, setup, shape, math.sqrt(2 / fan_in), weights=True, order=(3, 2, 0, 1))
    make_bias_activation(l, setup, l.filters, section.choice("activation", "logistic", ACTIVATIONS))
    resize_deconvolutional_layer(l, setup)
    return l


def resize_deconvolutional_layer(l: DeconvolutionalLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    win = l.window
    slack_y, slack_x = window_slack(l.window, exact=True)
    if c != l.weights.values.shape[3]:
        raise ShapeError(f"has weights for {l.weights.values.shape[3]} channels, not {c}")
    resize_output(l, setup, Shape(n, (h - 1) * win.stride_y - slack_y, (w - 1) * win.stride_x - slack_x, l.filters))
    resize_bias_activation(l, setup)
    l.conv = Conv(l.out_shape, setup.input, win, l.groups)
    l.multiplies = l.weights.values.size * h * w
    l.input_delta = pass_buffer(setup, setup.input, used=setup.train)


def forward_deconvolutional_layer(l: DeconvolutionalLayer, s: State[A]) -> None:
    weights = s.dev.pick(l.weights.values, l.weights.values_gpu)
    x = pre_activation(l, s)
    s.dev.convolve_backward(s.input, weights, x, l.conv, add=False)
    forward_bias_activation(l, s, x)


def backward_deconvolutional_layer(l: DeconvolutionalLayer, s: State[A]) -> None:
    dev = s.dev
    p = l.weights
    delta = backward_bias_activation(l, s, pre_activation(l, s))
    if l.learns:
        dev.convolve_updates(delta, s.input, dev.pick(p.updates, p.updates_gpu), l.conv)
    if s.delta:
        input_delta = dev.pick(*l.input_delta)
        dev.convolve(delta, dev.pick(p.values, p.values_gpu), input_delta, l.conv)
        axpby(dev, input_delta, s.delta.array, l.in_shape.size, keep=s.delta.add)


DECONVOLUTIONAL: LayerType[DeconvolutionalLayer] = LayerType(
    ("deconvolutional", "deconv"), make_deconvolutional_layer, resize_deconvolutional_layer,
    forward_deconvolutional_layer, backward_deconvolutional_layer,
)  # fmt: skip
