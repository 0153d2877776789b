"""The deltas of YOLOv2's [region] and YOLOv1's [detection]. In each kernel a task takes one image."""

import math

from darknet_py.arrays import Host
from darknet_py.boxes import ANCHOR_PULL_IMAGES, TRUTH, Grid, RegionLoss
from darknet_py.device.cpu.codegen.jit import Floats, Ints, inline
from darknet_py.device.cpu.ops.blas import clear_floats
from darknet_py.device.cpu.ops.iou import Box, box_at, count_truths, iou
from darknet_py.device.cpu.ops.yolo_loss import focal_weight
from darknet_py.device.cpu.runtime.launch import Kernel, Task

ANCHOR_PULL = 0.01


@inline
def _predicted(o: Floats, i: int, j: int, g: Grid, anchor: Floats) -> Box:
    return Box((i + o[0]) / g.w, (j + o[1]) / g.h, math.exp(o[2] + 0.0) * anchor[0], math.exp(o[3] + 0.0) * anchor[1])


@inline
def _squares(x: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += x[i] * x[i]
    return total


@inline
def _pull(o: Floats, d: Floats, target: Box, scale: float) -> None:
    for k in range(4):
        d[k] = scale * (target[k] - o[k]) * (o[k] * (1 - o[k]) if k < 2 else 1.0)


@Kernel
def _region_loss(
    task: Task, output: Floats, truths: Floats, anchors: Floats, families: Ints, seen: Floats, delta: Floats,
    cost: Floats, g: Grid, f: RegionLoss,
) -> None:  # fmt: skip
    predictions, truths = g.h * g.w * g.anchors, truths + task.part * g.boxes * TRUTH
    output, delta = output + task.part * predictions * g.entries, delta + task.part * predictions * g.entries
    count = count_truths(truths, g.boxes)
    clear_floats(delta, predictions * g.entries)
    for p in range(predictions):
        o, d, cell, best = output + p * g.entries, delta + p * g.entries, p // g.anchors, 0.0
        box = _predicted(o, cell % g.w, cell // g.w, g, anchors + 2 * (p % g.anchors))
        for t in range(count):
            best = max(best, iou(box, box_at(truths + t * TRUTH)))
        d[4] = 0.0 if best > f.thresh else -f.noobject_scale * o[4] * o[4] * (1 - o[4])
        _pull(o, d, Box(0.5, 0.5, 0.0, 0.0), ANCHOR_PULL if seen[0] < ANCHOR_PULL_IMAGES else 0.0)
    for t in range(count):
        truth, right = box_at(truths + t * TRUTH), int(truths[t * TRUTH + 4])
        i, j, best, closest = min(int(truth.x * g.w), g.w - 1), min(int(truth.y * g.h), g.h - 1), 0.0, 0
        for a in range(g.anchors):
            box = _predicted(output + ((j * g.w + i) * g.anchors + a) * g.entries, i, j, g, anchors + 2 * a)
            w, h = (anchors[2 * a] + 0.0, anchors[2 * a + 1] + 0.0) if f.bias_match else (box.w, box.h)
            fit = iou(Box(truth.x, truth.y, w, h), truth)
            best, closest = (fit, a) if fit > best else (best, closest)
        at, anchor = ((j * g.w + i) * g.anchors + closest) * g.entries, anchors + 2 * closest
        o, d = output + at, delta + at
        target = Box(truth.x * g.w - i, truth.y * g.h - j, math.log(truth.w / anchor[0]), math.log(truth.h / anchor[1]))
        _pull(o, d, target, f.coord_scale)
        objectness = iou(_predicted(o, i, j, g, anchor), truth) if f.rescore else 1.0
        d[4] = f.object_scale * (objectness - o[4]) * o[4] * (1 - o[4])
        scale = f.class_scale * (focal_weight(o[5 + right] + 0.0) if f.focal_loss else 1.0)
        while right >= 0:  # the class against its siblings, and so on up the tree
            for c in range(families[3 * right + 1], families[3 * right + 2]):
                d[5 + c] = scale * (int(c == right) - o[5 + c])
            right = int(families[3 * right])
    cost[task.part] = _squares(delta, predictions * g.entries)


def region_loss(
    output: Host, boxes: Host, anchors: Host, families: Host, seen: Host, delta: Host, cost: Host,
    grid: Grid, f: RegionLoss,
) -> None:  # fmt: skip
    _region_loss(grid.n, output, boxes, anchors, families, seen, delta, cost, grid, f)


@Kernel
def _detection_loss(
    task: Task, output: Floats, truths: Floats, delta: Floats, cost: Floats, g: Grid, f: RegionLoss
) -> None:
    """A row is [cell][class], then [cell][box] confidences, then [cell][box][4]. A cell takes its first truth."""
    cells, truths, taken = g.h * g.w, truths + task.part * g.boxes * TRUTH, task.scratch
    confidences, boxes, size = cells * g.classes, cells * (g.classes + g.anchors), cells * (g.classes + 5 * g.anchors)
    o, d = output + task.part * size, delta + task.part * size
    clear_floats(d, size)
    clear_floats(taken, cells)
    for at in range(confidences, boxes):
        d[at] = -f.noobject_scale * o[at]
    for t in range(count_truths(truths, g.boxes)):
        truth, right = box_at(truths + t * TRUTH), int(truths[t * TRUTH + 4])
        i, j = min(int(truth.x * g.w), g.w - 1), min(int(truth.y * g.h), g.h - 1)
        cell, best, closest = j * g.w + i, -math.inf, 0
        if taken[cell]:
            continue
        taken[cell] = 1
        for c in range(g.classes):
            d[cell * g.classes + c] = f.class_scale * (int(c == right) - o[cell * g.classes + c])
        for a in range(cell * g.anchors, (cell + 1) * g.anchors):  # by overlap, or if there is none by distance
            x, y, w, h = box_at(o + boxes + 4 * a)
            box = Box((i + x) / g.w, (j + y) / g.h, w * w if f.sqrt else w, h * h if f.sqrt else h)
            fit = iou(box, truth)
            for k in range(0 if fit else 4):
                fit -= (box[k] - truth[k]) ** 2
            best, closest = (fit, a) if fit > best else (best, closest)
        d[confidences + closest] = f.object_scale * ((max(best, 0.0) if f.rescore else 1.0) - o[confidences + closest])
        w, h = (math.sqrt(truth.w), math.sqrt(truth.h)) if f.sqrt else (truth.w, truth.h)
        target = truth.x * g.w - i, truth.y * g.h - j, w, h
        for k in range(4):
            d[boxes + 4 * closest + k] = f.coord_scale * (target[k] - o[boxes + 4 * closest + k])
    cost[task.part] = _squares(d, size)


def detection_loss(output: Host, boxes: Host, delta: Host, cost: Host, grid: Grid, f: RegionLoss) -> None:
    _detection_loss(grid.n, output, boxes, delta, cost, grid, f, scratch=grid.h * grid.w)
