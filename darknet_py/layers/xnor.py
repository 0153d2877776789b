"""[convolutional] with `binary=1`: each weight counts as its sign times its filter's mean magnitude. With `xnor=1`,
each input counts as 1 or -1 as well. The arithmetic is still in floats, and the padding is 0.

The gradient passes straight through the signs: always to the weights, and to the input where that is within 1 of 0.
"""

import numpy as np

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Activation, BiasActivation, Formula, Function, View
from darknet_py.device.tensor import Pair
from darknet_py.layer import LayerType, Setup, State, axpby, pass_buffer
from darknet_py.layers.bias_activation import backward_bias_activation, forward_bias_activation, pre_activation
from darknet_py.layers.convolutional import ConvolutionalLayer, read_convolution, resize_convolutional_layer


class BinaryLayer(ConvolutionalLayer):
    xnor: bool
    binary_weights: Pair
    magnitudes: Pair  # the mean of each filter
    binary_input: Pair
    input_delta: Pair  # before it is masked
    # One number for each channel of the input:
    input_zeros: Pair
    input_ones: Pair
    input_sums: Pair  # scratch


def is_binary(section: Section) -> bool:
    section.raw("bin_output")  # a hint for Darknet's bit arithmetic, which changes no result
    return bool(section.among("xnor", "binary"))


def make_binary_layer(section: Section, setup: Setup) -> BinaryLayer:
    l = BinaryLayer(BINARY, section, setup)
    l.xnor = section.flag("xnor")
    read_convolution(l, section, setup)
    channels = setup.input.c
    l.binary_weights = setup.dev.mirror(l.weights.shape)
    l.magnitudes = setup.dev.mirror((l.filters,))
    l.input_zeros = setup.dev.mirror((channels,))
    l.input_ones = setup.dev.constant(np.broadcast_to(np.float32(1), channels))
    l.input_sums = setup.dev.mirror((2, channels))
    resize_binary_layer(l, setup)
    return l


def resize_binary_layer(l: BinaryLayer, setup: Setup) -> None:
    resize_convolutional_layer(l, setup)
    l.binary_input = pass_buffer(setup, l.in_shape, used=l.xnor)
    l.input_delta = pass_buffer(setup, l.in_shape, used=setup.train)


def _signs(s: State[A], x: A, y: A, count: int) -> None:
    """1 above zero, and otherwise -1."""
    s.dev.function(x, None, y, count, Function(Formula.STEP), False, False)
    s.dev.copy(y, y, View(), View(), Shape(1, 1, 1, count), 2.0, shift=-1.0)


def _operand(l: BinaryLayer, s: State[A]) -> A:
    return s.dev.pick(*l.binary_input) if l.xnor else s.input


def forward_binary_layer(l: BinaryLayer, s: State[A]) -> None:
    dev = s.dev
    weights = dev.pick(l.weights, l.weights_gpu)
    binary_weights = dev.pick(*l.binary_weights)
    magnitudes = dev.pick(*l.magnitudes)
    matrix = Shape(1, 1, l.weights.size // l.filters, l.filters)  # the weights, as an image with a channel per filter
    dev.function(weights, None, binary_weights, matrix.size, Function(Formula.ABS), False, False)
    dev.avgpool(binary_weights, magnitudes, matrix)
    _signs(s, weights, binary_weights, matrix.size)
    dev.multiply(binary_weights, magnitudes, binary_weights, matrix, View(), False, False)
    if l.xnor:
        _signs(s, s.input, _operand(l, s), l.in_shape.size)
    x = pre_activation(l, s)
    dev.convolve(_operand(l, s), binary_weights, x, l.conv)
    forward_bias_activation(l, s, x)


def backward_binary_layer(l: BinaryLayer, s: State[A]) -> None:
    dev = s.dev
    delta = backward_bias_activation(l, s, pre_activation(l, s))
    if l.learns:
        dev.convolve_updates(_operand(l, s), delta, dev.pick(l.weight_updates, l.weight_updates_gpu), l.conv)
    if not s.delta:
        return
    input_delta = dev.pick(*l.input_delta)
    dev.convolve_backward(delta, dev.pick(*l.binary_weights), input_delta, l.conv, False)
    if l.xnor:
        zeros = dev.pick(*l.input_zeros)
        clip = BiasActivation(zeros, dev.pick(*l.input_ones), zeros, Activation.HARDTAN)
        dev.activate_backward(s.input, clip, input_delta, dev.pick(*l.input_sums), l.in_shape)
    axpby(dev, input_delta, s.delta.array, l.in_shape.size, keep=s.delta.add)


BINARY: LayerType[BinaryLayer] = LayerType(
    ("binary",), make_binary_layer, resize_binary_layer, forward_binary_layer, backward_binary_layer
)
