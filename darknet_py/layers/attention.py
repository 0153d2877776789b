"""[sam] and [scale_channels]: an earlier layer times the previous one, which has a factor for each of its values,
for each channel, or with `scale_wh` for each pixel."""

from darknet_py.arrays import NOTHING, A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, axpby, earlier_layers, pass_buffer, resize_output
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
    pre_activation,
    resize_bias_activation,
)


class AttentionLayer(BiasActivationLayer):
    spread: bool  # one factor for each pixel
    factors: View  # where each value of the output finds its factor
    terms: Shape  # the output, reshaped so that avgpool gives the mean of the values that share a factor
    products: Pair  # scratch, for the factors' delta
    means: Pair  # of those products


def make_attention_layer(section: Section, setup: Setup) -> AttentionLayer:
    l = AttentionLayer(SAM if section.name == "sam" else SCALE_CHANNELS, section, setup)
    l.sources.append(earlier_layers(section, "from", setup)[0])
    l.spread = l.type is SCALE_CHANNELS and section.flag("scale_wh")
    l.activation = section.choice("activation", "linear", ACTIVATIONS)
    resize_attention_layer(l, setup)
    return l


def resize_attention_layer(l: AttentionLayer, setup: Setup) -> None:
    shape = setup.shape(l.sources[1])
    if l.type is SAM:
        needed = shape
        l.factors = view(shape)
        l.terms = NOTHING
    elif l.spread:
        needed = shape._replace(c=1)
        l.factors = view(shape._replace(c=1))
        l.terms = Shape(shape.pixels, 1, shape.c, 1)
    else:
        needed = shape._replace(h=1, w=1)
        l.factors = View(image=shape.c)
        l.terms = shape
    if setup.input != needed:
        raise ShapeError(f"needs factors of {needed} for the {shape} of layer {l.sources[1]}, not {setup.input}")
    resize_output(l, setup, shape)
    make_bias_activation(l, setup, shape.c, l.activation)
    resize_bias_activation(l, setup)
    reduces = setup.train and l.type is SCALE_CHANNELS
    l.products = pass_buffer(setup, shape, used=reduces)
    l.means = pass_buffer(setup, needed, used=reduces)


def forward_attention_layer(l: AttentionLayer, s: State[A]) -> None:
    product = pre_activation(l, s)
    s.dev.multiply(s.inputs[1], s.input, product, l.out_shape, l.factors, spread=l.spread, add=False)
    forward_bias_activation(l, s, product)


def backward_attention_layer(l: AttentionLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    delta = backward_bias_activation(l, s, pre_activation(l, s))
    if s.delta and l.type is SAM:
        dev.multiply(delta, s.inputs[1], s.delta.array, shape, view(shape), spread=False, add=s.delta.add)
    elif s.delta:
        products = dev.pick(*l.products)
        means = dev.pick(*l.means)
        dev.multiply(delta, s.inputs[1], products, shape, view(shape), spread=False, add=False)
        dev.avgpool(products, means, l.terms)
        axpby(dev, means, s.delta.array, l.in_shape.size, l.terms.h * l.terms.w, s.delta.add)
    source = s.deltas[1]
    if source:
        dev.multiply(delta, s.input, source.array, shape, l.factors, l.spread, source.add)


SAM: LayerType[AttentionLayer] = LayerType(
    ("sam",), make_attention_layer, resize_attention_layer, forward_attention_layer, backward_attention_layer
)
SCALE_CHANNELS: LayerType[AttentionLayer] = LayerType(
    ("scale_channels",), make_attention_layer, resize_attention_layer, forward_attention_layer, backward_attention_layer
)
