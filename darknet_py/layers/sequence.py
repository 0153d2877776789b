"""[rows] makes a sequence of each image, and [timepool] one row of each sequence. Darknet has neither."""

import numpy as np

from darknet_py.arrays import A, Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import View
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, pass_buffer, resize_output


def make_rows_layer(section: Section, setup: Setup) -> Layer:
    l = Layer(ROWS, section, setup)
    resize_rows_layer(l, setup)
    return l


def resize_rows_layer(l: Layer, setup: Setup) -> None:
    n, h, w, c = setup.input
    if setup.net_steps > 1 or setup.steps(l.sources[0]) > 1:
        raise ShapeError("needs images, and its input is a sequence already")
    resize_output(l, setup, Shape(h * n, 1, 1, w * c))
    l.steps = h


def _rows(l: Layer) -> tuple[View, View, Shape]:
    """A row of pixels lies at [image][row] in the input, and at [row][image] in the output. Both, and the block."""
    n = l.in_shape.n
    h = l.in_shape.h
    size = l.out_shape.c
    return View(0, h * size, size), View(0, size, n * size), Shape(n, h, 1, size)


def forward_rows_layer(l: Layer, s: State[A]) -> None:
    s.dev.copy(s.input, s.dev.pick(l.output, l.output_gpu), *_rows(l))


def backward_rows_layer(l: Layer, s: State[A]) -> None:
    if s.delta:
        images, steps, block = _rows(l)
        s.dev.copy(s.dev.pick(l.delta, l.delta_gpu), s.delta.array, steps, images, block, keep=s.delta.add)


class TimepoolLayer(Layer):
    last: bool  # the last step, instead of the mean of all
    shares: Pair  # [step][sequence]: each step's weight in the result, times the number of steps, for avgpool
    padded_shares: Pair  # the same for a pass whose sequences have different lengths
    terms: Pair  # scratch


def make_timepool_layer(section: Section, setup: Setup) -> TimepoolLayer:
    l = TimepoolLayer(TIMEPOOL, section, setup)
    l.last = section.choice("type", "mean", {"mean": False, "last": True})
    resize_timepool_layer(l, setup)
    return l


def _shares(l: TimepoolLayer, steps: int, lengths: Host) -> Host:
    step = np.arange(steps)[:, None]
    shares = step == lengths - 1 if l.last else (step < lengths) / lengths
    return np.asarray(steps * shares, np.float32)


def resize_timepool_layer(l: TimepoolLayer, setup: Setup) -> None:
    steps = setup.steps(l.sources[0])
    resize_output(l, setup, setup.input._replace(n=setup.input.n // steps))
    l.steps = 1
    l.shares = setup.dev.constant(_shares(l, steps, np.full(l.out_shape.n, steps)))
    l.padded_shares = setup.dev.mirror((steps, l.out_shape.n))
    l.terms = pass_buffer(setup, setup.input)


def _pick_shares(l: TimepoolLayer, s: State[A]) -> A:
    return s.dev.pick(*(l.shares if s.context.lengths is None else l.padded_shares))


def forward_timepool_layer(l: TimepoolLayer, s: State[A]) -> None:
    steps = len(l.shares[0])
    terms = s.dev.pick(*l.terms)
    if s.context.lengths is not None:
        l.padded_shares[0][...] = _shares(l, steps, s.context.lengths)
    s.dev.multiply(s.input, _pick_shares(l, s), terms, l.in_shape, View(image=1), spread=True, add=False)
    s.dev.avgpool(terms, s.dev.pick(l.output, l.output_gpu), Shape(1, 1, steps, l.out_shape.size))


def backward_timepool_layer(l: TimepoolLayer, s: State[A]) -> None:
    if s.delta:
        steps = len(l.shares[0])
        size = l.out_shape.size
        delta = s.dev.pick(l.delta, l.delta_gpu)
        terms = s.dev.pick(*l.terms)
        s.dev.copy(delta, terms, View(), View(image=size), Shape(steps, 1, 1, size), 1 / steps)
        s.dev.multiply(
            terms, _pick_shares(l, s), s.delta.array, l.in_shape, View(image=1), spread=True, add=s.delta.add
        )


ROWS: LayerType[Layer] = LayerType(
    ("rows",), make_rows_layer, resize_rows_layer, forward_rows_layer, backward_rows_layer
)
TIMEPOOL: LayerType[TimepoolLayer] = LayerType(
    ("timepool",), make_timepool_layer, resize_timepool_layer, forward_timepool_layer, backward_timepool_layer
)
