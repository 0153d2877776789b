"""The last stage of many layers: batch norm, bias and activation, in one pass over the data.

All of it is the function activation((x - mean) * gain + bias), where gain = scales / sqrt(variance + epsilon).
"""

import numpy as np

from darknet_py.arrays import A, Shape
from darknet_py.device import RAMPS, Activation, BiasActivation, View
from darknet_py.device.tensor import Pair, Tensor
from darknet_py.layer import Layer, Param, Setup, State, add_param, axpby, pass_buffer

SYNONYMS = {
    "revleaky": Activation.LEAKY,
    "silu": Activation.SWISH,
    "h_swish": Activation.HARD_SWISH,
    "none": Activation.LINEAR,
}
ACTIVATIONS = {kind.name.lower(): kind for kind in Activation} | SYNONYMS


class BiasActivationLayer(Layer):
    activation: Activation
    per_position = False  # each value of an image has a bias of its own, and not just each channel
    batch_normalize = False
    frozen_statistics = False  # training too uses the rolling statistics, since they belong to a frozen layer
    scaled = False  # it has scales, but no statistics
    biases: Param | None = None
    scales: Param
    rolling_mean: Param
    rolling_variance: Param
    x: Tensor  # the stage's input, where the backward pass needs more than the output's sign
    x_gpu: Tensor | None
    # One number for each channel:
    zero: Pair
    gain: Pair  # 1 without batch norm
    mean: Pair  # of the latest training pass, and 0 without batch norm
    variance: Pair
    sums: Pair  # [2][channels], from activate_backward


def make_bias_activation(l: BiasActivationLayer, setup: Setup, channels: int, activation: Activation) -> None:
    l.activation = activation
    l.zero = setup.dev.mirror((channels,))
    l.gain = setup.dev.constant(np.broadcast_to(np.float32(1), channels))
    l.mean = setup.dev.mirror((channels,))
    l.variance = setup.dev.mirror((channels,))
    l.sums = setup.dev.mirror((2, channels))


def add_batchnorm(l: BiasActivationLayer, setup: Setup, channels: int) -> None:
    l.batch_normalize = True
    l.scales = add_param(l, setup, (channels,), 1, name="scales")
    l.rolling_mean = add_param(l, setup, (channels,), 0, learns=False, name="rolling_mean")
    l.rolling_variance = add_param(l, setup, (channels,), 1, learns=False, name="rolling_variance")
    l.rolling_mean.rolls = l.rolling_variance.rolls = True
    if l.section.flag("dontloadscales"):
        l.scales.loads = l.rolling_mean.loads = l.rolling_variance.loads = False


def _keeps_x(l: BiasActivationLayer) -> bool:
    return l.batch_normalize or l.scaled or l.activation not in RAMPS


def _uses_batch_statistics(l: BiasActivationLayer, s: State[A]) -> bool:
    return l.batch_normalize and s.train and not l.frozen_statistics


def _shape(l: BiasActivationLayer) -> Shape:
    return l.out_shape.flat if l.per_position else l.out_shape


def resize_bias_activation(l: BiasActivationLayer, setup: Setup) -> None:
    l.x, l.x_gpu = pass_buffer(setup, l.out_shape, used=setup.train and _keeps_x(l))


def _values(param: Param, s: State[A]) -> A:
    return s.dev.pick(param.values, param.values_gpu)


def _function(l: BiasActivationLayer, s: State[A]) -> BiasActivation[A]:
    """The whole stage, as the kernels take it."""
    rolling = l.batch_normalize and not _uses_batch_statistics(l, s)
    return BiasActivation(
        mean=_values(l.rolling_mean, s) if rolling else s.dev.pick(*l.mean),
        gain=_values(l.scales, s) if l.scaled else s.dev.pick(*l.gain),
        bias=_values(l.biases, s) if l.biases else s.dev.pick(*l.zero),
        activation=l.activation,
    )


def pre_activation(l: BiasActivationLayer, s: State[A]) -> A:
    """Where a layer puts its result for `forward_bias_activation`."""
    return s.dev.pick(l.x, l.x_gpu) if s.train and _keeps_x(l) else s.dev.pick(l.output, l.output_gpu)


def forward_bias_activation(l: BiasActivationLayer, s: State[A], x: A) -> None:
    dev = s.dev
    shape = _shape(l)
    output = dev.pick(l.output, l.output_gpu)
    if _uses_batch_statistics(l, s):
        mean = dev.pick(*l.mean)
        variance = dev.pick(*l.variance)
        unbias = shape.pixels / max(shape.pixels - 1, 1)
        dev.moments(x, mean, variance, shape)
        dev.batchnorm_roll(mean, s.context.rolling_rate, _values(l.rolling_mean, s), shape.c, 1.0)
        dev.batchnorm_roll(variance, s.context.rolling_rate, _values(l.rolling_variance, s), shape.c, unbias)
        dev.batchnorm_gain(_values(l.scales, s), variance, dev.pick(*l.gain), shape.c)
    elif l.batch_normalize:
        dev.batchnorm_gain(_values(l.scales, s), _values(l.rolling_variance, s), dev.pick(*l.gain), shape.c)
    if x is not output or l.biases or l.activation != Activation.LINEAR:
        dev.activate(x, _function(l, s), output, shape)


def backward_bias_activation(l: BiasActivationLayer, s: State[A], x: A) -> A:
    """Turn l.delta into the delta of the stage's input, and return it."""
    dev = s.dev
    shape = _shape(l)
    f = _function(l, s)
    delta = dev.pick(l.delta, l.delta_gpu)
    sums = dev.pick(*l.sums)
    if not _keeps_x(l):  # a ramp's slope follows from the sign of its output
        f = f._replace(bias=dev.pick(*l.zero))
        # Without any activation only the delta's sums are wanted, so nothing else need be read.
        x = delta if l.activation == Activation.LINEAR else dev.pick(l.output, l.output_gpu)
    if l.biases or l.activation != Activation.LINEAR:
        dev.activate_backward(x, f, delta, sums, shape)
    if l.biases and l.learns:
        axpby(dev, sums, dev.pick(l.biases.updates, l.biases.updates_gpu), shape.c, keep=1.0)
    if l.scaled and l.learns:
        updates = dev.pick(l.scales.updates, l.scales.updates_gpu)
        dev.copy(sums, updates, View(shape.c), View(), Shape(1, 1, 1, shape.c), keep=1.0)
    if _uses_batch_statistics(l, s):
        scale_updates = dev.pick(l.scales.updates, l.scales.updates_gpu) if l.learns else None
        dev.batchnorm_backward(x, f, dev.pick(*l.variance), sums, delta, scale_updates, shape)
    elif l.scaled or l.batch_normalize:  # the gain is a constant
        dev.multiply(delta, f.gain, delta, shape, View(), spread=False, add=False)
    return delta
