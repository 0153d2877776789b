"""Checking the truth that a caller hands to `train_batch`."""

from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import NO_BOXES, TRUTH, pad_boxes
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import as_array
from darknet_py.network import Network


def _check_boxes(net: Network, rows: int, truth: Any) -> Host:
    """From one array padded with zero rows, or a list of each image's boxes."""
    problem = f"the truth must have, for each of the {rows} images, rows of (x, y, w, h, class)"
    try:
        images = [np.asarray(boxes, np.float32) for boxes in truth]
    except (TypeError, ValueError):
        raise DarknetError(problem) from None
    if len(images) != rows or any(boxes.size and boxes.shape[1:] != (TRUTH,) for boxes in images):
        raise DarknetError(problem)
    images = [boxes[boxes.any(1)] if boxes.size else NO_BOXES for boxes in images]
    boxes = np.concatenate(images)
    if not ((boxes[:, :4] >= 0).all() and (boxes[:, :4] <= 1).all() and boxes[:, 2:4].all()):
        raise DarknetError(f"{problem}, where x, y, w and h are fractions of the image, and w and h are above 0")
    classes = min(head.classes for head in net.heads)
    if not np.isin(boxes[:, 4], np.arange(classes)).all():
        raise DarknetError(f"{problem}, where the class is a whole number from 0 to {classes - 1}")
    return pad_boxes(images)


def _one_hot(labels: Host, classes: int) -> Host:
    if not 0 <= labels.min() <= labels.max() < classes:
        raise DarknetError(f"class numbers must be from 0 to {classes - 1}, not {labels.min()} to {labels.max()}")
    truth = np.zeros((len(labels), classes), np.float32)
    truth[np.arange(len(labels)), labels] = 1
    return truth


def check_truth(net: Network, rows: int, truth: Any) -> Host:
    """For an input of so many rows. Returns [rows of the loss][values], or a detector's padded boxes."""
    if net.heads:
        return _check_boxes(net, rows, truth)
    loss = next(l for l in net.layers if l.has_loss)
    rows = rows // net.time_steps * loss.steps
    values = as_array(truth, "the truth")
    if values.dtype.kind in "iu" and values.shape == (rows,) and loss.truths > 1:
        return _one_hot(values, loss.truths)
    if values.dtype.kind not in "fiub" or values.shape[:1] != (rows,) or values.size != rows * loss.truths:
        shape = f"({rows}, {loss.truths})"
        raise DarknetError(f"the truth must be numbers of shape {shape}, not {values.dtype} {values.shape}")
    values = values.reshape(rows, loss.truths)
    if not np.isfinite(values).all():
        raise DarknetError(f"the truth must be finite, and row {np.argwhere(~np.isfinite(values))[0, 0]} is not")
    return values
