"""[reorg]: YOLOv2's shuffle, which has the shape of space to depth but not its order.

In Darknet's memory order an image is read as [rows][stride][w][stride], and written as [stride][stride][rows][w].
With `extra`, the layer only flattens its input and adds so many zeros. With `shape`, it only reshapes it.
"""

import math

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, resize_output
from darknet_py.layers.upsample import MAX_STRIDE, folded


class ReorgLayer(Layer):
    stride: int
    extra: int
    moves: list[tuple[View, View, Shape]]  # from `before`, to `after`, the block
    before: Pair  # the input and the output, or their deltas, in Darknet's order
    after: Pair


def make_reorg_layer(section: Section, setup: Setup) -> ReorgLayer:
    section.refuse("reverse", "flatten")
    l = ReorgLayer(REORG, section, setup)
    l.stride = section.integer("stride", 1, 1, MAX_STRIDE)
    l.extra = section.integer("extra", 0)
    resize_reorg_layer(l, setup)
    return l


def _reshaped(section: Section, old: Shape) -> Shape:
    """Channels, height and width. A 0 keeps that side, and one -1 takes the rest."""
    sides = section.integers("shape", minimum=-1)
    if len(sides) != 3 or sides.count(-1) > 1:
        raise section.error("shape", "needs channels, height and width, of which only one is -1")
    sides = [side or was for side, was in zip(sides, (old.c, old.h, old.w), strict=True)]
    rest = old.flat.c // math.prod(side for side in sides if side > 0)
    c, h, w = (rest if side < 0 else side for side in sides)
    if c * h * w != old.flat.c:
        raise ShapeError(f"cannot give {old} the shape {section.word('shape')}")
    return Shape(old.n, h, w, c)


def resize_reorg_layer(l: ReorgLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    size = setup.input.flat.c
    stride = l.stride
    if l.extra or l.section.word("shape"):
        resize_output(l, setup, Shape(n, 1, 1, size + l.extra) if l.extra else _reshaped(l.section, setup.input))
        l.moves = [(View(image=size), View(image=size + l.extra), setup.input.flat)]
    elif c % stride**2:
        raise ShapeError(f"needs a multiple of {stride**2} channels, not {c}")
    else:
        resize_output(l, setup, folded(setup.input, stride))
        block = Shape(n, c // stride**2 * h, w, 1)
        l.moves = []
        for i in range(stride**2):
            y, x = divmod(i, stride)
            source = View(y * w * stride + x, image=size, row=w * stride**2, pixel=stride)
            target = View(i * block.flat.c, image=size, row=w, pixel=1)
            l.moves.append((source, target, block))
    l.before = setup.dev.mirror(l.in_shape)
    l.after = setup.dev.mirror(l.out_shape)


def forward_reorg_layer(l: ReorgLayer, s: State[A]) -> None:
    n, h, w, c = l.in_shape
    out = l.out_shape
    before = s.dev.pick(*l.before)
    after = s.dev.pick(*l.after)
    s.dev.transpose(s.input, before, n, h * w, c)
    if l.extra:
        s.dev.fill(after, out.size, 0.0)
    for source, target, block in l.moves:
        s.dev.copy(before, after, source, target, block)
    s.dev.transpose(after, s.dev.pick(l.output, l.output_gpu), n, out.c, out.h * out.w)


def backward_reorg_layer(l: ReorgLayer, s: State[A]) -> None:
    if s.delta:
        n, h, w, c = l.in_shape
        out = l.out_shape
        before = s.dev.pick(*l.before)
        after = s.dev.pick(*l.after)
        s.dev.transpose(s.dev.pick(l.delta, l.delta_gpu), after, n, out.h * out.w, out.c)
        for source, target, block in l.moves:
            s.dev.copy(after, before, target, source, block)
        s.dev.transpose(before, s.delta.array, n, c, h * w, s.delta.add)


REORG: LayerType[ReorgLayer] = LayerType(
    ("reorg",), make_reorg_layer, resize_reorg_layer, forward_reorg_layer, backward_reorg_layer
)
