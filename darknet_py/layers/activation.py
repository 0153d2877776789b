"""[activation] and [batchnorm]: batch norm, bias and activation as layers of their own."""

from typing import Any

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, add_param, axpby, resize_output
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    add_batchnorm,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
)
from darknet_py.layers.functions import FORMULAS, make_function_layer, make_prelu_layer


def make_activation_layer(section: Section, setup: Setup) -> Layer:
    name = section.word("activation").lower()
    if name in FORMULAS:
        return make_function_layer(section, setup)
    if name == "prelu" or section.word("slope"):
        return make_prelu_layer(section, setup)
    l = BiasActivationLayer(ACTIVATION, section, setup)
    l.activation = section.choice("activation", "linear", ACTIVATIONS)
    resize_activation_layer(l, setup)
    return l


def resize_activation_layer(l: BiasActivationLayer, setup: Setup) -> None:
    resize_output(l, setup, setup.input)
    make_bias_activation(l, setup, setup.input.c, l.activation)


def make_batchnorm_layer(section: Section, setup: Setup) -> BiasActivationLayer:
    l = BiasActivationLayer(BATCHNORM, section, setup)
    l.activation = section.choice("activation", "linear", ACTIVATIONS)
    l.biases = add_param(l, setup, (setup.input.c,), 0, biases=True)
    if section.flag("normalize", True):
        add_batchnorm(l, setup, setup.input.c)
        l.stored[False] = [(p, slice(None)) for p in l.params[1:]]
    else:
        l.scaled = True
        l.scales = add_param(l, setup, (setup.input.c,), 1, name="scales")
    resize_batchnorm_layer(l, setup)
    return l


def resize_batchnorm_layer(l: BiasActivationLayer, setup: Setup) -> None:
    if setup.input.c != l.scales.values.size:
        raise ShapeError(f"has weights for {l.scales.values.size} channels, not {setup.input.c}")
    resize_activation_layer(l, setup)


def forward_activation_layer(l: BiasActivationLayer, s: State[A]) -> None:
    forward_bias_activation(l, s, s.input)


def backward_activation_layer(l: BiasActivationLayer, s: State[A]) -> None:
    delta = backward_bias_activation(l, s, s.input)
    if s.delta:
        axpby(s.dev, delta, s.delta.array, l.out_shape.size, keep=s.delta.add)


ACTIVATION: LayerType[Any] = LayerType(
    ("activation",), make_activation_layer, resize_activation_layer, forward_activation_layer, backward_activation_layer
)
BATCHNORM: LayerType[BiasActivationLayer] = LayerType(
    ("batchnorm",), make_batchnorm_layer, resize_batchnorm_layer, forward_activation_layer, backward_activation_layer
)
