"""[one_hot]: an input of one channel of whole numbers becomes `classes` channels, with 1 in the channel of that number.

With a 1x1 convolution after it, it is an embedding.
"""

import numpy as np

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, resize_output
from darknet_py.layers.caffe.common import backward_nothing, one_hot, runs


class OneHotLayer(Layer):
    classes: int
    counting: Pair  # 0, 1, 2... for each class


def make_one_hot_layer(section: Section, setup: Setup) -> OneHotLayer:
    l = OneHotLayer(ONE_HOT, section, setup)
    l.classes = section.integer("classes", 1, 1, 1 << 24)
    resize_one_hot_layer(l, setup)
    return l


def resize_one_hot_layer(l: OneHotLayer, setup: Setup) -> None:
    if setup.input.c != 1:
        raise ShapeError(f"needs an input of one channel, not {setup.input}")
    resize_output(l, setup, setup.input._replace(c=l.classes))
    l.counting = setup.dev.constant(np.arange(l.classes, dtype=np.float32))


def forward_one_hot_layer(l: OneHotLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    one_hot(s.dev, s.input, s.dev.pick(*l.counting), output, runs(l.out_shape.pixels, l.classes))


ONE_HOT: LayerType[OneHotLayer] = LayerType(
    ("one_hot",), make_one_hot_layer, resize_one_hot_layer, forward_one_hot_layer, backward_nothing
)
