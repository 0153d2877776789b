"""Boxes, and the settings of the losses on them.

A box is (centre x, centre y, width, height) as fractions of the image. A truth is a box and then its class.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host

TRUTH = 5  # floats
ANCHOR_PULL_IMAGES = 12800  # of training, during which [region] draws its boxes to their anchors
NO_BOXES: Host = np.zeros((0, TRUTH), np.float32)


class BoxLoss(IntEnum):
    MSE = 0
    IOU = 1
    GIOU = 2
    DIOU = 3
    CIOU = 4


class Grid(NamedTuple):
    """A head's output is [n][h][w][anchors][entries]. The entries are a box, its objectness, then the classes."""

    n: int
    h: int
    w: int
    anchors: int
    entries: int
    classes: int
    all_anchors: int = 0  # of the network, among which this head has some
    boxes: int = 0  # that each image's truth has room for


class YoloLoss(NamedTuple):
    """The keys of [yolo] and [Gaussian_yolo]."""

    iou_loss: int
    new_coords: int
    objectness_smooth: int
    ignore_thresh: float
    iou_thresh: float
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    uc_normalizer: float
    max_delta: float
    label_smooth_eps: float
    focal_loss: int


class RegionLoss(NamedTuple):
    """The keys of [region] and [detection]."""

    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float
    thresh: float
    rescore: int
    bias_match: int
    sqrt: int
    focal_loss: int


def corners(boxes: Host) -> tuple[Host, Host]:
    """Left and top; right and bottom."""
    return boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2


def intersection_table(a: Host, b: Host) -> Host:
    """The areas that boxes share, as [len(a)][len(b)]."""
    a_low, a_high = corners(a)
    b_low, b_high = corners(b)

    def shared_side(axis: int) -> Host:
        """NumPy is several times slower on both axes at once, since its inner loop then has two steps."""
        side: Host = np.minimum.outer(a_high[:, axis], b_high[:, axis])
        side -= np.maximum.outer(a_low[:, axis], b_low[:, axis])
        return np.asarray(np.maximum(side, 0, out=side))

    return np.asarray(shared_side(0) * shared_side(1))


def iou_table(a: Host, b: Host) -> Host:
    """Intersection over union, as [len(a)][len(b)]."""
    shared = intersection_table(a, b)
    return np.asarray(shared / np.maximum(a[:, None, 2] * a[:, None, 3] + b[:, 2] * b[:, 3] - shared, 1e-30))


def pad_boxes(images: list[Host]) -> Host:
    """Each image's truths, in one array whose spare rows are zero."""
    padded = np.zeros((len(images), max(map(len, images)), TRUTH), np.float32)
    for row, truths in zip(padded, images, strict=True):
        row[: len(truths)] = truths
    return padded
