"""Non-maximum suppression as OpenCV does it. A box is left, top, width and height."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.device.jit_cache import compile_cached, on_first_use
from darknet_py.errors import DarknetError

Indexes = Host | tuple[()]  # OpenCV's bindings give an empty tuple for an empty list


def _suppress(boxes: Host, classes: Host, limit: np.float32, eta: np.float32) -> Host:
    """Compiled by numba. The boxes come best first, and their classes count from 0. Returns which boxes stay."""
    stays = np.zeros(len(boxes), np.bool_)
    # The kept boxes of a class form a chain, from the latest back to the first.
    latest = np.full(len(boxes), -1)  # by class
    previous = np.full(len(boxes), -1)  # by box
    for i in range(len(boxes)):
        left, top, width, height = boxes[i]
        other = latest[classes[i]]
        while other >= 0:
            shared_width = min(left + width, boxes[other, 0] + boxes[other, 2]) - max(left, boxes[other, 0])
            shared_height = min(top + height, boxes[other, 1] + boxes[other, 3]) - max(top, boxes[other, 1])
            shared = max(shared_width, 0.0) * max(shared_height, 0.0)
            areas = width * height + boxes[other, 2] * boxes[other, 3]
            overlap = shared / (areas - shared) if areas > 0 else 1.0  # to OpenCV, two empty boxes are the same box
            if not np.float32(overlap) <= limit:
                break
            other = previous[other]
        if other < 0:
            stays[i] = True
            previous[i] = latest[classes[i]]
            latest[classes[i]] = i
            if eta < 1 and limit > 0.5:
                limit *= eta
    return stays


@on_first_use
def _compiled() -> Callable[..., Host]:
    from numba import njit, types  # slow to import

    signature = types.float64[:, ::1], types.intp[::1], types.float32, types.float32
    compiled: Callable[..., Host] = compile_cached(
        functools.partial(njit, signature, nogil=True, error_model="numpy"), _suppress
    )
    return compiled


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
    order = np.argsort(-confidences, kind="stable")
    order = order[confidences[order] > np.float32(score_threshold)][: top_k if top_k > 0 else None]
    if not len(order):
        return ()
    _, numbers = np.unique(classes[order], return_inverse=True)
    stays = _compiled()(np.ascontiguousarray(boxes[order]), numbers, nms_threshold, eta)
    return np.asarray(order[stays], np.int32)


def NMSBoxes(
    bboxes: ArrayLike, scores: ArrayLike, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Indexes:
    """`NMSBoxesBatched` with one class for all."""
    return NMSBoxesBatched(bboxes, scores, np.zeros(np.size(scores)), score_threshold, nms_threshold, eta, top_k)
