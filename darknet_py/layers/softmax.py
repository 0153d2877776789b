"""[softmax]: probabilities, and in training the cross-entropy.

As in Darknet, the delta truth - p goes straight to the input, which is that loss's exact gradient at temperature 1.
"""

import numpy as np

from darknet_py.arrays import A, Gpu, Host
from darknet_py.cfg import Section
from darknet_py.device import Loss
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State
from darknet_py.layers.cost import CostLayer, backward_cost_layer, flatten, measure_loss, resize_cost_layer
from darknet_py.tree import Tree, read_tree


class SoftmaxLayer(CostLayer):
    groups: int
    temperature: float
    tree: Tree | None
    starts: Host  # of each group in a row, and the end of the last
    starts_gpu: "Gpu | None"


def make_softmax_layer(section: Section, setup: Setup) -> SoftmaxLayer:
    section.refuse("spatial")
    l = SoftmaxLayer(SOFTMAX, section, setup)
    l.groups, l.temperature = section.integer("groups", 1, minimum=1), section.number("temperature", 1, minimum=1e-6)
    l.loss = None if section.flag("noloss") else Loss.CROSS_ENTROPY
    l.tree = read_tree(section)
    resize_softmax_layer(l, setup)
    return l


def resize_softmax_layer(l: SoftmaxLayer, setup: Setup) -> None:
    resize_cost_layer(l, setup)
    size = l.out_shape.c
    if l.tree and size != len(l.tree.parents):
        raise ShapeError(f"has {size} inputs, but its tree has {len(l.tree.parents)} classes")
    if size % l.groups:
        raise ShapeError(f"cannot cut {size} inputs into {l.groups} equal groups")
    starts = l.tree.starts if l.tree else np.arange(0, size + 1, size // l.groups)
    l.starts, l.starts_gpu = setup.dev.constant(starts.astype(np.int32))


def forward_softmax_layer(l: SoftmaxLayer, s: State[A]) -> None:
    output, starts = flatten(l, s), s.dev.pick(l.starts, l.starts_gpu)
    s.dev.softmax(output, starts, l.out_shape.n, l.out_shape.c, len(l.starts) - 1, l.temperature)
    measure_loss(l, s, output)


SOFTMAX: LayerType[SoftmaxLayer] = LayerType(
    ("softmax", "soft"), make_softmax_layer, resize_softmax_layer, forward_softmax_layer, backward_cost_layer
)
