"""[convolutional]: filters slide over the image; then batch norm, bias and activation."""

import math

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Conv, Window
from darknet_py.device.tensor import Tensor
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, add_param, earlier_layers, resize_output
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

MAX_WINDOW = 1024  # for a size, stride, padding or dilation
AXIS_KEYS = "size_y", "size_x", "padding_y", "padding_x"


class ConvolutionalLayer(BiasActivationLayer):
    filters: int
    groups: int
    window: Window
    exact: bool  # the window is given axis by axis, and the output's size allows for the dilation
    conv: Conv
    weights: Tensor  # [height][width][channels / groups][filters]
    weights_gpu: Tensor | None
    weight_updates: Tensor
    weight_updates_gpu: Tensor | None


def add_weights(l: ConvolutionalLayer, setup: Setup, shape: tuple[int, int, int, int], transposed: bool) -> None:
    """Files hold [filters][channels][y][x], or if `transposed` the filters last. Fresh weights are He's."""
    order = (2, 0, 1, 3) if transposed else (3, 2, 0, 1)
    p = add_param(l, setup, shape, math.sqrt(2 / math.prod(shape[:3])), weights=True, order=order)
    l.weights, l.weights_gpu = p.values, p.values_gpu
    l.weight_updates, l.weight_updates_gpu = p.updates, p.updates_gpu


def share_weights(l: ConvolutionalLayer, setup: Setup, shape: tuple[int, ...], normalize: bool, needed: str) -> None:
    """Use the arrays of the layer that `share_index` names. `needed` describes one that would do."""
    owner = setup.earlier[earlier_layers(l.section, "share_index", setup)[0]]
    if not isinstance(owner, ConvolutionalLayer) or owner.weights.shape != shape or owner.batch_normalize != normalize:
        raise l.section.error("share_index", f"must name {needed}")
    l.weights, l.weights_gpu = owner.weights, owner.weights_gpu
    l.weight_updates, l.weight_updates_gpu = owner.weight_updates, owner.weight_updates_gpu
    l.biases = owner.biases
    l.learns = owner.learns
    l.named = owner.named or {p.name: (p, slice(None)) for p in owner.params}
    l.batch_normalize = owner.batch_normalize
    if l.batch_normalize:
        l.scales = owner.scales
        l.rolling_mean = owner.rolling_mean
        l.rolling_variance = owner.rolling_variance
        l.frozen_statistics = owner.frozen_statistics or not owner.delta.size  # a frozen layer has no delta


def read_strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1, 1, MAX_WINDOW)
    return section.integer("stride_y", stride, 1, MAX_WINDOW), section.integer("stride_x", stride, 1, MAX_WINDOW)


def read_filters(section: Section, setup: Setup) -> tuple[int, int]:
    filters = section.integer("filters", 1, minimum=1)
    groups = section.integer("groups", 1, minimum=1)
    if filters % groups or setup.input.c % groups:
        raise section.error("groups", f"must divide both the {setup.input.c} channels and the {filters} filters")
    return filters, groups


def read_window(section: Section) -> tuple[Window, bool]:
    """Also whether it is `exact`. `padding` and `pad` count in dilated cells, as in Darknet."""
    size = section.integer("size", 1, 1, MAX_WINDOW)
    height = section.integer("size_y", size, 1, MAX_WINDOW)
    width = section.integer("size_x", size, 1, MAX_WINDOW)
    dilation = section.integer("dilation", 1, 1, MAX_WINDOW)
    if height == width == 1:
        dilation = 1
    padding = section.integer("padding", 0, 0, MAX_WINDOW)

    def read_padding(key: str, side: int) -> int:
        cells = side // 2 if section.flag("pad") else padding
        return section.integer(key, cells * dilation, 0, MAX_WINDOW)

    pad_y = read_padding("padding_y", height)
    pad_x = read_padding("padding_x", width)
    stride_y, stride_x = read_strides(section)
    window = Window(height, stride_y, stride_x, pad_y, dilation, extra_width=width - height, extra_pad=pad_x - pad_y)
    return window, any(section.word(key) for key in AXIS_KEYS)


def window_slack(win: Window, exact: bool) -> tuple[int, int]:
    """The padding of both edges less the window's extent, for y and for x. An output side is then
    (input side + slack) // stride + 1."""

    def slack(size: int, pad: int) -> int:
        if exact:
            return 2 * pad - ((size - 1) * win.dilation + 1)
        return 2 * pad // win.dilation - size  # Darknet's output size ignores the dilation

    return slack(win.size, win.pad), slack(win.size + win.extra_width, win.pad + win.extra_pad)


def read_convolution(l: ConvolutionalLayer, section: Section, setup: Setup) -> None:
    section.refuse("cbn", "coordconv", "assisted_excitation")
    section.refuse("sway", "rotate", "stretch", "stretch_sway", "grad_centr", "reverse", "clip")
    l.filters, l.groups = read_filters(section, setup)
    l.window, l.exact = read_window(section)
    shape = l.window.size, l.window.size + l.window.extra_width, setup.input.c // l.groups, l.filters
    normalize = section.flag("batch_normalize")
    if section.word("share_index"):
        share_weights(l, setup, shape, normalize, "a convolution of this size, channels, filters and batch norm")
    else:
        l.biases = add_param(l, setup, (l.filters,), 0, biases=True)
        if normalize:
            add_batchnorm(l, setup, l.filters)
        add_weights(l, setup, shape, section.flag("flipped"))
    make_bias_activation(l, setup, l.filters, section.choice("activation", "logistic", ACTIVATIONS))


def make_convolutional_layer(section: Section, setup: Setup) -> ConvolutionalLayer:
    section.refuse("xnor", "binary", "antialiasing")  # for a [convolutional], `variant` has chosen another type
    l = ConvolutionalLayer(CONVOLUTIONAL, section, setup)
    read_convolution(l, section, setup)
    resize_convolutional_layer(l, setup)
    return l


def resize_convolutional_layer(l: ConvolutionalLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    win = l.window
    if c != l.weights.shape[2] * l.groups:
        raise ShapeError(f"has weights for {l.weights.shape[2] * l.groups} channels, not {c}")
    slack_y, slack_x = window_slack(win, l.exact)
    height = (h + slack_y) // win.stride_y + 1
    width = (w + slack_x) // win.stride_x + 1
    resize_output(l, setup, Shape(n, height, width, l.filters))
    resize_bias_activation(l, setup)
    l.conv = Conv(setup.input, l.out_shape, win, l.groups)
    l.multiplies = l.weights.size * l.out_shape.h * l.out_shape.w


def forward_convolutional_layer(l: ConvolutionalLayer, s: State[A]) -> None:
    x = pre_activation(l, s)
    s.dev.convolve(s.input, s.dev.pick(l.weights, l.weights_gpu), x, l.conv)
    forward_bias_activation(l, s, x)


def backward_convolutional_layer(l: ConvolutionalLayer, s: State[A]) -> None:
    delta = backward_bias_activation(l, s, pre_activation(l, s))
    if l.learns:
        s.dev.convolve_updates(s.input, delta, s.dev.pick(l.weight_updates, l.weight_updates_gpu), l.conv)
    if s.delta:
        s.dev.convolve_backward(delta, s.dev.pick(l.weights, l.weights_gpu), s.delta.array, l.conv, s.delta.add)


CONVOLUTIONAL: LayerType[ConvolutionalLayer] = LayerType(
    ("convolutional", "conv"),
    make_convolutional_layer, resize_convolutional_layer, forward_convolutional_layer, backward_convolutional_layer,
)  # fmt: skip
