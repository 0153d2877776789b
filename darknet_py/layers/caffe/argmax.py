"""[argmax]: the numbers of each pixel's `top_k` largest channels, or with `values` what those hold.

As in Caffe, the last of equal channels comes first, and there is no gradient.
"""

import numpy as np

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function, View, Window
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, pass_buffer, resize_output
from darknet_py.layers.caffe.common import (
    FLOAT_MAX,
    apply,
    backward_nothing,
    one_hot,
    runs,
    spread_runs,
)

MAX_TOP_K = 1000  # each takes a dozen passes over the input
MAX_CHANNELS = 1 << 24  # past which a float cannot hold every index
IS_POSITIVE = Function(Formula.STEP)
COMPLEMENT = Function(Formula.POWER, scale=-1.0, shift=1.0)  # 1 - x


class ArgmaxLayer(Layer):
    top_k: int
    gives_values: bool
    rows: Shape  # the input, as a run of channels for each pixel
    counting: Pair  # 0, 1, 2... for each channel
    rest: Pair  # the input, with the lowest float in place of the channels taken so far
    mask: Pair  # scratch, of the input's size
    largest: Pair  # of each pixel
    winner: Pair  # the number of the channel that holds it


def make_argmax_layer(section: Section, setup: Setup) -> ArgmaxLayer:
    l = ArgmaxLayer(ARGMAX, section, setup)
    l.top_k = section.integer("top_k", 1, 1, MAX_TOP_K)
    l.gives_values = section.flag("values")
    resize_argmax_layer(l, setup)
    return l


def resize_argmax_layer(l: ArgmaxLayer, setup: Setup) -> None:
    shape = setup.input
    if not l.top_k <= shape.c <= MAX_CHANNELS:
        raise ShapeError(f"needs from {l.top_k} to 2^24 channels, not {shape.c}")
    resize_output(l, setup, shape._replace(c=l.top_k))
    l.rows = runs(shape.pixels, shape.c)
    l.counting = setup.dev.constant(np.arange(shape.c, dtype=np.float32))
    l.rest = pass_buffer(setup, shape)
    l.mask = pass_buffer(setup, shape)
    l.largest = pass_buffer(setup, (shape.pixels,))
    l.winner = pass_buffer(setup, (shape.pixels,))


def forward_argmax_layer(l: ArgmaxLayer, s: State[A]) -> None:
    dev, rows = s.dev, l.rows
    counting, rest, mask, largest, index = (dev.pick(*p) for p in (l.counting, l.rest, l.mask, l.largest, l.winner))
    maxima = rows._replace(w=1)
    whole_row = Window(rows.w, 1, 1, 0)
    axpby(dev, s.input, rest, rows.size)
    for k in range(l.top_k):
        if k:  # take the last winner out
            one_hot(dev, index, counting, mask, rows)
            apply(dev, COMPLEMENT, mask, rest, rows.size, times=rest)
            axpby(dev, mask, rest, rows.size, -FLOAT_MAX, 1.0)
        dev.maxpool(rest, largest, None, rows, maxima, whole_row)
        # The index is the largest of the channels' numbers, once those of the smaller values are zeroed.
        spread_runs(dev, largest, mask, rows)
        axpby(dev, rest, mask, rows.size, -1.0, 1.0)
        apply(dev, IS_POSITIVE, mask, mask, rows.size)
        apply(dev, COMPLEMENT, mask, mask, rows.size)
        dev.multiply(mask, counting, mask, rows.flat, View(), False, False)
        dev.maxpool(mask, index, None, rows, maxima, whole_row)
        result = largest if l.gives_values else index
        dev.copy(result, dev.pick(l.output, l.output_gpu), View(image=1), View(k, image=l.top_k), maxima)


ARGMAX: LayerType[ArgmaxLayer] = LayerType(
    ("argmax",), make_argmax_layer, resize_argmax_layer, forward_argmax_layer, backward_nothing
)
