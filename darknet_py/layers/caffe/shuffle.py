"""[shuffle]: ShuffleNet's channel shuffle. A pixel's [groups][size] channels become [size][groups]."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, resize_like_input


class ShuffleLayer(Layer):
    groups: int


def make_shuffle_layer(section: Section, setup: Setup) -> ShuffleLayer:
    l = ShuffleLayer(SHUFFLE, section, setup)
    l.groups = section.integer("groups", 1, minimum=1)
    resize_shuffle_layer(l, setup)
    return l


def resize_shuffle_layer(l: ShuffleLayer, setup: Setup) -> None:
    if setup.input.c % l.groups:
        raise ShapeError(f"cannot cut {setup.input.c} channels into {l.groups} groups")
    resize_like_input(l, setup)


def forward_shuffle_layer(l: ShuffleLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    s.dev.transpose(s.input, output, l.out_shape.pixels, l.groups, l.out_shape.c // l.groups)


def backward_shuffle_layer(l: ShuffleLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.transpose(delta, s.delta.array, l.out_shape.pixels, l.out_shape.c // l.groups, l.groups, s.delta.add)


SHUFFLE: LayerType[ShuffleLayer] = LayerType(
    ("shuffle",), make_shuffle_layer, resize_shuffle_layer, forward_shuffle_layer, backward_shuffle_layer
)
