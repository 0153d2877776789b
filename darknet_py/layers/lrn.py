"""[lrn]: divide each value by a power of the energy in nearby channels."""

from typing import Any

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import Lrn
from darknet_py.layer import Layer, LayerType, Setup, State, resize_like_input
from darknet_py.layers.lrn_region import make_caffe_lrn_layer


class LrnLayer(Layer):
    lrn: Lrn


def make_lrn_layer(section: Section, setup: Setup) -> Layer:
    if section.choice("region", "darknet", {"darknet": False, "across": True, "within": True}):
        return make_caffe_lrn_layer(section, setup)
    l = LrnLayer(LRN, section, setup)
    size = section.integer("size", 5, 1, 1 << 16)
    alpha = section.number("alpha", 0.0001, minimum=0)
    l.lrn = Lrn(size, alpha, section.number("beta", 0.75), section.number("kappa", 1, minimum=0))
    resize_like_input(l, setup)
    return l


def forward_lrn_layer(l: LrnLayer, s: State[A]) -> None:
    s.dev.lrn(s.input, s.input, s.dev.pick(l.output, l.output_gpu), l.out_shape, l.lrn, add=False)


def backward_lrn_layer(l: LrnLayer, s: State[A]) -> None:
    """As in Darknet, the divisor counts as a constant."""
    if s.delta:
        s.dev.lrn(s.input, s.dev.pick(l.delta, l.delta_gpu), s.delta.array, l.out_shape, l.lrn, s.delta.add)


LRN: LayerType[Any] = LayerType(
    ("lrn", "normalization"), make_lrn_layer, resize_like_input, forward_lrn_layer, backward_lrn_layer
)
