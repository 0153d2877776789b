"""[detection]: the head of YOLOv1. A row is [cell][class], then [cell][box] confidences, then [cell][box][4]."""

import numpy as np

from darknet_py.arrays import A, Host
from darknet_py.boxes import Grid, RegionLoss
from darknet_py.cfg import Section
from darknet_py.device.tensor import Tensor
from darknet_py.layer import LayerType, Setup, State, resize_output
from darknet_py.layers.cost import flatten, unflatten
from darknet_py.layers.head import HeadLayer, add_loss, check_inputs, loss_grid, read_head, refuse_own_loss
from darknet_py.layers.region import read_region_loss


class DetectionLayer(HeadLayer):
    softmax: bool
    loss: RegionLoss
    starts: Tensor  # of each cell's classes, and the end of the last
    starts_gpu: Tensor | None


def make_detection_layer(section: Section, setup: Setup) -> DetectionLayer:
    section.refuse("forced", "random", "reorg")
    l = DetectionLayer(DETECTION, section, setup)
    read_head(l, section, setup, 1)
    side = section.integer("side", 7, 1, 1024)
    boxes = section.integer("num", 1, 1, 1024)
    l.grid = Grid(1, side, side, boxes, 5, l.classes)
    l.per_class = side * side
    l.anchors = np.zeros((0, 2))
    l.softmax = section.flag("softmax")
    l.loss = read_region_loss(section)
    l.decode = decode_detection
    resize_detection_layer(l, setup)
    l.starts, l.starts_gpu = setup.dev.constant(np.arange(side * side + 1, dtype=np.int32) * l.classes)
    return l


def resize_detection_layer(l: DetectionLayer, setup: Setup) -> None:
    needed = l.per_class * (l.classes + 5 * l.grid.anchors)
    check_inputs(l, setup, setup.input.flat.c, needed, "side x side x (classes + 5 x num)")
    resize_output(l, setup, setup.input.flat)
    l.grid = l.grid._replace(n=setup.input.n)
    add_loss(l, setup)


def forward_detection_layer(l: DetectionLayer, s: State[A]) -> None:
    output = flatten(l, s)
    if l.softmax:
        refuse_own_loss(l, s)
        s.dev.softmax(output, s.dev.pick(l.starts, l.starts_gpu), l.grid.n, l.out_shape.c, l.per_class, 1.0)
    grid = loss_grid(l, s)
    if grid:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        cost = s.dev.pick(l.cost, l.cost_gpu)
        s.dev.detection_loss(output, s.context.boxes, delta, cost, grid, l.loss)


def decode_detection(l: DetectionLayer, output: Host, thresh: float) -> tuple[Host, Host]:
    g = l.grid
    cells = l.per_class
    classes, confidences, flat = np.split(output.ravel(), [cells * g.classes, cells * (g.classes + g.anchors)])
    cell = np.arange(cells).repeat(g.anchors)
    boxes = flat.reshape(-1, 4).copy()
    boxes[:, 0] = (boxes[:, 0] + cell % g.w) / g.w
    boxes[:, 1] = (boxes[:, 1] + cell // g.w) / g.h
    if l.loss.sqrt:  # the network predicts the roots of w and h
        boxes[:, 2:] **= 2
    return boxes, confidences[:, None] * classes.reshape(cells, -1)[cell]


DETECTION: LayerType[DetectionLayer] = LayerType(
    ("detection",), make_detection_layer, resize_detection_layer, forward_detection_layer, unflatten
)
