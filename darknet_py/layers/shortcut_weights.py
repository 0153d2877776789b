"""A shortcut's `weights_type`: each input, or each of its channels, has a share that is learnt."""

from typing import NamedTuple

from darknet_py.arrays import A, Shape
from darknet_py.device import Activation, BiasActivation, Blend, Device, View, view
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, Param, Setup, State, add_param

TYPES = {"none": None, "per_feature": False, "per_layer": False, "per_channel": True}
NORMALIZATIONS = {"none": Blend.NONE, "relu": Blend.RELU, "avg_relu": Blend.RELU, "softmax": Blend.SOFTMAX}


class Weighting(NamedTuple):
    kind: Blend
    weights: Param  # [inputs][1 or channels]
    shares: Pair  # the weights, normalised
    share_deltas: Pair
    # One number for each channel:
    zeros: Pair
    gain: Pair  # the shares of one input
    sums: Pair  # [2][channels], from activate_backward
    # Scratch of the output's size:
    x: Pair
    delta: Pair


def resized_weighting(kind: Blend, weights: Param, setup: Setup) -> Weighting:
    table = weights.values.shape
    c = setup.input.c
    if table[1] not in (1, c):
        raise ShapeError(f"has weights for {table[1]} channels, not {c}")
    mirror = setup.dev.mirror
    return Weighting(
        kind,
        weights,
        shares=mirror(table),
        share_deltas=mirror(table),
        zeros=mirror((c,)),
        gain=mirror((c,)),
        sums=mirror((2, c)),
        x=mirror(setup.input),
        delta=mirror(setup.input),
    )


def make_weighting(l: Layer, setup: Setup) -> Weighting | None:
    per_channel = l.section.choice("weights_type", "none", TYPES)
    kind = l.section.choice("weights_normalization", "none", NORMALIZATIONS)
    if per_channel is None:
        return None
    weights = add_param(l, setup, (len(l.sources), setup.input.c if per_channel else 1), 1)
    weights.decays = True
    return resized_weighting(kind, weights, setup)


def weigh(w: Weighting, dev: Device[A], index: int, x: A, source: View, block: Shape) -> A:
    """A block of x times the shares of input `index`, in scratch."""
    shares = dev.pick(*w.shares)
    zeros = dev.pick(*w.zeros)
    gain = dev.pick(*w.gain)
    y = dev.pick(*w.x)
    inputs, width = w.weights.values.shape
    dev.blend(dev.pick(w.weights.values, w.weights.values_gpu), shares, inputs, width, w.kind)
    row = View(index * width, pixel=1 if width > 1 else 0)  # a single share is repeated for each channel
    dev.copy(shares, gain, row, View(pixel=1), Shape(1, 1, block.c, 1))
    dev.copy(x, y, source, view(block), block)
    dev.activate(y, BiasActivation(zeros, gain, zeros, Activation.LINEAR), y, block)
    return y


def backward_weighting(w: Weighting, s: State[A], total: A, terms: list[tuple[Shape, View, View, float]]) -> None:
    """A share's delta is the sum of its input times the output's delta, `total`, which activate_backward gathers."""
    dev = s.dev
    inputs, width = w.weights.values.shape
    share_deltas = dev.pick(*w.share_deltas)
    zeros = dev.pick(*w.zeros)
    sums = dev.pick(*w.sums)
    x = dev.pick(*w.x)
    delta = dev.pick(*w.delta)
    identity = BiasActivation(zeros, zeros, zeros, Activation.LINEAR)
    dev.fill(share_deltas, inputs * width, 0.0)
    for i, (block, source, target, scale) in enumerate(terms):
        dev.copy(s.inputs[i], x, source, view(block), block, scale)
        dev.copy(total, delta, target, view(block), block)
        c = min(block.c, width)
        dev.activate_backward(x, identity, delta, sums, Shape(1, 1, block.size // c, c))
        dev.copy(sums, share_deltas, View(start=c), View(start=i * width), Shape(1, 1, 1, c))
    weights = dev.pick(w.weights.values, w.weights.values_gpu)
    updates = dev.pick(w.weights.updates, w.weights.updates_gpu)
    dev.blend_backward(weights, dev.pick(*w.shares), share_deltas, updates, inputs, width, w.kind)
