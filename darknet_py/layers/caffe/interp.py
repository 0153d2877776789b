"""[interp]: DeepLab's and PSPNet's bilinear resize, which lines up the corner pixels."""

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.cfg import Section
from darknet_py.layer import LayerType, Setup, earlier_layers, resize_output
from darknet_py.layers.caffe.separable import (
    SeparableLayer,
    backward_separable_layer,
    check_sides,
    forward_separable_layer,
    set_matrices,
)


class InterpLayer(SeparableLayer):
    like: int | None  # the layer whose size it takes
    height: int  # or 0, to follow the input by the factors
    width: int
    zoom: int  # of the distance between the corner pixels
    shrink: int


def make_interp_layer(section: Section, setup: Setup) -> InterpLayer:
    l = InterpLayer(INTERP, section, setup)
    l.like = earlier_layers(section, "like", setup)[0] if section.word("like") else None
    l.height = section.integer("height", 0)
    l.width = section.integer("width", 0)
    l.zoom = section.integer("zoom", 1, minimum=1)
    l.shrink = section.integer("shrink", 1, minimum=1)
    resize_interp_layer(l, setup)
    return l


def _bilinear(old: int, new: int) -> Host:
    """[old][new]: the share of each old pixel in each new one."""
    positions = np.linspace(0, old - 1, new)
    shares: Host = np.maximum(0, 1 - abs(np.arange(old)[:, None] - positions))
    return shares


def resize_interp_layer(l: InterpLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    if l.like is None:
        height = l.height or (h - 1) // l.shrink * l.zoom + 1
        width = l.width or (w - 1) // l.shrink * l.zoom + 1
    else:
        _, height, width, _ = setup.shape(l.like)
    check_sides(h, w, height, width)
    resize_output(l, setup, Shape(n, height, width, c))
    set_matrices(l, setup, _bilinear(h, height), _bilinear(w, width))


INTERP: LayerType[InterpLayer] = LayerType(
    ("interp",), make_interp_layer, resize_interp_layer, forward_separable_layer, backward_separable_layer
)
