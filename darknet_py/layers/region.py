"""[region]: the head of YOLOv2. Anchors are in cells of the grid."""

import numpy as np

from darknet_py.arrays import A, Host
from darknet_py.boxes import RegionLoss
from darknet_py.cfg import Section
from darknet_py.device.tensor import Pair, Tensor
from darknet_py.layer import LayerType, Setup, State
from darknet_py.layers.head import (
    HeadLayer,
    backward_head_layer,
    copy_entries,
    decode_grid,
    loss_grid,
    read_anchors,
    read_head,
    refuse_own_loss,
    resize_head,
    set_slopes,
    sigmoid,
    start_quietly,
)
from darknet_py.layers.tree import Tree, families, path_products, read_tree


class RegionLayer(HeadLayer):
    softmax: bool
    tree: Tree
    hier_thresh: float | None  # with a hierarchy, a box gets the most specific class that is this likely
    loss: RegionLoss
    families: Pair  # see tree.families
    starts: Tensor  # of each softmax in a prediction, and the end of the last
    starts_gpu: Tensor | None


def read_region_loss(section: Section) -> RegionLoss:
    coord, obj, noobj, classes = (
        section.number(f"{key}_scale", 1, 0) for key in ("coord", "object", "noobject", "class")
    )
    rescore, bias_match, sqrt = map(section.flag, ("rescore", "bias_match", "sqrt"))
    focal_loss = section.name == "region" and section.flag("focal_loss") and not section.raw("tree")  # as in Darknet
    thresh = section.number("thresh", 0.5)
    return RegionLoss(coord, obj, noobj, classes, thresh, rescore, bias_match, sqrt, focal_loss)


def make_region_layer(section: Section, setup: Setup) -> RegionLayer:
    section.refuse("background", "log", "sqrt")
    l, tree = RegionLayer(REGION, section, setup), read_tree(section)
    read_head(l, section, setup, 20)
    read_anchors(l, section, [])
    if tree and len(tree.parents) != l.classes:
        raise section.error("classes", f"disagrees with the {len(tree.parents)} classes of the tree")
    l.tree, l.hier_thresh = tree or Tree(np.full(l.classes, -1), np.array([0, l.classes])), 0.5 if tree else None
    l.softmax, l.loss, l.decode = section.flag("softmax") or bool(tree), read_region_loss(section), decode_region
    l.starts, l.starts_gpu = setup.dev.constant(5 + l.tree.starts.astype(np.int32))
    l.families = setup.dev.constant(families(l.tree))
    resize_region_layer(l, setup)
    start_quietly(l, setup)
    return l


def resize_region_layer(l: RegionLayer, setup: Setup) -> None:
    resize_head(l, setup, 4, (setup.input.w, setup.input.h))
    is_logistic = np.ones(l.grid.entries, bool)
    is_logistic[2:4] = False  # w and h
    set_slopes(l, setup, is_logistic, np.ones(l.grid.entries))


def forward_region_layer(l: RegionLayer, s: State[A]) -> None:
    output, g = sigmoid(l, s), l.grid
    copy_entries(l, s, s.input, 2, 2)
    if l.softmax:
        refuse_own_loss(l, s)
        copy_entries(l, s, s.input, 5, l.classes)
        starts = s.dev.pick(l.starts, l.starts_gpu)
        s.dev.softmax(output, starts, l.out_shape.pixels * g.anchors, g.entries, len(l.starts) - 1, 1.0)
    grid = loss_grid(l, s)
    if grid:
        anchors, table = s.dev.pick(*l.anchors_on_device), s.dev.pick(*l.families)
        delta, cost = s.dev.pick(l.delta, l.delta_gpu), s.dev.pick(l.cost, l.cost_gpu)
        s.dev.region_loss(output, s.context.boxes, anchors, table, s.context.seen, delta, cost, grid, l.loss)


def decode_region(l: RegionLayer, output: Host, thresh: float) -> tuple[Host, Host]:
    boxes, entries = decode_grid(l, output, thresh)
    scores = entries[:, 5:]
    if l.hier_thresh is not None:  # children come after their parents, so the last likely class is the most specific
        likely = (path_products(l.tree, scores) > l.hier_thresh) * np.arange(1, l.classes + 1)
        scores = (likely > 0) & (likely == likely.max(1, keepdims=True))
    return boxes, entries[:, 4:5] * scores


REGION: LayerType[RegionLayer] = LayerType(
    ("region",), make_region_layer, resize_region_layer, forward_region_layer, backward_head_layer
)
