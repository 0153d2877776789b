"""The deltas of [yolo] and [Gaussian_yolo], as AlexeyAB's Darknet makes them. They are not the gradient of one loss."""

import math

from darknet_py.arrays import Host
from darknet_py.boxes import TRUTH, BoxLoss, Grid, YoloLoss
from darknet_py.device.cpu.codegen.jit import Floats, Ints, inline
from darknet_py.device.cpu.ops.blas import clear_floats
from darknet_py.device.cpu.ops.iou import Box, box_at, count_truths, giou, iou, iou_gradient
from darknet_py.device.cpu.runtime.launch import Kernel, Task, workspace

BOX_SQUARES, OTHER_SQUARES, IOU_LOSS, ASSIGNED, SUMS = range(5)  # of each image
SURE = 0.25  # a prediction without a class above this is never spared


@inline
def _predicted(o: Floats, step: int, i: int, j: int, g: Grid, anchor: Floats, new_coords: int) -> Box:
    """A Gaussian head has an uncertainty after each of the four numbers, so that they are `step` apart."""
    w, h = o[2 * step] + 0.0, o[3 * step] + 0.0
    w, h = (4 * w * w, 4 * h * h) if new_coords else (math.exp(w), math.exp(h))
    return Box((i + o[0]) / g.w, (j + o[step]) / g.h, w * anchor[0], h * anchor[1])


@inline
def _limited(delta: float, most: float) -> float:
    return max(-most, min(delta, most)) if abs(delta) < 1e38 else 0.0


@inline
def _box_delta(
    o: Floats, d: Floats, step: int, box: Box, truth: Box, i: int, j: int, g: Grid, anchor: Floats, weight: float,
    f: YoloLoss,
) -> None:  # fmt: skip
    w, h, scale = truth.w / anchor[0], truth.h / anchor[1], 2 - truth.w * truth.h
    w, h = (math.sqrt(w / 4), math.sqrt(h / 4)) if f.new_coords else (math.log(w), math.log(h))
    target, gradient = (truth.x * g.w - i, truth.y * g.h - j, w, h), iou_gradient(box, truth, f.iou_loss)
    for k in range(4):
        error = target[k] - o[k * step]
        delta = scale * error
        if step == 2:  # the likelihood of the error under the predicted deviation
            sigma = o[2 * k + 1] + 0.0
            density = math.exp(-((error / sigma) ** 2) / 2) / (math.sqrt(2 * math.pi) * (sigma + 0.3))
            pull = scale / 2 * density / (density + 1e-9)
            delta = pull * error / sigma**2
            d[2 * k + 1] += _limited(pull * (error**2 / sigma**3 - 1 / (sigma + 0.3)) * f.uc_normalizer, f.max_delta)
        if f.iou_loss != BoxLoss.MSE:
            delta = gradient[k] * (math.exp(o[k * step] + 0.0) if k >= 2 and not f.new_coords else 1.0)
        delta *= f.iou_normalizer * weight
        d[k * step] += delta if f.iou_loss == BoxLoss.MSE and step == 1 else _limited(delta, f.max_delta)


@inline
def focal_weight(p: float) -> float:
    """Focal loss with alpha 0.5 and gamma 2 has the gradient of cross-entropy times this, for a right class of p."""
    return 0.5 * (1 - p) * (1 - p - 2 * p * math.log(p + 1e-15))


@inline
def _class_delta(o: Floats, d: Floats, classes: int, right: int, weight: float, f: YoloLoss) -> None:
    """A second truth on the same prediction adds its class, and leaves the first one's."""
    first = d[right] == 0
    if first and f.focal_loss:
        focal = focal_weight(o[right] + 0.0)
        for c in range(classes):
            d[c] = focal * (int(c == right) - o[c])
        return
    for c in range(classes if first else 0):
        d[c] = f.label_smooth_eps / 2 - o[c]
    d[right] = (1 - f.label_smooth_eps / 2 - o[right]) * weight * (f.cls_normalizer if first else 1.0)


@inline
def _best_overlap(o: Floats, box: Box, classes: int, truths: Floats, count: int) -> float:
    """With any truth; but 0 unless one of the classes `o` is likely."""
    best = likeliest = 0.0
    for t in range(count):
        best = max(best, iou(box, box_at(truths + t * TRUTH)))
    for c in range(classes if best else 0):
        likeliest = max(likeliest, o[c])
    return best if likeliest > SURE else 0.0


@Kernel
def _yolo_loss(
    task: Task, output: Floats, truths: Floats, anchors: Floats, mask: Ints, weights: Floats,
    delta: Floats, sums: Floats, g: Grid, f: YoloLoss,
) -> None:  # fmt: skip
    """A task takes one image."""
    predictions, obj, assigned = g.h * g.w * g.anchors, g.entries - g.classes - 1, task.scratch
    output, delta = output + task.part * predictions * g.entries, delta + task.part * predictions * g.entries
    truths, sums, step = truths + task.part * g.boxes * TRUTH, sums + task.part * SUMS, obj // 4
    count = count_truths(truths, g.boxes)
    clear_floats(sums, SUMS)
    clear_floats(delta, predictions * g.entries)
    clear_floats(assigned, predictions)
    for p in range(predictions):  # all are pushed towards "nothing here", but for those that have found something
        o, cell = output + p * g.entries, p // g.anchors
        box = _predicted(o, step, cell % g.w, cell // g.w, g, anchors + 2 * mask[p % g.anchors], f.new_coords)
        best = _best_overlap(o + obj + 1, box, g.classes, truths, count)
        target = 0.0 if best <= f.ignore_thresh else best if f.objectness_smooth else o[obj]
        delta[p * g.entries + obj] = f.obj_normalizer * (target - o[obj])
    for t in range(count):
        truth, right = box_at(truths + t * TRUTH), int(truths[t * TRUTH + 4])
        i, j, size = min(int(truth.x * g.w), g.w - 1), min(int(truth.y * g.h), g.h - 1), Box(0.0, 0.0, truth.w, truth.h)
        best, closest = 0.0, 0
        for a in range(g.all_anchors):
            fit = iou(size, Box(0.0, 0.0, anchors[2 * a] + 0.0, anchors[2 * a + 1] + 0.0))
            best, closest = (fit, a) if fit > best else (best, closest)
        for a in range(g.anchors):
            anchor, p = anchors + 2 * mask[a], (j * g.w + i) * g.anchors + a
            if mask[a] == closest or iou(size, Box(0.0, 0.0, anchor[0] + 0.0, anchor[1] + 0.0)) > f.iou_thresh:
                o, d, weight = output + p * g.entries, delta + p * g.entries, weights[right] + 0.0
                box = _predicted(o, step, i, j, g, anchor, f.new_coords)
                _box_delta(o, d, step, box, truth, i, j, g, anchor, weight, f)
                if not f.objectness_smooth or d[obj] == 0:
                    d[obj] = weight * f.obj_normalizer * (1 - o[obj])
                _class_delta(o + obj + 1, d + obj + 1, g.classes, right, weight, f)
                sums[IOU_LOSS] += 1 - (giou(box, truth) if f.iou_loss == BoxLoss.GIOU else iou(box, truth))
                sums[ASSIGNED] += 1
                assigned[p] = 1
    squares = 0.0
    for p in range(predictions):
        d, wanted = delta + p * g.entries, 0
        squares += d[obj] * d[obj]
        for c in range(obj + 1, g.entries if assigned[p] else 0):
            squares += d[c] * d[c]
            wanted += d[c] > 0
        for k in range(obj if assigned[p] else 0):  # one box cannot move towards several truths at full speed
            d[k] /= wanted if wanted and f.iou_thresh < 1 and d[obj] != 0 else 1
            sums[BOX_SQUARES] += d[k] * d[k]
    sums[OTHER_SQUARES] = squares


@Kernel
def _yolo_cost(task: Task, sums: Floats, cost: Floats, images: int, f: YoloLoss) -> None:
    """An IoU loss counts by its mean over the whole batch's assignments."""
    assigned = 0.0
    for n in range(images):
        assigned += sums[n * SUMS + ASSIGNED]
    for n in range(images):
        own = sums + n * SUMS
        if f.iou_loss == BoxLoss.MSE:
            cost[n] = own[BOX_SQUARES] + own[OTHER_SQUARES]
        else:
            cost[n] = f.obj_normalizer * own[OTHER_SQUARES] + f.iou_normalizer * own[IOU_LOSS] / max(assigned, 1.0)


def yolo_loss(
    output: Host, boxes: Host, anchors: Host, mask: Host, class_weights: Host, delta: Host, cost: Host,
    grid: Grid, f: YoloLoss,
) -> None:  # fmt: skip
    sums = workspace(grid.n * SUMS)
    predictions = grid.h * grid.w * grid.anchors
    _yolo_loss(grid.n, output, boxes, anchors, mask, class_weights, delta, sums, grid, f, scratch=predictions)
    _yolo_cost(1, sums, cost, grid.n, f)
