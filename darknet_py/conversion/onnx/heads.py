"""The detection heads as ONNX nodes. Each gives its output, its boxes [K][x, y, w, h] and their scores [K][classes]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.conversion.onnx.caffe_layers import detection_output
from darknet_py.conversion.onnx.graph import Graph
from darknet_py.conversion.onnx.layers import softmaxes

Head = tuple[str, str, str]


def _entries(g: Graph, l: Any, x: str) -> str:
    """[cell and anchor][entry]."""
    return g.shaped(g.Transpose(x, perm=[0, 2, 3, 1]), l.grid.h * l.grid.w * l.grid.anchors, l.grid.entries)


def _planes(g: Graph, l: Any, entries: str) -> str:
    return g.Transpose(g.shaped(entries, *l.out_shape[1:]), perm=[0, 3, 1, 2])


def _centres(g: Graph, l: Any, offsets: str) -> str:
    rows, columns = np.divmod(np.arange(l.grid.h * l.grid.w).repeat(l.grid.anchors), l.grid.w)
    return g.Div(g.Add(offsets, 1.0 * np.stack([columns, rows], 1)), [1.0 * l.grid.w, l.grid.h])


def _boxes(g: Graph, l: Any, offsets: str, sizes: str, squared: bool = False) -> str:
    sizes = g.affine(g.Mul(sizes, sizes), 4) if squared else g.Exp(g.Min(sizes, 30.0))
    anchors = np.tile(l.anchor_sizes[l.mask], (l.grid.h * l.grid.w, 1))
    return g.Concat(_centres(g, l, offsets), g.Mul(sizes, anchors), axis=2)


def yolo(g: Graph, l: Any, x: str) -> Head:
    raw, step, entry = _entries(g, l, x), l.step, np.arange(l.grid.entries)
    is_size = g.Cast(np.isin(entry, [2 * step, 3 * step]).astype(int), to=g.onnx.TensorProto.BOOL)
    e = raw if l.loss.new_coords else g.Where(is_size, raw, g.Sigmoid(raw))
    if l.scale_x_y != 1:
        stretch = np.where(np.isin(entry, [0, step]), l.scale_x_y, 1.0)
        e = g.Add(g.Mul(e, stretch), (1 - stretch) / 2)
    boxes = _boxes(g, l, g.cut(e, 2, 0, 2 * step, step), g.cut(e, 2, 2 * step, 4 * step, step), bool(l.loss.new_coords))
    objectness = g.cut(e, 2, 4 * step, 4 * step + 1)
    if step == 2:
        objectness = g.Mul(objectness, g.affine(g.ReduceMean(g.cut(e, 2, 1, 8, 2), axes=[2]), -1, 1))
    return _planes(g, l, e), boxes, g.Mul(objectness, g.cut(e, 2, 4 * step + 1, l.grid.entries))


def region(g: Graph, l: Any, x: str) -> Head:
    if l.hier_thresh is not None:
        raise l.section.error("tree", "cannot be exported to ONNX")
    raw = _entries(g, l, x)
    offsets, sizes, objectness = g.Sigmoid(g.cut(raw, 2, 0, 2)), g.cut(raw, 2, 2, 4), g.Sigmoid(g.cut(raw, 2, 4, 5))
    classes = softmaxes(g, raw, l.starts, 2) if l.softmax else g.Sigmoid(g.cut(raw, 2, 5, l.grid.entries))
    output = _planes(g, l, g.Concat(offsets, sizes, objectness, classes, axis=2))
    return output, _boxes(g, l, offsets, sizes), g.Mul(objectness, classes)


def detection(g: Graph, l: Any, x: str) -> Head:
    x, cells, count = g.Flatten(x), l.per_class, l.per_class * l.grid.anchors
    classes, rest = (
        g.shaped(g.cut(x, 1, 0, cells * l.classes), cells, l.classes),
        g.cut(x, 1, cells * l.classes, l.out_shape.c),
    )
    classes = g.Softmax(classes, axis=2) if l.softmax else classes
    places = g.shaped(g.cut(rest, 1, count, 5 * count), count, 4)
    boxes = g.Concat(_centres(g, l, g.cut(places, 2, 0, 2)), g.Pow(g.cut(places, 2, 2, 4), 1.0 + l.loss.sqrt), axis=2)
    each = g.Gather(classes, np.arange(cells).repeat(l.grid.anchors), axis=1)
    output = g.shaped(g.Concat(g.Flatten(classes), rest, axis=1), l.out_shape.c, 1, 1)
    return output, boxes, g.Mul(g.shaped(g.cut(rest, 1, 0, count), count, 1), each)


HEADS: dict[str, Callable[..., Head]] = {
    "yolo": yolo, "Gaussian_yolo": yolo, "region": region, "detection": detection,
    "detection_output": detection_output,
}  # fmt: skip
