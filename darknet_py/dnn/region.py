"""[yolo] and [region] as OpenCV's Region layer gives them: a row of (x, y, w, h, objectness, scores) for each box."""

import numpy as np

from darknet_py.arrays import Host
from darknet_py.dnn.nms import NMSBoxesBatched
from darknet_py.layers.head import HeadLayer
from darknet_py.layers.yolo import YoloLayer


def _suppress(rows: Host, thresh: float, limit: float) -> None:
    """Zero each score whose box is overlapped by a better one of that class."""
    scores = rows[:, 5:]
    found, classes = np.nonzero(scores)
    boxes = rows[found, :4].astype(float)
    boxes[:, :2] -= boxes[:, 2:] / 2
    dropped = np.ones(len(found), bool)
    dropped[list(NMSBoxesBatched(boxes, scores[found, classes], classes, thresh, limit))] = False
    scores[found[dropped], classes[dropped]] = 0


def region_rows(l: HeadLayer, output: Host, suppress: bool) -> Host:
    """From the head's (N, C, H, W) output to (N, boxes, entries), or for one image (boxes, entries).

    Boxes are fractions of the image. A score is objectness times class, or 0 if that is not above `thresh`.
    """
    is_yolo = isinstance(l, YoloLayer)
    thresh = l.section.number("thresh", 0.2 if is_yolo else 0.001)
    limit = l.section.number("nms_threshold", 0) if is_yolo else 0.4
    n, _, h, w = output.shape
    entries = output.reshape(n, l.grid.anchors, l.grid.entries, h, w).transpose(0, 3, 4, 1, 2)
    rows: Host = np.zeros(entries.shape, np.float32)  # [n][h][w][anchors][entries]
    rows[..., 0] = (entries[..., 0] + np.arange(w, dtype=np.float32)[:, None]) / w
    rows[..., 1] = (entries[..., 1] + np.arange(h, dtype=np.float32)[:, None, None]) / h
    squared = isinstance(l, YoloLayer) and l.loss.new_coords
    for side, anchors in zip((2, 3), l.anchor_sizes[l.mask].T, strict=True):
        size = entries[..., side]
        rows[..., side] = (4 * size * size if squared else np.exp(np.minimum(size, 80))) * anchors
    rows[..., 4] = entries[..., 4]
    likely = np.nonzero(entries[..., 4] > thresh)  # few, and no other box can have a score above the threshold
    chosen = entries[likely]
    scores = chosen[:, 4:5] * chosen[:, 5:]
    rows[..., 5:][likely] = np.where(scores > thresh, scores, 0)
    rows = rows.reshape(n, -1, l.grid.entries)
    if suppress and limit:
        for image in rows:
            _suppress(image, thresh, limit)
    return rows if n > 1 else rows[0]
