"""[local]: a convolution with its own weights at every position.

The patches of an image are laid side by side as one row. A 1x1 convolution with a group for each then does the rest.
"""

import copy
from dataclasses import replace

from darknet_py.arrays import NOTHING, A, Gpu, Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, Window
from darknet_py.errors import ShapeError
from darknet_py.layer import Delta, Layer, LayerType, Setup, State, inner_section, resize_output, window_cells
from darknet_py.layers.bias_activation import ACTIVATIONS
from darknet_py.layers.convolutional import CONVOLUTIONAL, MAX_WINDOW, ConvolutionalLayer


class LocalLayer(Layer):
    filters: int
    window: Window
    block: ConvolutionalLayer
    cells: list[tuple[View, View, Shape]]  # in the input, in the patches, the block
    patches: tuple[Host, "Gpu | None"]
    patches_delta: tuple[Host, "Gpu | None"]


def _patches(l: LocalLayer, shape: Shape) -> Shape:
    size, stride, _, pad, *_ = l.window
    h, w = ((side - (1 if pad else size)) // stride + 1 for side in shape[1:3])
    if min(h, w) < 1:
        raise ShapeError(f"has no output left from an input of {shape}")
    return Shape(shape.n, h, w, size * size * shape.c)


def make_local_layer(section: Section, setup: Setup) -> LocalLayer:
    l = LocalLayer(LOCAL, section, setup)
    size, stride = section.integer("size", 1, 1, MAX_WINDOW), section.integer("stride", 1, 1, MAX_WINDOW)
    l.filters, l.window = (
        section.integer("filters", 1, minimum=1),
        Window(size, stride, stride, int(section.flag("pad"))),
    )
    activation, patches = section.choice("activation", "logistic", ACTIVATIONS), _patches(l, setup.input)
    groups = patches.h * patches.w
    inner = inner_section(l, "local", filters=groups * l.filters, groups=groups, activation=activation.name)
    l.block = CONVOLUTIONAL.make(inner, Setup(setup.dev, setup.train, patches.flat, []))
    biases, weights = l.params = l.block.params
    biases.values, biases.order = biases.values.reshape(patches.h, patches.w, l.filters), (2, 0, 1)
    weights.values, l.learns = weights.values.reshape(size, size, setup.input.c, -1), l.block.learns
    l.multiplies = weights.values.size
    resize_local_layer(l, setup)
    return l


def resize_local_layer(l: LocalLayer, setup: Setup) -> None:
    patches, (h, w, _), c = _patches(l, setup.input), l.params[0].values.shape, l.params[1].values.shape[2]
    if (patches.h, patches.w, setup.input.c) != (h, w, c):
        raise ShapeError(f"has weights for {w}x{h} positions and {c} channels, which {setup.input} does not give")
    resize_output(l, setup, patches._replace(c=l.filters))
    l.block = copy.copy(l.block)
    CONVOLUTIONAL.resize(l.block, Setup(setup.dev, setup.train, patches.flat, []))
    l.patches, l.patches_delta = setup.dev.mirror(patches), setup.dev.mirror(patches if setup.train else NOTHING)
    cells = window_cells(l.in_shape, patches, l.window, patches.c)
    l.cells = [(cell, at._replace(start=at.start + i * c), block) for i, cell, at, block in cells]


def _inner_state(l: LocalLayer, s: State[A]) -> State[A]:
    """The block works on the layer's own output and delta."""
    l.block.output, l.block.output_gpu, l.block.delta, l.block.delta_gpu = l.output, l.output_gpu, l.delta, l.delta_gpu
    l.block.prepared = l.prepared
    deltas = [Delta(s.dev.pick(*l.patches_delta), False) if delta else None for delta in s.deltas]
    return replace(s, inputs=[s.dev.pick(*l.patches)], deltas=deltas)


def forward_local_layer(l: LocalLayer, s: State[A]) -> None:
    for cell, patch, block in l.cells:  # the cells outside the image stay zero
        s.dev.copy(s.input, s.dev.pick(*l.patches), cell, patch, block)
    CONVOLUTIONAL.forward(l.block, _inner_state(l, s))


def backward_local_layer(l: LocalLayer, s: State[A]) -> None:
    CONVOLUTIONAL.backward(l.block, _inner_state(l, s))
    if s.delta:
        if not s.delta.add:
            s.dev.fill(s.delta.array, l.in_shape.size, 0.0)
        for cell, patch, block in l.cells:
            s.dev.copy(s.dev.pick(*l.patches_delta), s.delta.array, patch, cell, block, keep=1.0)


LOCAL: LayerType[LocalLayer] = LayerType(
    ("local",), make_local_layer, resize_local_layer, forward_local_layer, backward_local_layer
)
