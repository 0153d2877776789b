"""`antialiasing=1` on a convolution or a maxpool: the layer runs at stride 1, and a fixed 3x3 blur of each channel then
takes the stride. With `antialiasing=2` the blur is a 2x2 mean."""

import copy

import numpy as np

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Conv, Window
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, LayerType, Setup, State, resize_output
from darknet_py.layers.convolutional import CONVOLUTIONAL, read_strides
from darknet_py.layers.maxpool import MAXPOOL, read_pool_size
from darknet_py.layers.xnor import BINARY, is_binary

TAPS = {1: (0.25, 0.5, 0.25), 2: (0.5, 0.5)}  # along each axis


class AntialiasedLayer(Layer):
    inner: Layer  # the layer at stride 1. Its params are this one's
    window: Window  # of the blur
    conv: Conv
    blur: Pair  # [height][width][1][channels]


def _at_stride_one(section: Section) -> Section:
    changes = {"stride": 1, "stride_x": 1, "stride_y": 1, "antialiasing": 0}
    if section.name in MAXPOOL.names:
        changes["size"] = read_pool_size(section)
    return section.changed(section.name, **changes)


def make_antialiased_layer(section: Section, setup: Setup) -> AntialiasedLayer:
    l = AntialiasedLayer(ANTIALIASED, section, setup)
    if section.name in MAXPOOL.names:
        l.inner = MAXPOOL.make(_at_stride_one(section), setup)
    else:
        l.inner = (BINARY if is_binary(section) else CONVOLUTIONAL).make(_at_stride_one(section), setup)
    l.params = l.inner.params
    l.named = l.inner.named
    l.learns = l.inner.learns
    taps = np.array(TAPS[section.integer("antialiasing", 1, 1, 2)], np.float32)
    l.window = Window(len(taps), *read_strides(section), (len(taps) - 1) // 2)
    blur = np.outer(taps, taps)[:, :, None, None]
    l.blur = setup.dev.constant(np.broadcast_to(blur, (len(taps), len(taps), 1, l.inner.out_shape.c)))
    resize_antialiased_layer(l, setup)
    return l


def resize_antialiased_layer(l: AntialiasedLayer, setup: Setup) -> None:
    l.inner = copy.copy(l.inner)  # a size is tried out on a shallow copy of `l`, which must leave the original alone
    l.inner.type.resize(l.inner, setup)
    n, h, w, c = l.inner.out_shape
    slack = 2 * l.window.pad - l.window.size
    resize_output(l, setup, Shape(n, (h + slack) // l.window.stride_y + 1, (w + slack) // l.window.stride_x + 1, c))
    l.conv = Conv(l.inner.out_shape, l.out_shape, l.window, c)
    l.multiplies = l.inner.multiplies + l.window.size**2 * l.out_shape.flat.c


def forward_antialiased_layer(l: AntialiasedLayer, s: State[A]) -> None:
    l.inner.type.forward(l.inner, s)
    sharp = s.dev.pick(l.inner.output, l.inner.output_gpu)
    s.dev.convolve(sharp, s.dev.pick(*l.blur), s.dev.pick(l.output, l.output_gpu), l.conv)


def backward_antialiased_layer(l: AntialiasedLayer, s: State[A]) -> None:
    inner_delta = s.dev.pick(l.inner.delta, l.inner.delta_gpu)
    s.dev.convolve_backward(s.dev.pick(l.delta, l.delta_gpu), s.dev.pick(*l.blur), inner_delta, l.conv, False)
    l.inner.type.backward(l.inner, s)


ANTIALIASED: LayerType[AntialiasedLayer] = LayerType(
    ("antialiased",),
    make_antialiased_layer, resize_antialiased_layer, forward_antialiased_layer, backward_antialiased_layer,
)  # fmt: skip
