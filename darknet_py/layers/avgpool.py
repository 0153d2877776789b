"""[avgpool]: the mean of each channel over the whole image."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.layer import Layer, LayerType, Setup, State, resize_output


def make_avgpool_layer(section: Section, setup: Setup) -> Layer:
    l = Layer(AVGPOOL, section, setup)
    resize_avgpool_layer(l, setup)
    return l


def resize_avgpool_layer(l: Layer, setup: Setup) -> None:
    resize_output(l, setup, Shape(setup.input.n, 1, 1, setup.input.c))


def forward_avgpool_layer(l: Layer, s: State[A]) -> None:
    s.dev.avgpool(s.input, s.dev.pick(l.output, l.output_gpu), l.in_shape)


def backward_avgpool_layer(l: Layer, s: State[A]) -> None:
    if s.delta:
        shape = l.in_shape
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.copy(delta, s.delta.array, View(image=shape.c), view(shape), shape, 1 / (shape.h * shape.w), s.delta.add)


AVGPOOL: LayerType[Layer] = LayerType(
    ("avgpool", "avg"), make_avgpool_layer, resize_avgpool_layer, forward_avgpool_layer, backward_avgpool_layer
)
