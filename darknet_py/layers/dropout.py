"""[dropout]: in training, zero a random share of the values and scale up the rest."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.layer import Layer, LayerType, Setup, State, mix, resize_like_input


class DropoutLayer(Layer):
    varies = True
    probability: float
    seed: int  # of the latest pass's mask


def make_dropout_layer(section: Section, setup: Setup) -> DropoutLayer:
    if setup.train:
        section.refuse("dropblock")
    section.among("dropblock", "dropblock_size_rel", "dropblock_size_abs")
    l = DropoutLayer(DROPOUT, section, setup)
    l.probability = section.number("probability", 0.5, 0, 0.999)
    resize_like_input(l, setup)
    return l


def forward_dropout_layer(l: DropoutLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    if s.train:
        l.seed = int(s.current.rng.integers(2**31))
        s.dev.dropout(s.input, output, l.out_shape.size, l.probability, l.seed, False)
    else:
        mix(s.dev, s.input, output, l.out_shape.size)


def backward_dropout_layer(l: DropoutLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.dropout(delta, s.delta.array, l.out_shape.size, l.probability, l.seed, s.delta.add)


DROPOUT: LayerType[DropoutLayer] = LayerType(
    ("dropout",), make_dropout_layer, resize_like_input, forward_dropout_layer, backward_dropout_layer
)
