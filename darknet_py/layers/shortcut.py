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
from darknet_py.layers.shortcut_weights import Weighting, backward_weighting, make_weighting, resized_weighting, weigh


class Term(NamedTuple):
    """How one input lands on the output."""

    shape: Shape
    block: Shape
    source: View
    target: View
    scale: float


class Strides(NamedTuple):
    """How the pixels of one input are paired with those of the output."""

    source: int  # above 1 if the input is the larger
    target: int  # above 1 if the output is
    same_size: bool


class ShortcutLayer(BiasActivationLayer):
    strides: list[Strides]
    terms: list[Term]
    weighting: Weighting | None


def _strides(shape: Shape, out: Shape) -> Strides:
    return Strides(max(1, shape.w // out.w), max(1, out.w // shape.w), shape[:3] == out[:3])


def _sides_pair_up(source: int, target: int, strides: Strides) -> bool:
    """Along one axis: the pairs of pixels must lie inside both sides, and span more than half of each."""
    if strides.same_size:
        return source == target
    pairs = min(source, target)
    source_fits = (pairs - 1) * strides.source < source < 2 * pairs * strides.source
    target_fits = (pairs - 1) * strides.target < target < 2 * pairs * strides.target
    return source_fits and target_fits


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
    out = setup.input
    alpha = l.section.number("alpha", 1)
    beta = l.section.number("beta", 1)
    resize_output(l, setup, out)
    make_bias_activation(l, setup, out.c, l.activation)
    resize_bias_activation(l, setup)
    l.terms = []
    for source, strides in zip(l.sources, l.strides, strict=True):
        shape = setup.shape(source)
        if not (_sides_pair_up(shape.h, out.h, strides) and _sides_pair_up(shape.w, out.w, strides)):
            raise ShapeError(f"cannot add {shape} from layer {source} to {out}")
        block = Shape(*map(min, shape, out))
        scale = beta if l.terms else alpha
        l.terms.append(Term(shape, block, view(shape, step=strides.source), view(out, step=strides.target), scale))
    if l.weighting:
        l.weighting = resized_weighting(l.weighting.kind, l.weighting.weights, setup)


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
            x = weigh(l.weighting, s.dev, i, x, source, block)
            source = view(block)
        s.dev.copy(x, total, source, target, block, scale, keep=i > 0)
    forward_bias_activation(l, s, total)


def backward_shortcut_layer(l: ShortcutLayer, s: State[A]) -> None:
    total = backward_bias_activation(l, s, pre_activation(l, s))
    for i, (delta, (shape, block, source, target, scale)) in enumerate(zip(s.deltas, l.terms, strict=True)):
        if not delta:
            continue
        term_delta = total
        if l.weighting:
            term_delta = weigh(l.weighting, s.dev, i, total, target, block)
            target = view(block)
        keep = clear_rest(s.dev, delta, shape, block)
        s.dev.copy(term_delta, delta.array, target, source, block, scale, keep)
    if l.weighting and l.learns:
        backward_weighting(l.weighting, s, total, [term[1:] for term in l.terms])


SHORTCUT: LayerType[ShortcutLayer] = LayerType(
    ("shortcut",), make_shortcut_layer, resize_shortcut_layer, forward_shortcut_layer, backward_shortcut_layer
)
