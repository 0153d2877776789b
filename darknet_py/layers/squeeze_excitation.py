"""[se]: squeeze and excitation, as in SpursLipu's port. Each channel is multiplied by its gate:

gates = hard_sigmoid(relu(the channels' means x squeeze_weights) x excite_weights)
"""

import math

import numpy as np

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import POINT, Activation, BiasActivation, Conv, View, view
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Param, Setup, State, add_param, axpby, pass_buffer, resize_like_input


class SqueezeExcitationLayer(Layer):
    squeeze_weights: Param  # [1][1][channels][hidden]
    excite_weights: Param  # [1][1][hidden][channels]
    squeeze: Conv
    excite: Conv
    # [n][channels], or [n][hidden]:
    means: Pair
    hidden: Pair
    logits: Pair  # the gates before their activation
    gates: Pair
    hidden_delta: Pair
    channel_delta: Pair  # that of the gates, and then of the means
    products: Pair  # the output's delta times the input
    # One number for each channel:
    zeros: Pair
    ones: Pair
    sums: Pair  # scratch


def make_squeeze_excitation_layer(section: Section, setup: Setup) -> SqueezeExcitationLayer:
    l = SqueezeExcitationLayer(SQUEEZE_EXCITATION, section, setup)
    channels = setup.input.c
    if section.integer("filters", channels) != channels:
        raise section.error("filters", f"must be the {channels} channels of the layer before")
    hidden = channels // section.integer("reduction", min(4, channels), 1, channels)

    def matrix(inputs: int, outputs: int, name: str) -> Param:
        shape = 1, 1, inputs, outputs
        return add_param(l, setup, shape, math.sqrt(2 / inputs), weights=True, order=(3, 2, 0, 1), name=name)

    l.squeeze_weights = matrix(channels, hidden, "squeeze_weights")
    l.excite_weights = matrix(hidden, channels, "excite_weights")
    l.zeros = setup.dev.mirror((channels,))
    l.ones = setup.dev.constant(np.broadcast_to(np.float32(1), channels))
    l.sums = setup.dev.mirror((2, channels))
    resize_squeeze_excitation_layer(l, setup)
    return l


def resize_squeeze_excitation_layer(l: SqueezeExcitationLayer, setup: Setup) -> None:
    _, _, channels, hidden = l.squeeze_weights.values.shape
    if setup.input.c != channels:
        raise ShapeError(f"has weights for {channels} channels, not {setup.input.c}")
    resize_like_input(l, setup)
    wide = setup.input._replace(h=1, w=1)
    narrow = wide._replace(c=hidden)
    l.squeeze = Conv(wide, narrow, POINT, 1)
    l.excite = Conv(narrow, wide, POINT, 1)
    l.means = pass_buffer(setup, wide)
    l.hidden = pass_buffer(setup, narrow)
    l.logits = pass_buffer(setup, wide)
    l.gates = pass_buffer(setup, wide)
    l.hidden_delta = pass_buffer(setup, narrow, used=setup.train)
    l.channel_delta = pass_buffer(setup, wide, used=setup.train)
    l.products = pass_buffer(setup, l.out_shape, used=setup.train)
    l.multiplies = 2 * channels * hidden


def _plain(l: SqueezeExcitationLayer, s: State[A], activation: Activation) -> BiasActivation[A]:
    zeros = s.dev.pick(*l.zeros)
    return BiasActivation(zeros, s.dev.pick(*l.ones), zeros, activation)


def _values(p: Param, s: State[A]) -> A:
    return s.dev.pick(p.values, p.values_gpu)


def forward_squeeze_excitation_layer(l: SqueezeExcitationLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    means, hidden, logits, gates = (dev.pick(*pair) for pair in (l.means, l.hidden, l.logits, l.gates))
    dev.avgpool(s.input, means, shape)
    dev.convolve(means, _values(l.squeeze_weights, s), hidden, l.squeeze)
    dev.activate(hidden, _plain(l, s, Activation.RELU), hidden, l.squeeze.output)
    dev.convolve(hidden, _values(l.excite_weights, s), logits, l.excite)
    dev.activate(logits, _plain(l, s, Activation.HARD_SIGMOID), gates, l.excite.output)
    dev.multiply(s.input, gates, dev.pick(l.output, l.output_gpu), shape, View(image=shape.c), False, False)


def backward_squeeze_excitation_layer(l: SqueezeExcitationLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    pixels = shape.h * shape.w
    means, hidden, logits, gates = (dev.pick(*pair) for pair in (l.means, l.hidden, l.logits, l.gates))
    hidden_delta, channel_delta = dev.pick(*l.hidden_delta), dev.pick(*l.channel_delta)
    products, sums = dev.pick(*l.products), dev.pick(*l.sums)
    delta = dev.pick(l.delta, l.delta_gpu)
    # A gate's delta is a sum over its pixels, which is their mean times their number.
    dev.multiply(delta, s.input, products, shape, view(shape), False, False)
    dev.avgpool(products, channel_delta, shape)
    axpby(dev, channel_delta, channel_delta, shape.n * shape.c, pixels)
    dev.activate_backward(logits, _plain(l, s, Activation.HARD_SIGMOID), channel_delta, sums, l.excite.output)
    dev.convolve_backward(channel_delta, _values(l.excite_weights, s), hidden_delta, l.excite, False)
    dev.activate_backward(hidden, _plain(l, s, Activation.RELU), hidden_delta, sums, l.squeeze.output)
    if l.learns:
        excite_updates, squeeze_updates = (
            dev.pick(p.updates, p.updates_gpu) for p in (l.excite_weights, l.squeeze_weights)
        )
        dev.convolve_updates(hidden, channel_delta, excite_updates, l.excite)
        dev.convolve_updates(means, hidden_delta, squeeze_updates, l.squeeze)
    if s.delta:
        dev.convolve_backward(hidden_delta, _values(l.squeeze_weights, s), channel_delta, l.squeeze, False)
        dev.multiply(delta, gates, s.delta.array, shape, View(image=shape.c), False, s.delta.add)
        dev.copy(channel_delta, s.delta.array, View(image=shape.c), view(shape), shape, 1 / pixels, keep=1.0)


SQUEEZE_EXCITATION: LayerType[SqueezeExcitationLayer] = LayerType(
    ("se",),
    make_squeeze_excitation_layer, resize_squeeze_excitation_layer,
    forward_squeeze_excitation_layer, backward_squeeze_excitation_layer,
)  # fmt: skip
