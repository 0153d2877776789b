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
def _shared(a: float, a_size: float, b: float, b_size: float) -> float:
    """The length that two spans have in common: negative if they are apart."""
    return min(a + a_size / 2, b + b_size / 2) - max(a - a_size / 2, b - b_size / 2)


@inline
def _extents(a: Box, b: Box) -> tuple[float, float, float, float]:
    """The width and height of the intersection, and of the box that encloses both."""
    w, h = _shared(a.x, a.w, b.x, b.w), _shared(a.y, a.h, b.y, b.h)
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
    """Darknet's delta for x and for the width. The width's is the right edge's less the left's, not halved."""
    w, h, outer_w, outer_h = _extents(a, truth)
    left, right = a.x - a.w / 2 - (truth.x - truth.w / 2), a.x + a.w / 2 - (truth.x + truth.w / 2)
    shared, union = w * h, a.w * a.h + truth.w * truth.h - w * h
    shared_move, shared_grow = h * (int(right < 0) - int(left > 0)), h * (int(right < 0) + int(left > 0))
    union_move, union_grow = -shared_move, 2 * a.h - shared_grow
    outer_move, outer_grow = int(right > 0) - int(left < 0), int(right > 0) + int(left < 0)
    move = grow = 0.0
    if union > 0 and (kind == BoxLoss.IOU or (w > 0 and h > 0)):
        move = (shared_move - shared / union * union_move) / union
        grow = (shared_grow - shared / union * union_grow) / union
    if kind == BoxLoss.GIOU:
        move += (union_move - union / outer_w * outer_move) / (outer_w * outer_h)
        grow += (union_grow - union / outer_w * outer_grow) / (outer_w * outer_h)
    elif kind >= BoxLoss.DIOU:
        diagonal = outer_w * outer_w + outer_h * outer_h
        apart = ((a.x - truth.x) ** 2 + (a.y - truth.y) ** 2) / diagonal
        move += 2 * (truth.x - a.x - apart * outer_w * outer_move) / diagonal
        grow += apart * outer_w * outer_grow / diagonal
    return move, grow


@inline
def iou_gradient(a: Box, truth: Box, kind: int) -> Box:
    x, w = _axis_gradient(a, truth, kind)
    y, h = _axis_gradient(Box(a.y, a.x, a.h, a.w), Box(truth.y, truth.x, truth.h, truth.w), kind)
    if kind == BoxLoss.CIOU:
        across, down, _, _ = _extents(a, truth)
        turn = math.atan(truth.w / truth.h) - math.atan(a.w / a.h)
        v, ratio = (2 * turn / math.pi) ** 2, across * down / (a.w * a.h + truth.w * truth.h - across * down)
        k = 8 * turn / math.pi**2 * v / (1 - ratio + v + 1e-6)
        w, h = w + k * a.h, h - k * a.w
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
