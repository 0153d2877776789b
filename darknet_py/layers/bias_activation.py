"""The last stage of many layers: batch norm, bias and activation, in one pass over the data."""

import numpy as np

from darknet_py.arrays import NOTHING, A, Gpu, Host, Shape
from darknet_py.device import Activation, BiasActivation, View
from darknet_py.layer import Layer, Param, Setup, State, add_param, axpby

ACTIVATIONS = {kind.name.lower(): kind for kind in Activation} | {"revleaky": Activation.LEAKY}


class BiasActivationLayer(Layer):
    activation: Activation
    batch_normalize = False
    scaled = False  # it has scales, but no statistics
    biases: Param | None = None
    scales: Param
    rolling_mean: Param
    rolling_variance: Param
    x: Host  # the stage's input, where training needs more than the output's sign
    x_gpu: "Gpu | None"
    # Scratch, with one number per channel:
    zero: tuple[Host, "Gpu | None"]
    gain: tuple[Host, "Gpu | None"]
    mean: tuple[Host, "Gpu | None"]
    variance: tuple[Host, "Gpu | None"]
    sums: tuple[Host, "Gpu | None"]


def make_bias_activation(l: BiasActivationLayer, setup: Setup, channels: int, activation: Activation) -> None:
    l.activation = activation
    l.zero, l.mean, l.variance = (setup.dev.mirror((channels,)) for _ in range(3))
    l.gain = setup.dev.constant(np.broadcast_to(np.float32(1), channels))
    l.sums = setup.dev.mirror((2, channels))
    l.prepared = {}


def add_batchnorm(l: BiasActivationLayer, setup: Setup, channels: int) -> None:
    l.batch_normalize = True
    l.scales = add_param(l, setup, (channels,), 1)
    l.rolling_mean = add_param(l, setup, (channels,), 0, learns=False)
    l.rolling_variance = add_param(l, setup, (channels,), 1, learns=False)
    l.rolling_mean.rolls = l.rolling_variance.rolls = True
    if l.section.flag("dontloadscales"):
        l.scales.loads = l.rolling_mean.loads = l.rolling_variance.loads = False


def _keeps_x(l: BiasActivationLayer) -> bool:
    return l.batch_normalize or l.scaled or l.activation > Activation.RAMP


def resize_bias_activation(l: BiasActivationLayer, setup: Setup) -> None:
    l.x, l.x_gpu = setup.dev.mirror(l.out_shape if setup.train and _keeps_x(l) else NOTHING)


def _values(param: Param, s: State[A]) -> A:
    return s.dev.pick(param.values, param.values_gpu)


def bias_activation(l: BiasActivationLayer, s: State[A]) -> BiasActivation[A]:
    """The stage as one function. With batch norm in training, it uses the statistics of the latest pass."""
    mean, gain = s.dev.pick(*l.mean), _values(l.scales, s) if l.scaled else s.dev.pick(*l.gain)
    if l.batch_normalize and not s.train:
        mean = _values(l.rolling_mean, s)
        if "gain" not in l.prepared:
            s.dev.batchnorm_gain(_values(l.scales, s), _values(l.rolling_variance, s), gain, l.out_shape.c)
            l.prepared["gain"] = True
    return BiasActivation(mean, gain, _values(l.biases, s) if l.biases else s.dev.pick(*l.zero), l.activation)


def pre_activation(l: BiasActivationLayer, s: State[A]) -> A:
    """Where a layer puts its result for `forward_bias_activation`."""
    return s.dev.pick(l.x, l.x_gpu) if s.train and _keeps_x(l) else s.dev.pick(l.output, l.output_gpu)


def fusable(l: BiasActivationLayer, s: State[A]) -> bool:
    """Whether a kernel may apply `bias_activation` as it stores, in place of `forward_bias_activation`."""
    return not (s.train and _keeps_x(l))


def forward_bias_activation(l: BiasActivationLayer, s: State[A], x: A) -> None:
    dev, shape, output = s.dev, l.out_shape, s.dev.pick(l.output, l.output_gpu)
    if l.batch_normalize and s.train:
        mean, variance, rate = dev.pick(*l.mean), dev.pick(*l.variance), s.context.rolling_rate
        dev.moments(x, mean, variance, shape)
        dev.batchnorm_roll(mean, rate, _values(l.rolling_mean, s), shape.c, 1.0)
        unbias = shape.pixels / max(shape.pixels - 1, 1)
        dev.batchnorm_roll(variance, rate, _values(l.rolling_variance, s), shape.c, unbias)
        dev.batchnorm_gain(_values(l.scales, s), variance, dev.pick(*l.gain), shape.c)
    if x is not output or l.biases or l.activation != Activation.LINEAR:
        dev.activate(x, bias_activation(l, s), output, shape)


def backward_bias_activation(l: BiasActivationLayer, s: State[A], x: A) -> A:
    """Turn l.delta into the delta of the stage's input, and return it."""
    dev, shape, delta, sums = s.dev, l.out_shape, s.dev.pick(l.delta, l.delta_gpu), s.dev.pick(*l.sums)
    f = bias_activation(l, s)
    if not _keeps_x(l):  # a ramp's slope follows from the sign of its output
        x, f = dev.pick(l.output, l.output_gpu), f._replace(bias=dev.pick(*l.zero))
    if l.activation == Activation.LINEAR and not _keeps_x(l):
        x = delta  # of which only the sums are wanted, so nothing else need be read
    if l.biases or l.activation != Activation.LINEAR:
        dev.activate_backward(x, f, delta, sums, shape)
    if l.biases and l.learns:
        axpby(dev, sums, dev.pick(l.biases.updates, l.biases.updates_gpu), shape.c, keep=1.0)
    if l.scaled and l.learns:
        updates = dev.pick(l.scales.updates, l.scales.updates_gpu)
        dev.copy(sums, updates, View(shape.c), View(), Shape(1, 1, 1, shape.c), keep=1.0)
    if l.scaled:
        dev.multiply(delta, f.gain, delta, shape, View(), False, False)
    if l.batch_normalize:
        scale_updates = dev.pick(l.scales.updates, l.scales.updates_gpu) if l.learns else None
        dev.batchnorm_backward(x, f, dev.pick(*l.variance), sums, delta, scale_updates, shape)
    return delta
