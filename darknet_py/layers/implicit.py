"""YOLOR's implicit knowledge. [implicit_add] and [implicit_mul] put out a learnt number for each channel, whatever the
image. [shift_channels] adds such a layer to the previous one, and [control_channels] multiplies by it."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import (
    Layer,
    LayerType,
    Param,
    Setup,
    State,
    add_param,
    axpby,
    earlier_layers,
    pass_buffer,
    resize_like_input,
    resize_output,
)
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
    pre_activation,
    resize_bias_activation,
)


class ImplicitLayer(Layer):
    filters: int
    weights: Param  # [filters]
    mean_delta: Pair  # over the batch


def make_implicit_layer(section: Section, setup: Setup) -> ImplicitLayer:
    l = ImplicitLayer(IMPLICIT, section, setup)
    l.sources = [-1]  # of which it needs only the size of the batch
    l.filters = section.integer("filters", 1, minimum=1)
    l.weights = add_param(l, setup, (l.filters,), 1 if section.name == "implicit_mul" else 0)
    l.mean_delta = setup.dev.mirror((l.filters,))
    resize_implicit_layer(l, setup)
    return l


def resize_implicit_layer(l: ImplicitLayer, setup: Setup) -> None:
    resize_output(l, setup, Shape(setup.input.n, 1, 1, l.filters))


def forward_implicit_layer(l: ImplicitLayer, s: State[A]) -> None:
    weights = s.dev.pick(l.weights.values, l.weights.values_gpu)
    s.dev.copy(weights, s.dev.pick(l.output, l.output_gpu), View(), view(l.out_shape), l.out_shape)


def backward_implicit_layer(l: ImplicitLayer, s: State[A]) -> None:
    if l.learns:
        rows = l.out_shape.n
        mean_delta = s.dev.pick(*l.mean_delta)
        s.dev.avgpool(s.dev.pick(l.delta, l.delta_gpu), mean_delta, Shape(1, 1, rows, l.filters))
        axpby(s.dev, mean_delta, s.dev.pick(l.weights.updates, l.weights.updates_gpu), l.filters, rows, keep=1.0)


class ChannelsLayer(BiasActivationLayer):
    """Its second source has one number for each channel of each image."""

    products: Pair  # scratch, for that source's delta
    means: Pair


def make_channels_layer(section: Section, setup: Setup) -> ChannelsLayer:
    l = ChannelsLayer(SHIFT_CHANNELS if section.name == "shift_channels" else CONTROL_CHANNELS, section, setup)
    l.sources.append(earlier_layers(section, "from", setup)[0])
    l.activation = section.choice("activation", "linear", ACTIVATIONS)
    resize_channels_layer(l, setup)
    return l


def resize_channels_layer(l: ChannelsLayer, setup: Setup) -> None:
    needed = setup.input._replace(h=1, w=1)
    if setup.shape(l.sources[1]) != needed:
        raise ShapeError(f"needs {needed} from layer {l.sources[1]}, not {setup.shape(l.sources[1])}")
    resize_like_input(l, setup)
    make_bias_activation(l, setup, needed.c, l.activation)
    resize_bias_activation(l, setup)
    l.products = pass_buffer(setup, l.out_shape, used=setup.train and l.type is CONTROL_CHANNELS)
    l.means = pass_buffer(setup, needed, used=setup.train)


def forward_channels_layer(l: ChannelsLayer, s: State[A]) -> None:
    shape = l.out_shape
    x = pre_activation(l, s)
    if l.type is SHIFT_CHANNELS:
        s.dev.copy(s.inputs[1], x, View(image=shape.c), view(shape), shape)
        axpby(s.dev, s.input, x, shape.size, keep=1.0)
    else:
        s.dev.multiply(s.input, s.inputs[1], x, shape, View(image=shape.c), False, False)
    forward_bias_activation(l, s, x)


def backward_channels_layer(l: ChannelsLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    delta = backward_bias_activation(l, s, pre_activation(l, s))
    if s.delta and l.type is SHIFT_CHANNELS:
        axpby(dev, delta, s.delta.array, shape.size, keep=s.delta.add)
    elif s.delta:
        dev.multiply(delta, s.inputs[1], s.delta.array, shape, View(image=shape.c), False, s.delta.add)
    numbers_delta = s.deltas[1]
    if numbers_delta:
        terms = delta
        if l.type is CONTROL_CHANNELS:
            terms = dev.pick(*l.products)
            dev.multiply(delta, s.input, terms, shape, view(shape), False, False)
        means = dev.pick(*l.means)
        dev.avgpool(terms, means, shape)
        axpby(dev, means, numbers_delta.array, shape.n * shape.c, shape.h * shape.w, numbers_delta.add)


IMPLICIT: LayerType[ImplicitLayer] = LayerType(
    ("implicit_add", "implicit_mul"),
    make_implicit_layer, resize_implicit_layer, forward_implicit_layer, backward_implicit_layer,
)  # fmt: skip
SHIFT_CHANNELS: LayerType[ChannelsLayer] = LayerType(
    ("shift_channels",), make_channels_layer, resize_channels_layer, forward_channels_layer, backward_channels_layer
)
CONTROL_CHANNELS: LayerType[ChannelsLayer] = LayerType(
    ("control_channels",), make_channels_layer, resize_channels_layer, forward_channels_layer, backward_channels_layer
)
