"""[rows] makes a sequence of each image, and [timepool] one row of each sequence. Darknet has neither."""

import numpy as np

from darknet_py.arrays import A, Gpu, Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import View
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, resize_output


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
    n, h, size = l.in_shape.n, l.in_shape.h, l.out_shape.c
    return View(0, h * size, size), View(0, size, n * size), Shape(n, h, 1, size)


def forward_rows_layer(l: Layer, s: State[A]) -> None:
    s.dev.copy(s.input, s.dev.pick(l.output, l.output_gpu), *_rows(l))


def backward_rows_layer(l: Layer, s: State[A]) -> None:
    if s.delta:
        images, steps, block = _rows(l)
        s.dev.copy(s.dev.pick(l.delta, l.delta_gpu), s.delta.array, steps, images, block, keep=s.delta.add)


class TimepoolLayer(Layer):
    varies = True
    last: bool  # the last step, instead of the mean of all
    shares: tuple[Host, "Gpu | None"]  # [step][sequence], times the number of steps
    terms: tuple[Host, "Gpu | None"]  # scratch


def make_timepool_layer(section: Section, setup: Setup) -> TimepoolLayer:
    l = TimepoolLayer(TIMEPOOL, section, setup)
    l.last = section.choice("type", "mean", {"mean": False, "last": True})
    resize_timepool_layer(l, setup)
    return l


def resize_timepool_layer(l: TimepoolLayer, setup: Setup) -> None:
    steps = setup.steps(l.sources[0])
    resize_output(l, setup, setup.input._replace(n=setup.input.n // steps))
    l.steps, l.shares, l.terms = 1, setup.dev.mirror((steps, l.out_shape.n)), setup.dev.mirror(setup.input)


def forward_timepool_layer(l: TimepoolLayer, s: State[A]) -> None:
    steps, terms = len(l.shares[0]), s.dev.pick(*l.terms)
    step, lengths = np.arange(steps)[:, None], steps if s.context.lengths is None else s.context.lengths
    l.shares[0][...] = steps * (step == lengths - 1 if l.last else (step < lengths) / lengths)
    s.dev.push(*l.shares)
    s.dev.multiply(s.input, s.dev.pick(*l.shares), terms, l.in_shape, View(image=1), True, False)
    s.dev.avgpool(terms, s.dev.pick(l.output, l.output_gpu), Shape(1, 1, steps, l.out_shape.size))


def backward_timepool_layer(l: TimepoolLayer, s: State[A]) -> None:
    if s.delta:
        steps, size, terms = len(l.shares[0]), l.out_shape.size, s.dev.pick(*l.terms)
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.copy(delta, terms, View(), View(image=size), Shape(steps, 1, 1, size), 1 / steps)
        s.dev.multiply(terms, s.dev.pick(*l.shares), s.delta.array, l.in_shape, View(image=1), True, s.delta.add)


ROWS: LayerType[Layer] = LayerType(
    ("rows",), make_rows_layer, resize_rows_layer, forward_rows_layer, backward_rows_layer
)
TIMEPOOL: LayerType[TimepoolLayer] = LayerType(
    ("timepool",), make_timepool_layer, resize_timepool_layer, forward_timepool_layer, backward_timepool_layer
)
