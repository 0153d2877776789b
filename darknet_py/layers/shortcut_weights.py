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
    scratch: dict[str, Pair]

    def resized(self, setup: Setup) -> "Weighting":
        table, c = self.weights.values.shape, setup.input.c
        if table[1] not in (1, c):
            raise ShapeError(f"has weights for {table[1]} channels, not {c}")
        shapes = {"shares": table, "share_deltas": table, "zero": (c,), "gain": (c,), "sums": (2, c)}
        shapes |= {"x": setup.input, "delta": setup.input}
        return self._replace(scratch={name: setup.dev.mirror(shape) for name, shape in shapes.items()})


def make_weighting(l: Layer, setup: Setup) -> Weighting | None:
    per_channel = l.section.choice("weights_type", "none", TYPES)
    kind = l.section.choice("weights_normalization", "none", NORMALIZATIONS)
    if per_channel is None:
        return None
    weights = add_param(l, setup, (len(l.sources), setup.input.c if per_channel else 1), 1)
    weights.decays = True
    return Weighting(kind, weights, {})


def weigh(w: Weighting, dev: Device[A], index: int, x: A, source: View, block: Shape) -> A:
    """A block of x times the shares of input `index`, in scratch."""
    shares, zero, gain, y = (dev.pick(*w.scratch[name]) for name in ("shares", "zero", "gain", "x"))
    inputs, width = w.weights.values.shape
    dev.blend(dev.pick(w.weights.values, w.weights.values_gpu), shares, inputs, width, w.kind)
    dev.copy(shares, gain, View(index * width, pixel=int(width > 1)), View(pixel=1), Shape(1, 1, block.c, 1))
    dev.copy(x, y, source, view(block), block)
    dev.activate(y, BiasActivation(zero, gain, zero, Activation.LINEAR), y, block)
    return y


def backward_weighting(w: Weighting, s: State[A], total: A, terms: list[tuple[Shape, View, View, float]]) -> None:
    """A share's delta is the sum of its input times the output's delta, which activate_backward gathers."""
    dev, (inputs, width) = s.dev, w.weights.values.shape
    shares, share_deltas, zero, _, sums, x, delta = (dev.pick(*pair) for pair in w.scratch.values())
    dev.fill(share_deltas, inputs * width, 0.0)
    for i, (block, source, target, scale) in enumerate(terms):
        dev.copy(s.inputs[i], x, source, view(block), block, scale)
        dev.copy(total, delta, target, view(block), block)
        c = min(block.c, width)
        dev.activate_backward(
            x, BiasActivation(zero, zero, zero, Activation.LINEAR), delta, sums, Shape(1, 1, block.size // c, c)
        )
        dev.copy(sums, share_deltas, View(c), View(i * width), Shape(1, 1, 1, c))
    weights, updates = (
        dev.pick(w.weights.values, w.weights.values_gpu),
        dev.pick(w.weights.updates, w.weights.updates_gpu),
    )
    dev.blend_backward(weights, shares, share_deltas, updates, inputs, width, w.kind)
