"""[dropout]: in training, zero a random share of the values and scale up the rest."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, resize_like_input


class DropoutLayer(Layer):
    probability: float


def make_dropout_layer(section: Section, setup: Setup) -> DropoutLayer:
    section.among("dropblock_size_rel", "dropblock_size_abs")  # of no effect without dropblock=1
    l = DropoutLayer(DROPOUT, section, setup)
    l.probability = section.number("probability", 0.5, 0, 0.999)
    resize_like_input(l, setup)
    return l


def _drop(l: DropoutLayer, s: State[A], x: A, y: A, add: bool) -> None:
    salt = l.index * 0x2545F491 % 2**31  # so that layers share no part of a mask
    s.dev.dropout(x, y, s.context.seed, l.out_shape, l.probability, salt, add)


def forward_dropout_layer(l: DropoutLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    if s.train:
        _drop(l, s, s.input, output, add=False)
    else:
        axpby(s.dev, s.input, output, l.out_shape.size)


def backward_dropout_layer(l: DropoutLayer, s: State[A]) -> None:
    if s.delta:
        _drop(l, s, s.dev.pick(l.delta, l.delta_gpu), s.delta.array, s.delta.add)


DROPOUT: LayerType[DropoutLayer] = LayerType(
    ("dropout",), make_dropout_layer, resize_like_input, forward_dropout_layer, backward_dropout_layer
)
