"""[local]: a convolution with its own weights at every position.

The patches of an image are laid side by side as one row. A 1x1 convolution with a group for each then does the rest.
"""

import math

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import POINT, Conv, View, Window
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Param, Setup, State, add_param, pass_buffer, resize_output, window_cells
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
    pre_activation,
    resize_bias_activation,
)
from darknet_py.layers.convolutional import MAX_WINDOW


class LocalLayer(BiasActivationLayer):
    per_position = True
    filters: int
    window: Window
    weights: Param  # [height][width][channels][position * filters]
    conv: Conv
    cells: list[tuple[View, View, Shape]]  # for each cell of the window: in the input, in the patches, the block
    patches: Pair  # the cells that lie outside the image stay zero
    patches_delta: Pair


def _patches_shape(l: LocalLayer, shape: Shape) -> Shape:
    win = l.window
    reach = 1 if win.pad else win.size
    h = (shape.h - reach) // win.stride_y + 1
    w = (shape.w - reach) // win.stride_x + 1
    if min(h, w) < 1:
        raise ShapeError(f"has no output left from an input of {shape}")
    return Shape(shape.n, h, w, win.size * win.size * shape.c)


def make_local_layer(section: Section, setup: Setup) -> LocalLayer:
    l = LocalLayer(LOCAL, section, setup)
    size = section.integer("size", 1, 1, MAX_WINDOW)
    stride = section.integer("stride", 1, 1, MAX_WINDOW)
    l.filters = section.integer("filters", 1, minimum=1)
    l.window = Window(size, stride, stride, int(section.flag("pad")))
    patches = _patches_shape(l, setup.input)
    outputs = patches.h * patches.w * l.filters
    l.biases = add_param(l, setup, (patches.h, patches.w, l.filters), 0, biases=True, order=(2, 0, 1))
    shape = size, size, setup.input.c, outputs
    l.weights = add_param(l, setup, shape, math.sqrt(2 / patches.c), weights=True, order=(3, 2, 0, 1))
    l.multiplies = l.weights.values.size
    make_bias_activation(l, setup, outputs, section.choice("activation", "logistic", ACTIVATIONS))
    resize_local_layer(l, setup)
    return l


def resize_local_layer(l: LocalLayer, setup: Setup) -> None:
    patches = _patches_shape(l, setup.input)
    h, w, _ = l.params[0].values.shape
    c = l.weights.values.shape[2]
    if (patches.h, patches.w, setup.input.c) != (h, w, c):
        raise ShapeError(f"has weights for {w}x{h} positions and {c} channels, which {setup.input} does not give")
    resize_output(l, setup, patches._replace(c=l.filters))
    resize_bias_activation(l, setup)
    l.conv = Conv(patches.flat, l.out_shape.flat, POINT, h * w)
    l.patches = setup.dev.mirror(patches)
    l.patches_delta = pass_buffer(setup, patches, used=setup.train)
    cells = window_cells(l.in_shape, patches, l.window, patches.c)
    l.cells = [(cell, at._replace(start=at.start + i * c), block) for i, cell, at, block in cells]


def forward_local_layer(l: LocalLayer, s: State[A]) -> None:
    patches = s.dev.pick(*l.patches)
    x = pre_activation(l, s)
    for cell, patch, block in l.cells:
        s.dev.copy(s.input, patches, cell, patch, block)
    s.dev.convolve(patches, s.dev.pick(l.weights.values, l.weights.values_gpu), x, l.conv)
    forward_bias_activation(l, s, x)


def backward_local_layer(l: LocalLayer, s: State[A]) -> None:
    dev = s.dev
    weights = l.weights
    delta = backward_bias_activation(l, s, pre_activation(l, s))
    if l.learns:
        dev.convolve_updates(dev.pick(*l.patches), delta, dev.pick(weights.updates, weights.updates_gpu), l.conv)
    if s.delta:
        patches_delta = dev.pick(*l.patches_delta)
        dev.convolve_backward(delta, dev.pick(weights.values, weights.values_gpu), patches_delta, l.conv, add=False)
        if not s.delta.add:
            dev.fill(s.delta.array, l.in_shape.size, 0.0)
        for cell, patch, block in l.cells:
            dev.copy(patches_delta, s.delta.array, patch, cell, block, keep=1.0)


LOCAL: LayerType[LocalLayer] = LayerType(
    ("local",), make_local_layer, resize_local_layer, forward_local_layer, backward_local_layer
)
