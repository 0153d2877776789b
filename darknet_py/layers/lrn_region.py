"""[lrn] with a `region`, as in Caffe: x * (kappa + alpha * the mean of x * x nearby) ** -beta, with its true gradient.

The mean is a convolution: a banded 1x1 one across the channels, or a depthwise one within each.
"""

import numpy as np

from darknet_py.arrays import A, Host
from darknet_py.cfg import Section
from darknet_py.device import POINT, Conv, Formula, Function, Window, view
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, pass_buffer, resize_like_input

MAX_SIZE = 255
MAX_CHANNELS = 8192


class RegionLrnLayer(Layer):
    size: int
    within: bool
    function: Function
    conv: Conv
    shares: Pair  # its weights
    squares: Pair  # of the input. The backward pass reuses it as scratch
    means: Pair  # of the nearby squares
    terms: Pair  # scratch for the backward pass


def make_caffe_lrn_layer(section: Section, setup: Setup) -> RegionLrnLayer:
    l = RegionLrnLayer(REGION_LRN, section, setup)
    l.size = section.integer("size", 5, 1, MAX_SIZE)
    l.within = section.word("region").lower() == "within"
    if l.size % 2 == 0:
        raise section.error("size", "must be odd")
    alpha = section.number("alpha", 0.0001, minimum=0)
    kappa = section.number("kappa", 1, minimum=0)
    l.function = Function(Formula.POWER, alpha, kappa, -section.number("beta", 0.75))
    resize_caffe_lrn_layer(l, setup)
    return l


def resize_caffe_lrn_layer(l: RegionLrnLayer, setup: Setup) -> None:
    shape = setup.input
    c = setup.input.c
    if c > MAX_CHANNELS:
        raise ShapeError(f"has {c} channels, and the limit is {MAX_CHANNELS}")
    resize_like_input(l, setup)
    if l.within:
        l.conv = Conv(shape, shape, Window(l.size, 1, 1, l.size // 2), c)
        shares: Host = np.broadcast_to(np.float32(1 / l.size**2), (l.size, l.size, 1, c))
    else:
        l.conv = Conv(shape, shape, POINT, 1)
        band = abs(np.arange(1 - c, c)) <= l.size // 2
        # A [c][c] matrix with the band along its diagonal, as a view that takes no memory.
        shares = np.lib.stride_tricks.sliding_window_view(band.astype(np.float32) / l.size, c)[None, None, ::-1]
    l.shares = setup.dev.constant(shares)
    l.squares = pass_buffer(setup, shape)
    l.means = pass_buffer(setup, shape)
    l.terms = pass_buffer(setup, shape, used=setup.train)


def forward_caffe_lrn_layer(l: RegionLrnLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    squares = s.dev.pick(*l.squares)
    means = s.dev.pick(*l.means)
    dev.multiply(s.input, s.input, squares, shape, view(shape), spread=False, add=False)
    dev.convolve(squares, dev.pick(*l.shares), means, l.conv)
    dev.function(means, s.input, dev.pick(l.output, l.output_gpu), shape.size, l.function, slope=False, add=False)


def backward_caffe_lrn_layer(l: RegionLrnLayer, s: State[A]) -> None:
    """delta * f(mean) + 2 x * the mean nearby of (delta * x * f'(mean)), since being near is mutual."""
    if s.delta:
        dev = s.dev
        shape = l.out_shape
        delta = s.dev.pick(l.delta, l.delta_gpu)
        spare = dev.pick(*l.squares)
        means = dev.pick(*l.means)
        terms = dev.pick(*l.terms)
        dev.function(means, delta, s.delta.array, shape.size, l.function, slope=False, add=s.delta.add)
        dev.multiply(delta, s.input, terms, shape, view(shape), spread=False, add=False)
        dev.function(means, terms, terms, shape.size, l.function._replace(factor=2.0), slope=True, add=False)
        dev.convolve(terms, dev.pick(*l.shares), spare, l.conv)
        dev.multiply(spare, s.input, s.delta.array, shape, view(shape), spread=False, add=True)


REGION_LRN: LayerType[RegionLrnLayer] = LayerType(
    ("lrn",), make_caffe_lrn_layer, resize_caffe_lrn_layer, forward_caffe_lrn_layer, backward_caffe_lrn_layer
)
