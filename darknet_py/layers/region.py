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
    return RegionLoss(
        coord_scale=section.number("coord_scale", 1, 0),
        object_scale=section.number("object_scale", 1, 0),
        noobject_scale=section.number("noobject_scale", 1, 0),
        class_scale=section.number("class_scale", 1, 0),
        thresh=section.number("thresh", 0.5),
        rescore=section.flag("rescore"),
        bias_match=section.flag("bias_match"),
        sqrt=section.flag("sqrt"),
        focal_loss=section.name == "region" and section.flag("focal_loss") and not section.raw("tree"),  # as in Darknet
    )


def make_region_layer(section: Section, setup: Setup) -> RegionLayer:
    section.refuse("background", "log", "sqrt")
    l = RegionLayer(REGION, section, setup)
    tree = read_tree(section)
    read_head(l, section, setup, 20)
    read_anchors(l, section, [])
    if tree and len(tree.parents) != l.classes:
        raise section.error("classes", f"disagrees with the {len(tree.parents)} classes of the tree")
    l.tree = tree or Tree(np.full(l.classes, -1), np.array([0, l.classes]))  # without one, every class is a root
    l.hier_thresh = 0.5 if tree else None
    l.softmax = section.flag("softmax") or bool(tree)
    l.loss = read_region_loss(section)
    l.decode = decode_region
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
    output = sigmoid(l, s)
    g = l.grid
    copy_entries(l, s, s.input, 2, 2)  # w and h
    if l.softmax:
        refuse_own_loss(l, s)
        copy_entries(l, s, s.input, 5, l.classes)
        starts = s.dev.pick(l.starts, l.starts_gpu)
        s.dev.softmax(output, starts, l.out_shape.pixels * g.anchors, g.entries, len(l.starts) - 1, 1.0)
    grid = loss_grid(l, s)
    if grid:
        anchors = s.dev.pick(*l.anchors_on_device)
        table = s.dev.pick(*l.families)
        delta = s.dev.pick(l.delta, l.delta_gpu)
        cost = s.dev.pick(l.cost, l.cost_gpu)
        s.dev.region_loss(output, s.context.boxes, anchors, table, s.context.seen, delta, cost, grid, l.loss)


def decode_region(l: RegionLayer, output: Host, thresh: float) -> tuple[Host, Host]:
    boxes, entries = decode_grid(l, output, thresh)
    scores = entries[:, 5:]
    if l.hier_thresh is not None:  # children come after their parents, so the last likely class is the most specific
        likely = path_products(l.tree, scores) > l.hier_thresh
        numbers = np.arange(l.classes)
        last_likely = np.where(likely, numbers, -1).max(1, keepdims=True)
        scores = numbers == last_likely
    return boxes, entries[:, 4:5] * scores


REGION: LayerType[RegionLayer] = LayerType(
    ("region",), make_region_layer, resize_region_layer, forward_region_layer, backward_head_layer
)
