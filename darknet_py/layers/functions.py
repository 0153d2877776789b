"""The kinds of [activation] that have numbers of their own: Caffe's formulas, and any slope below zero."""

import numpy as np

from darknet_py.arrays import NOTHING, A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Activation, BiasActivation, Formula, Function, View
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, add_param, resize_like_input

FORMULAS = {formula.name.lower(): formula for formula in Formula}


class FunctionLayer(Layer):
    function: Function


def make_function_layer(section: Section, setup: Setup) -> FunctionLayer:
    l = FunctionLayer(FUNCTION, section, setup)
    formula = section.choice("activation", "", FORMULAS)
    l.function = Function(
        formula,
        scale=section.number("scale", 1.0),
        shift=section.number("shift", 0.0),
        power=section.number("power", 1.0),
        factor=section.number("factor", 1.0),
    )
    resize_like_input(l, setup)
    return l


def forward_function_layer(l: FunctionLayer, s: State[A]) -> None:
    s.dev.function(
        s.input, None, s.dev.pick(l.output, l.output_gpu), l.out_shape.size, l.function, slope=False, add=False
    )


def backward_function_layer(l: FunctionLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.function(s.input, delta, s.delta.array, l.out_shape.size, l.function, slope=True, add=s.delta.add)


class PreluLayer(Layer):
    slope: float  # of every channel, unless they are learnt
    slopes: Pair  # one for each channel
    zeros: Pair
    minus_ones: Pair
    below: Pair  # scratch: how far the input is below zero
    sums: Pair  # from activate_backward


def make_prelu_layer(section: Section, setup: Setup) -> PreluLayer:
    l = PreluLayer(PRELU, section, setup)
    l.slope = section.number("slope", 0.25)
    if section.choice("activation", "leaky", {"leaky": False, "prelu": True}):
        add_param(l, setup, (1 if section.flag("shared") else setup.input.c,), l.slope)
    resize_prelu_layer(l, setup)
    return l


def resize_prelu_layer(l: PreluLayer, setup: Setup) -> None:
    c = setup.input.c
    if l.params and l.params[0].values.size not in (1, c):
        raise ShapeError(f"has weights for {l.params[0].values.size} channels, not {c}")
    resize_like_input(l, setup)
    l.slopes = setup.dev.constant(np.broadcast_to(np.float32(l.slope), c))
    l.zeros = setup.dev.mirror((c,))
    l.minus_ones = setup.dev.constant(np.broadcast_to(np.float32(-1), c))
    l.below = setup.dev.mirror(setup.input if l.learns else NOTHING)
    l.sums = setup.dev.mirror((2, c))


def forward_prelu_layer(l: PreluLayer, s: State[A]) -> None:
    slopes = s.dev.pick(*l.slopes)
    if l.params:
        (p,) = l.params
        each = View(pixel=1 if p.values.size > 1 else 0)  # a shared slope is repeated for each channel
        s.dev.copy(s.dev.pick(p.values, p.values_gpu), slopes, each, View(pixel=1), Shape(1, 1, l.out_shape.c, 1))
    s.dev.prelu(s.input, slopes, s.input, s.dev.pick(l.output, l.output_gpu), l.out_shape, add=False)


def backward_prelu_layer(l: PreluLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    delta = s.dev.pick(l.delta, l.delta_gpu)
    if s.delta:
        dev.prelu(s.input, dev.pick(*l.slopes), delta, s.delta.array, shape, s.delta.add)
    if l.learns:  # a slope's delta is the sum of delta * min(x, 0)
        (p,) = l.params
        zeros = dev.pick(*l.zeros)
        below = dev.pick(*l.below)
        sums = dev.pick(*l.sums)
        dev.activate(s.input, BiasActivation(zeros, dev.pick(*l.minus_ones), zeros, Activation.RELU), below, shape)
        c = p.values.size
        identity = BiasActivation(zeros, zeros, zeros, Activation.LINEAR)
        dev.activate_backward(below, identity, delta, sums, Shape(1, 1, shape.size // c, c))
        updates = dev.pick(p.updates, p.updates_gpu)
        dev.copy(sums, updates, View(start=c), View(), Shape(1, 1, 1, c), scale=-1.0, keep=1.0)


FUNCTION: LayerType[FunctionLayer] = LayerType(
    ("activation",), make_function_layer, resize_like_input, forward_function_layer, backward_function_layer
)
PRELU: LayerType[PreluLayer] = LayerType(
    ("activation",), make_prelu_layer, resize_prelu_layer, forward_prelu_layer, backward_prelu_layer
)
