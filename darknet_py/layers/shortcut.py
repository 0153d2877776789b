"""[shortcut]: add earlier layers to the previous one, then activate."""

from typing import NamedTuple

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import RAMPS, View, view
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, clear_rest, earlier_layers, resize_output
from darknet_py.layers.bias_activation import (
    ACTIVATIONS,
    BiasActivationLayer,
    backward_bias_activation,
    forward_bias_activation,
    make_bias_activation,
    pre_activation,
    resize_bias_activation,
)
from darknet_py.layers.shortcut_weights import Weighting, backward_weighting, make_weighting, weigh


class Term(NamedTuple):
    """How one input lands on the output."""

    shape: Shape
    block: Shape
    source: View
    target: View
    scale: float


class ShortcutLayer(BiasActivationLayer):
    strides: list[tuple[int, int, bool]]  # of each input: its stride, the output's, and whether they are the same size
    terms: list[Term]
    weighting: Weighting | None


def _strides(shape: Shape, out: Shape) -> tuple[int, int, bool]:
    return max(1, shape.w // out.w), max(1, out.w // shape.w), shape[:3] == out[:3]


def make_shortcut_layer(section: Section, setup: Setup) -> ShortcutLayer:
    l = ShortcutLayer(SHORTCUT, section, setup)
    l.sources += earlier_layers(section, "from", setup)
    l.strides = [_strides(setup.shape(source), setup.input) for source in l.sources]
    l.weighting = make_weighting(l, setup)
    l.activation = section.choice("activation", "linear", ACTIVATIONS)
    resize_shortcut_layer(l, setup)
    return l


def resize_shortcut_layer(l: ShortcutLayer, setup: Setup) -> None:
    """The strides stay as the cfg's own size made them: others would pair up the wrong pixels."""
    out, alpha, beta = setup.input, l.section.number("alpha", 1), l.section.number("beta", 1)
    resize_output(l, setup, out)
    make_bias_activation(l, setup, out.c, l.activation)
    resize_bias_activation(l, setup)
    l.terms = []
    for source, (skip, spread, same) in zip(l.sources, l.strides, strict=True):
        shape = setup.shape(source)
        block = Shape(*map(min, shape, out))
        for theirs, ours, count in zip(shape[1:3], out[1:3], block[1:3], strict=True):
            inside = (count - 1) * skip < theirs and (count - 1) * spread < ours
            if (
                not inside
                or theirs > 2 * count * skip - 1
                or ours > 2 * count * spread - 1
                or (same and theirs != ours)
            ):
                raise ShapeError(f"cannot add {shape} from layer {source} to {out}")
        l.terms.append(Term(shape, block, view(shape, 0, skip), view(out, 0, spread), beta if l.terms else alpha))
    if l.weighting:
        l.weighting = l.weighting.resized(setup)


def _is_residual(l: ShortcutLayer) -> bool:
    """The common case, which one kernel does: the plain sum of two inputs of one shape, and a ramp."""
    plain = all(term.shape == l.out_shape and term.scale == 1 for term in l.terms)
    return plain and len(l.terms) == 2 and not l.weighting and l.activation in RAMPS


def forward_shortcut_layer(l: ShortcutLayer, s: State[A]) -> None:
    if _is_residual(l):
        s.dev.add(s.inputs[0], s.inputs[1], s.dev.pick(l.output, l.output_gpu), l.out_shape.size, l.activation)
        return
    total = pre_activation(l, s)
    for i, (x, (_, block, source, target, scale)) in enumerate(zip(s.inputs, l.terms, strict=True)):
        if l.weighting:
            x, source = weigh(l.weighting, s.dev, i, x, source, block), view(block)
        s.dev.copy(x, total, source, target, block, scale, keep=i > 0)
    forward_bias_activation(l, s, total)


def backward_shortcut_layer(l: ShortcutLayer, s: State[A]) -> None:
    total = backward_bias_activation(l, s, pre_activation(l, s))
    for i, (delta, (shape, block, source, target, scale)) in enumerate(zip(s.deltas, l.terms, strict=True)):
        if delta:
            x, at = (
                (weigh(l.weighting, s.dev, i, total, target, block), view(block)) if l.weighting else (total, target)
            )
            s.dev.copy(x, delta.array, at, source, block, scale, clear_rest(s.dev, delta, shape, block))
    if l.weighting and l.learns:
        backward_weighting(l.weighting, s, total, [term[1:] for term in l.terms])


SHORTCUT: LayerType[ShortcutLayer] = LayerType(
    ("shortcut",), make_shortcut_layer, resize_shortcut_layer, forward_shortcut_layer, backward_shortcut_layer
)
