"""[softmax]: probabilities, and in training the cross-entropy.

As in Darknet, the delta truth - p goes straight to the input, which is that loss's exact gradient at temperature 1.
With `jacobian`, the layer has no loss, and passes back the true delta of the layers after it.
"""

import numpy as np

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Loss, View, view
from darknet_py.device.tensor import Pair, Tensor
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, axpby, pass_buffer
from darknet_py.layers.cost import CostLayer, backward_cost_layer, flatten, measure_loss, resize_cost_layer
from darknet_py.layers.tree import Tree, read_tree


class SoftmaxLayer(CostLayer):
    groups: int
    temperature: float
    spatial: bool  # over the channels of each pixel, keeping the shape
    jacobian: bool
    rows: Shape  # one image for each run of values that sums to 1
    scratch: Pair  # of the output's size
    means: Pair  # of output * delta, for each of `rows`
    tree: Tree | None
    starts: Tensor  # of each group in a row, and the end of the last
    starts_gpu: Tensor | None


def make_softmax_layer(section: Section, setup: Setup) -> SoftmaxLayer:
    l = SoftmaxLayer(SOFTMAX, section, setup)
    l.groups = section.integer("groups", 1, minimum=1)
    l.temperature = section.number("temperature", 1, minimum=1e-6)
    l.spatial = section.flag("spatial")
    l.jacobian = section.flag("jacobian")
    l.scale = section.number("scale", 1)
    l.loss = None if section.flag("noloss") or l.jacobian else Loss.CROSS_ENTROPY
    l.tree = read_tree(section)
    if l.tree and l.jacobian:
        raise section.error("jacobian", "cannot be used with a tree")
    resize_softmax_layer(l, setup)
    return l


def resize_softmax_layer(l: SoftmaxLayer, setup: Setup) -> None:
    resize_cost_layer(l, setup, setup.input if l.spatial else None)
    size = l.out_shape.c
    if l.tree and size != len(l.tree.parents):
        raise ShapeError(f"has {size} inputs, but its tree has {len(l.tree.parents)} classes")
    if size % l.groups:
        raise ShapeError(f"cannot cut {size} inputs into {l.groups} equal groups")
    starts = l.tree.starts if l.tree else np.arange(0, size + 1, size // l.groups)
    l.starts, l.starts_gpu = setup.dev.constant(starts.astype(np.int32))
    l.rows = Shape(l.out_shape.pixels * l.groups, 1, size // l.groups, 1)
    l.scratch = pass_buffer(setup, l.out_shape, used=setup.train)
    l.means = pass_buffer(setup, (l.rows.n,), used=setup.train)


def _measures_loss(l: SoftmaxLayer, s: State[A]) -> bool:
    return l.has_loss and s.train and not s.context.own_loss


def forward_softmax_layer(l: SoftmaxLayer, s: State[A]) -> None:
    n, h, w, c = l.out_shape
    output = s.dev.pick(l.output, l.output_gpu)
    if l.spatial:
        axpby(s.dev, s.input, output, l.out_shape.size)
    else:
        flatten(l, s)
    s.dev.softmax(output, s.dev.pick(l.starts, l.starts_gpu), n * h * w, c, len(l.starts) - 1, l.temperature)
    if l.spatial and _measures_loss(l, s):  # the truth, and so the delta, is in Darknet's order
        channels_first = s.dev.pick(*l.scratch)
        s.dev.transpose(output, channels_first, n, h * w, c)
        measure_loss(l, s, channels_first)
    else:
        measure_loss(l, s, output)


def backward_softmax_layer(l: SoftmaxLayer, s: State[A]) -> None:
    dev = s.dev
    shape = l.out_shape
    delta = s.dev.pick(l.delta, l.delta_gpu)
    if s.context.own_loss and l.tree:
        raise l.section.error("tree", "has no gradient but that of its own loss. Use train_batch")
    if l.jacobian or s.context.own_loss:  # y * (delta - sum(y * delta)) / temperature
        output = dev.pick(l.output, l.output_gpu)
        products = dev.pick(*l.scratch)
        means = dev.pick(*l.means)
        dev.multiply(delta, output, products, shape, view(shape), spread=False, add=False)
        dev.avgpool(products, means, l.rows)
        dev.copy(means, delta, View(image=1), view(l.rows), l.rows, -l.rows.w / l.temperature, 1 / l.temperature)
        dev.multiply(delta, output, delta, shape, view(shape), spread=False, add=False)
    if _measures_loss(l, s) or not l.spatial:
        backward_cost_layer(l, s)
    elif s.delta:
        axpby(dev, delta, s.delta.array, shape.size, 1.0 if s.context.own_loss else l.scale, s.delta.add)


SOFTMAX: LayerType[SoftmaxLayer] = LayerType(
    ("softmax", "soft"), make_softmax_layer, resize_softmax_layer, forward_softmax_layer, backward_softmax_layer
)
