"""[dropout] with `dropblock=1`, as AlexeyAB has it: in training, a channel of an image may lose one square of values,
and the rest of the image is scaled up to make good. The squares' size and chance grow over most of the run."""

import numpy as np

from darknet_py.arrays import NOTHING, A, Host
from darknet_py.cfg import Section
from darknet_py.device import view
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, resize_like_input

RAMP = 0.85  # of the run
USUAL_SIDE = 7


class DropblockLayer(Layer):
    probability: float
    side: int  # of a square in pixels, or 0
    relative_side: float  # or else as a share of the image's shorter side
    mask: Pair  # of the latest training pass: 0 in the squares, and each image's scale elsewhere


def make_dropblock_layer(section: Section, setup: Setup) -> DropblockLayer:
    l = DropblockLayer(DROPBLOCK, section, setup)
    l.probability = section.number("probability", 0.2, 0, 0.999)
    l.relative_side = section.number("dropblock_size_rel", 0, 0)
    l.side = section.integer("dropblock_size_abs", 0)
    if not (l.side or l.relative_side):
        l.side = USUAL_SIDE
    l.varies = setup.train
    resize_dropblock_layer(l, setup)
    return l


def resize_dropblock_layer(l: DropblockLayer, setup: Setup) -> None:
    resize_like_input(l, setup)
    l.mask = setup.dev.mirror(l.out_shape if setup.train else NOTHING)


def _image_mask(l: DropblockLayer, strength: float, rng: np.random.Generator) -> Host:
    """[h][w][c]. Every pixel has a small chance to start a square, but a channel gets at most one."""
    _, h, w, c = l.out_shape
    full_side = min(l.side or l.relative_side * min(h, w), h, w)
    side = max(1, int(strength * full_side))
    chance = 1 - (1 - strength * l.probability / side**2) ** (h * w)
    hit = rng.random(c) < chance
    rows = np.arange(h)[:, None, None] - rng.integers(h - side + 1, size=c)  # counted from each square's corner
    columns = np.arange(w)[:, None] - rng.integers(w - side + 1, size=c)
    dropped = (hit & (rows >= 0) & (rows < side)) & ((columns >= 0) & (columns < side))
    kept = h * w * c - int(hit.sum()) * side**2
    return np.where(dropped, np.float32(0), np.float32(h * w * c / max(kept, 1)))


def forward_dropblock_layer(l: DropblockLayer, s: State[A]) -> None:
    shape = l.out_shape
    output = s.dev.pick(l.output, l.output_gpu)
    if not s.train:
        axpby(s.dev, s.input, output, shape.size)
        return
    # An image's mask follows from its place in the whole batch, however subdivisions and ranks share that out.
    seed, first_row = np.asarray(s.context.seed).tolist()
    strength = min(1, s.context.progress / RAMP)
    with l.mask[0].editing() as masks:
        for row, mask in enumerate(masks, first_row):
            mask[...] = _image_mask(l, strength, np.random.default_rng([seed, l.index, row]))
    s.dev.multiply(s.input, s.dev.pick(*l.mask), output, shape, view(shape), False, False)


def backward_dropblock_layer(l: DropblockLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.multiply(delta, s.dev.pick(*l.mask), s.delta.array, l.out_shape, view(l.out_shape), False, s.delta.add)


DROPBLOCK: LayerType[DropblockLayer] = LayerType(
    ("dropblock",), make_dropblock_layer, resize_dropblock_layer, forward_dropblock_layer, backward_dropblock_layer
)
