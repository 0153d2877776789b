"""How boxes overlap: the measures, their gradients, and non-maximum suppression."""

import math
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import TRUTH, BoxLoss
from darknet_py.device.cpu.codegen.jit import Floats, Ints, inline
from darknet_py.device.cpu.runtime.launch import Kernel, Task


class Box(NamedTuple):
    x: float
    y: float
    w: float
    h: float


@inline
def box_at(p: Floats) -> Box:
    return Box(p[0] + 0.0, p[1] + 0.0, p[2] + 0.0, p[3] + 0.0)  # as doubles


@inline
def count_truths(truths: Floats, most: int) -> int:
    count = 0
    while count < most and truths[count * TRUTH + 2] > 0:
        count += 1
    return count


@inline
def _overlap(a: float, a_size: float, b: float, b_size: float) -> float:
    """The length that two spans have in common: negative if they are apart."""
    return min(a + a_size / 2, b + b_size / 2) - max(a - a_size / 2, b - b_size / 2)


@inline
def _extents(a: Box, b: Box) -> tuple[float, float, float, float]:
    """The width and height of the intersection, and of the box that encloses both."""
    w, h = _overlap(a.x, a.w, b.x, b.w), _overlap(a.y, a.h, b.y, b.h)
    return w, h, a.w + b.w - w, a.h + b.h - h


@inline
def iou(a: Box, b: Box) -> float:
    w, h, _, _ = _extents(a, b)
    return w * h / (a.w * a.h + b.w * b.h - w * h) if w > 0 and h > 0 else 0.0


@inline
def giou(a: Box, b: Box) -> float:
    w, h, outer_w, outer_h = _extents(a, b)
    return iou(a, b) - 1 + (a.w * a.h + b.w * b.h - max(w, 0.0) * max(h, 0.0)) / (outer_w * outer_h)


@inline
def _axis_gradient(a: Box, truth: Box, kind: int) -> tuple[float, float]:
    """Darknet's delta for x and for the width. The width's is the right edge's less the left's, not halved.

    A name that ends in _dx or _dw is a derivative by those two.
    """
    w, h, outer_w, outer_h = _extents(a, truth)
    left = a.x - a.w / 2 - (truth.x - truth.w / 2)  # how far each edge lies to the right of the truth's
    right = a.x + a.w / 2 - (truth.x + truth.w / 2)
    intersection = w * h
    intersection_dx = h * (int(right < 0) - int(left > 0))
    intersection_dw = h * (int(right < 0) + int(left > 0))
    union = a.w * a.h + truth.w * truth.h - intersection
    union_dx = -intersection_dx
    union_dw = 2 * a.h - intersection_dw
    outer_dx = int(right > 0) - int(left < 0)  # of the enclosing box's width
    outer_dw = int(right > 0) + int(left < 0)
    dx = dw = 0.0
    if union > 0 and (kind == BoxLoss.IOU or (w > 0 and h > 0)):
        dx = (intersection_dx - intersection / union * union_dx) / union
        dw = (intersection_dw - intersection / union * union_dw) / union
    if kind == BoxLoss.GIOU:
        dx += (union_dx - union / outer_w * outer_dx) / (outer_w * outer_h)
        dw += (union_dw - union / outer_w * outer_dw) / (outer_w * outer_h)
    elif kind == BoxLoss.DIOU or kind == BoxLoss.CIOU:
        squared_diagonal = outer_w * outer_w + outer_h * outer_h
        penalty = ((a.x - truth.x) ** 2 + (a.y - truth.y) ** 2) / squared_diagonal
        dx += 2 * (truth.x - a.x - penalty * outer_w * outer_dx) / squared_diagonal
        dw += penalty * outer_w * outer_dw / squared_diagonal
    return dx, dw


@inline
def iou_gradient(a: Box, truth: Box, kind: int) -> Box:
    x, w = _axis_gradient(a, truth, kind)
    y, h = _axis_gradient(Box(a.y, a.x, a.h, a.w), Box(truth.y, truth.x, truth.h, truth.w), kind)
    if kind == BoxLoss.CIOU:  # v and alpha are the paper's, by Zheng and others
        inner_w, inner_h, _, _ = _extents(a, truth)
        intersection = inner_w * inner_h  # as in Darknet, even where the boxes are apart
        overlap = intersection / (a.w * a.h + truth.w * truth.h - intersection)
        angle = math.atan(truth.w / truth.h) - math.atan(a.w / a.h)
        v = (2 * angle / math.pi) ** 2
        alpha = v / (1 - overlap + v + 1e-6)
        factor = alpha * 8 * angle / math.pi**2
        w += factor * a.h
        h -= factor * a.w
    return Box(x, y, w, h)


@Kernel
def _suppress(task: Task, boxes: Floats, classes: Ints, kept: Ints, count: int, limit: float, power: float) -> None:
    """kept[0] becomes the number of boxes that stay, and their indexes follow it."""
    first = end = 1  # of the kept boxes of this class
    for i in range(count):
        first = end if i and classes[i] != classes[i - 1] else first
        a, stays = box_at(boxes + 4 * i), True
        for k in range(first, end):
            b = box_at(boxes + 4 * kept[k])
            overlap = iou(a, b)
            if overlap > limit and power > 0:
                _, _, w, h = _extents(a, b)
                overlap -= (((a.x - b.x) ** 2 + (a.y - b.y) ** 2) / (w * w + h * h)) ** power
            if overlap > limit:
                stays = False
                break
        kept[end] = i
        end += stays
    kept[0] = end - 1


def nms(boxes: Host, classes: Host, scores: Host, limit: float, power: float) -> Host:
    """The indexes of the boxes that no better one of their class overlaps by more than `limit`, best first.

    With a `power`, the overlap is lessened by that power of the centres' squared distance, as a share of the diagonal.
    """
    order, kept = np.lexsort((-scores, classes)), np.empty(len(boxes) + 1, np.int32)
    _suppress(1, boxes[order].astype(np.float32), classes[order].astype(np.int32), kept, len(boxes), limit, power)
    order = order[kept[1 : 1 + kept[0]]]
    return order[np.argsort(-scores[order], kind="stable")]
