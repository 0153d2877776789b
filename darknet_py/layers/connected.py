"""[connected]: every input reaches every output. It runs as a 1x1 convolution of the flattened input."""

from darknet_py.arrays import Shape
from darknet_py.cfg import Section
from darknet_py.device import POINT, Conv
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, add_param, resize_output
from darknet_py.layers.bias_activation import ACTIVATIONS, add_batchnorm, make_bias_activation, resize_bias_activation
from darknet_py.layers.convolutional import (
    ConvolutionalLayer,
    add_weights,
    backward_convolutional_layer,
    forward_convolutional_layer,
    share_weights,
)


def make_connected_layer(section: Section, setup: Setup) -> ConvolutionalLayer:
    l = ConvolutionalLayer(CONNECTED, section, setup)
    l.filters = section.integer("output", 1, minimum=1)
    shape = setup.input.h, setup.input.w, setup.input.c, l.filters
    normalize = section.flag("batch_normalize")
    if section.word("share_index"):
        share_weights(l, setup, shape, normalize, "a connected layer of this input, output and batch norm")
    else:
        l.biases = add_param(l, setup, (l.filters,), 0, biases=True)
        add_weights(l, setup, shape, transposed=False)
        if normalize:
            add_batchnorm(l, setup, l.filters)
    make_bias_activation(l, setup, l.filters, section.choice("activation", "logistic", ACTIVATIONS))
    resize_connected_layer(l, setup)
    return l


def resize_connected_layer(l: ConvolutionalLayer, setup: Setup) -> None:
    if setup.input[1:] != l.weights.shape[:3]:
        raise ShapeError(f"has weights for an input of {Shape(1, *l.weights.shape[:3])}, not {setup.input}")
    resize_output(l, setup, Shape(setup.input.n, 1, 1, l.filters))
    resize_bias_activation(l, setup)
    l.conv = Conv(setup.input.flat, l.out_shape, POINT, 1)
    l.multiplies = l.weights.size


CONNECTED: LayerType[ConvolutionalLayer] = LayerType(
    ("connected", "conn"),
    make_connected_layer, resize_connected_layer, forward_convolutional_layer, backward_convolutional_layer,
)  # fmt: skip
