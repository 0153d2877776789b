"""Non-maximum suppression as OpenCV does it. A box is left, top, width and height."""

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError

Indexes = Host | tuple[()]  # OpenCV's bindings give an empty tuple for an empty list


def _overlaps(box: Host, others: Host) -> Host:
    """Intersection over union. To OpenCV, two empty boxes are the same box."""
    sides = np.minimum(box[:2] + box[2:], others[:, :2] + others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    areas = box[2] * box[3] + others[:, 2] * others[:, 3]
    return np.asarray(np.divide(shared, areas - shared, out=np.ones(len(others)), where=areas > 0), np.float32)


def NMSBoxesBatched(
    bboxes: ArrayLike, scores: ArrayLike, class_ids: ArrayLike, score_threshold: float, nms_threshold: float,
    eta: float = 1.0, top_k: int = 0,
) -> Indexes:  # fmt: skip
    """The boxes above the score threshold that no better one of their class overlaps too much, best first.

    Only the `top_k` best are considered. While the overlap's limit is above 0.5, each kept box multiplies it by `eta`.
    """
    boxes = np.asarray(bboxes, float)
    confidences = np.ravel(scores).astype(np.float32)
    classes = np.ravel(class_ids)
    if boxes.size != 4 * len(confidences) or len(classes) != len(confidences):
        raise DarknetError(f"each of the {len(confidences)} scores needs a box of 4 numbers, and one class")
    boxes = boxes.reshape(-1, 4)
    waiting = np.argsort(-confidences, kind="stable")
    waiting = waiting[confidences[waiting] > np.float32(score_threshold)][: top_k if top_k > 0 else None]
    worst = np.zeros(len(boxes), np.float32)  # each box's largest overlap with a kept one
    limit = np.float32(nms_threshold)
    kept = []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        if eta < 1 and limit > 0.5:
            limit *= np.float32(eta)
        rivals = waiting[classes[waiting] == classes[best]]
        worst[rivals] = np.maximum(worst[rivals], _overlaps(boxes[best], boxes[rivals]))
        waiting = waiting[worst[waiting] <= limit]
    return np.array(kept, np.int32) if kept else ()


def NMSBoxes(
    bboxes: ArrayLike, scores: ArrayLike, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Indexes:
    """`NMSBoxesBatched` with one class for all."""
    return NMSBoxesBatched(bboxes, scores, np.zeros(np.size(scores)), score_threshold, nms_threshold, eta, top_k)
