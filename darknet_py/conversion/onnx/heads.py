"""The detection heads as ONNX nodes. Each gives its output, its boxes [K][x, y, w, h] and their scores [K][classes]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.conversion.onnx.caffe_layers import detection_output
from darknet_py.conversion.onnx.graph import Graph
from darknet_py.conversion.onnx.layers import softmaxes

Head = tuple[str, str, str]
MAX_EXPONENT = 30.0  # of a box's size, as when boxes are decoded on the host


def _entries(g: Graph, l: Any, x: str) -> str:
    """From (N, C, H, W) to [image][cell and anchor][entry]."""
    grid = l.grid
    return g.shaped(g.Transpose(x, perm=[0, 2, 3, 1]), grid.h * grid.w * grid.anchors, grid.entries)


def _to_nchw(g: Graph, l: Any, entries: str) -> str:
    _, h, w, c = l.out_shape
    return g.Transpose(g.shaped(entries, h, w, c), perm=[0, 3, 1, 2])


def _centres(g: Graph, l: Any, offsets: str) -> str:
    """From offsets within their cells to fractions of the image."""
    grid = l.grid
    cells = np.arange(grid.h * grid.w).repeat(grid.anchors)
    corners = np.stack([cells % grid.w, cells // grid.w], axis=1).astype(np.float32)
    return g.Div(g.Add(offsets, corners), [float(grid.w), float(grid.h)])


def _boxes(g: Graph, l: Any, offsets: str, sizes: str, new_coords: bool = False) -> str:
    factors = g.affine(g.Mul(sizes, sizes), 4) if new_coords else g.Exp(g.Min(sizes, MAX_EXPONENT))
    anchors = np.tile(l.anchor_sizes[l.mask], (l.grid.h * l.grid.w, 1))
    return g.Concat(_centres(g, l, offsets), g.Mul(factors, anchors), axis=2)


def yolo(g: Graph, l: Any, x: str) -> Head:
    """And [Gaussian_yolo], whose `step` is 2: each of x, y, w and h is followed by its uncertainty."""
    step = l.step
    numbers = np.arange(l.grid.entries)
    entries = _entries(g, l, x)
    if not l.loss.new_coords:  # with which the layer before has applied the logistic function
        is_size = np.isin(numbers, [2 * step, 3 * step]).astype(int)
        entries = g.Where(g.Cast(is_size, to=g.onnx.TensorProto.BOOL), entries, g.Sigmoid(entries))
    if l.scale_x_y != 1:
        stretch = np.where(np.isin(numbers, [0, step]), l.scale_x_y, 1.0)
        entries = g.Add(g.Mul(entries, stretch), (1 - stretch) / 2)
    offsets = g.cut(entries, 2, 0, 2 * step, step)
    sizes = g.cut(entries, 2, 2 * step, 4 * step, step)
    objectness = g.cut(entries, 2, 4 * step, 4 * step + 1)
    classes = g.cut(entries, 2, 4 * step + 1, l.grid.entries)
    if step == 2:
        uncertainty = g.ReduceMean(g.cut(entries, 2, 1, 8, 2), axes=[2])
        objectness = g.Mul(objectness, g.affine(uncertainty, -1, 1))
    boxes = _boxes(g, l, offsets, sizes, bool(l.loss.new_coords))
    return _to_nchw(g, l, entries), boxes, g.Mul(objectness, classes)


def region(g: Graph, l: Any, x: str) -> Head:
    if l.hier_thresh is not None:
        raise l.section.error("tree", "cannot be exported to ONNX")
    entries = _entries(g, l, x)
    offsets = g.Sigmoid(g.cut(entries, 2, 0, 2))
    sizes = g.cut(entries, 2, 2, 4)
    objectness = g.Sigmoid(g.cut(entries, 2, 4, 5))
    classes = softmaxes(g, entries, l.starts, 2) if l.softmax else g.Sigmoid(g.cut(entries, 2, 5, l.grid.entries))
    output = _to_nchw(g, l, g.Concat(offsets, sizes, objectness, classes, axis=2))
    return output, _boxes(g, l, offsets, sizes), g.Mul(objectness, classes)


def detection(g: Graph, l: Any, x: str) -> Head:
    """YOLOv1's input is flat: [cell][class], then [box] of objectness, then [box][x, y, w, h]."""
    cells = l.per_class
    count = cells * l.grid.anchors  # of boxes
    x = g.Flatten(x)
    classes = g.shaped(g.cut(x, 1, 0, cells * l.classes), cells, l.classes)
    if l.softmax:
        classes = g.Softmax(classes, axis=2)
    rest = g.cut(x, 1, cells * l.classes, l.out_shape.c)
    output = g.shaped(g.Concat(g.Flatten(classes), rest, axis=1), l.out_shape.c, 1, 1)

    objectness = g.shaped(g.cut(rest, 1, 0, count), count, 1)
    coordinates = g.shaped(g.cut(rest, 1, count, 5 * count), count, 4)
    sizes = g.cut(coordinates, 2, 2, 4)
    if l.loss.sqrt:
        sizes = g.Mul(sizes, sizes)
    boxes = g.Concat(_centres(g, l, g.cut(coordinates, 2, 0, 2)), sizes, axis=2)
    classes_of_boxes = g.Gather(classes, np.arange(cells).repeat(l.grid.anchors), axis=1)
    return output, boxes, g.Mul(objectness, classes_of_boxes)


HEADS: dict[str, Callable[..., Head]] = {
    "yolo": yolo,
    "Gaussian_yolo": yolo,
    "region": region,
    "detection": detection,
    "detection_output": detection_output,
}
