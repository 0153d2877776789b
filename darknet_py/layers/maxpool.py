"""[maxpool]: keep the largest value of every window, channel by channel."""

import numpy as np

from darknet_py.arrays import A, Shape, ceil_div
from darknet_py.cfg import Section
from darknet_py.device import Window
from darknet_py.device.tensor import Tensor
from darknet_py.layer import Layer, LayerType, Setup, State, pass_buffer, resize_output
from darknet_py.layers.convolutional import MAX_WINDOW, read_strides


class PoolLayer(Layer):
    window: Window
    padding: int  # both edges together; an odd cell goes to the bottom and right
    ceil: bool  # a last window may hang over the edge, as in Caffe


class MaxpoolLayer(PoolLayer):
    indexes: Tensor  # which cell of its window each output came from
    indexes_gpu: Tensor | None


def read_pool_size(section: Section) -> int:
    return section.integer("size", section.integer("stride", 1, 1, MAX_WINDOW), 1, MAX_WINDOW)


def read_pool(l: PoolLayer, section: Section) -> None:
    section.refuse("maxpool_depth", "antialiasing", "maxpool_zero_nonmax")
    size = read_pool_size(section)
    l.padding = section.integer("padding", size - 1, 0, 2 * (size - 1))  # more would leave a window empty
    l.window = Window(size, *read_strides(section), l.padding // 2)
    l.ceil = section.flag("ceil")


def resize_pool(l: PoolLayer, setup: Setup) -> None:
    def count(extent: int, stride: int) -> int:
        room = extent + l.padding - l.window.size
        steps = ceil_div(room, stride) if l.ceil else room // stride
        return 1 + min(steps, (extent + l.window.pad - 1) // stride)  # each window starts inside the image

    n, h, w, c = setup.input
    resize_output(l, setup, Shape(n, count(h, l.window.stride_y), count(w, l.window.stride_x), c))


def make_maxpool_layer(section: Section, setup: Setup) -> MaxpoolLayer:
    l = MaxpoolLayer(MAXPOOL, section, setup)
    read_pool(l, section)
    resize_maxpool_layer(l, setup)
    return l


def resize_maxpool_layer(l: MaxpoolLayer, setup: Setup) -> None:
    resize_pool(l, setup)
    l.indexes, l.indexes_gpu = pass_buffer(setup, l.out_shape, used=setup.train, dtype=np.int32)


def forward_maxpool_layer(l: MaxpoolLayer, s: State[A]) -> None:
    indexes = s.dev.pick(l.indexes, l.indexes_gpu) if s.train else None
    s.dev.maxpool(s.input, s.dev.pick(l.output, l.output_gpu), indexes, l.in_shape, l.out_shape, l.window)


def backward_maxpool_layer(l: MaxpoolLayer, s: State[A]) -> None:
    """Each output's delta goes to the input cell that won its window."""
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        indexes = s.dev.pick(l.indexes, l.indexes_gpu)
        s.dev.maxpool_backward(delta, indexes, s.delta.array, l.in_shape, l.out_shape, l.window, s.delta.add)


MAXPOOL: LayerType[MaxpoolLayer] = LayerType(
    ("maxpool", "max"), make_maxpool_layer, resize_maxpool_layer, forward_maxpool_layer, backward_maxpool_layer
)
