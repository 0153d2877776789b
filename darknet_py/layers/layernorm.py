"""[layernorm]: bring the channels of each pixel to mean 0 and variance 1; then scales, biases and activation."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, add_param, pass_buffer, resize_like_input
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
    pre_activation,
    resize_bias_activation,
)


class LayernormLayer(BiasActivationLayer):
    scaled = True
    epsilon: float
    pixel_gains: Pair  # [pixels]: one over each one's deviation


def make_layernorm_layer(section: Section, setup: Setup) -> LayernormLayer:
    l = LayernormLayer(LAYERNORM, section, setup)
    l.epsilon = section.number("eps", 1e-5, minimum=1e-30)
    l.biases = add_param(l, setup, (setup.input.c,), 0, biases=True)
    l.scales = add_param(l, setup, (setup.input.c,), 1, name="scales")
    make_bias_activation(l, setup, setup.input.c, section.choice("activation", "linear", ACTIVATIONS))
    resize_layernorm_layer(l, setup)
    return l


def resize_layernorm_layer(l: LayernormLayer, setup: Setup) -> None:
    if setup.input.c != l.scales.values.size:
        raise ShapeError(f"has weights for {l.scales.values.size} channels, not {setup.input.c}")
    resize_like_input(l, setup)
    resize_bias_activation(l, setup)
    l.pixel_gains = pass_buffer(setup, (l.out_shape.pixels,))


def forward_layernorm_layer(l: LayernormLayer, s: State[A]) -> None:
    normalized = pre_activation(l, s)
    s.dev.layernorm(s.input, normalized, s.dev.pick(*l.pixel_gains), l.out_shape, l.epsilon)
    forward_bias_activation(l, s, normalized)


def backward_layernorm_layer(l: LayernormLayer, s: State[A]) -> None:
    normalized = pre_activation(l, s)
    delta = backward_bias_activation(l, s, normalized)
    if s.delta:
        gains = s.dev.pick(*l.pixel_gains)
        s.dev.layernorm_backward(normalized, gains, delta, s.delta.array, l.out_shape, s.delta.add)


LAYERNORM: LayerType[LayernormLayer] = LayerType(
    ("layernorm",), make_layernorm_layer, resize_layernorm_layer, forward_layernorm_layer, backward_layernorm_layer
)
