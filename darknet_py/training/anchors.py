"""Anchors that fit a data set's boxes: k-means, with 1 - IoU as the distance between two sizes."""

import contextlib
from collections.abc import Sequence

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.images import open_image
from darknet_py.data.prepare import Fit, place
from darknet_py.errors import DarknetError

# A sample this large gives the same anchors as the whole set.
MAX_IMAGES = 2000
MAX_BOXES = 20_000
RESTARTS = 5
MAX_ITERATIONS = 100
LEAST_CELLS = 3  # across a box, for a head to take it from a finer one. YOLOv3's anchors roughly follow this


def sample_shapes(split: Split, count: int) -> dict[int, tuple[int, int]]:
    """The width and height of some images, by their indexes. Unreadable ones are left out, as training leaves them."""
    shapes = {}
    for i in np.random.default_rng(0).permutation(split.size)[:count]:
        with contextlib.suppress(DarknetError):
            height, width, _ = open_image(split.picture(i), 1).shape
            shapes[i] = width, height
    return shapes


def box_sizes(split: Split, width: int, height: int, fit: Fit) -> Host:
    """[box][w, h] in pixels of the network's input."""
    rng = np.random.default_rng(0)
    sizes = []
    if fit == "letterbox":  # where a box lands depends on its image's shape, so images must be opened
        for i, image_size in sample_shapes(split, MAX_IMAGES).items():
            placed = place(*image_size, width, height, fit)
            sizes.append(split.labels[i][:, 2:4] * (placed.width, placed.height))
    else:
        sizes = [split.labels[i][:, 2:4] * (width, height) for i in rng.permutation(split.size)]
    if not sum(map(len, sizes)):
        raise DarknetError("the training images have no boxes")
    return rng.permutation(np.concatenate(sizes))[:MAX_BOXES]


def _iou(sizes: Host, anchors: Host) -> Host:
    """[size][anchor], for boxes that share their centre."""
    intersection = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    union = sizes.prod(1, keepdims=True) + anchors.prod(1) - intersection
    return np.asarray(intersection / union)


def mean_iou(sizes: Host, anchors: Host) -> float:
    """Of a box with its nearest anchor."""
    return float(_iou(sizes, anchors).max(1).mean())


def _kmeans(sizes: Host, count: int, rng: np.random.Generator) -> Host:
    anchors = sizes[rng.integers(len(sizes), size=1)]
    while len(anchors) < count:  # k-means++: each seed is likely to be far from those before it
        odds = (1 - _iou(sizes, anchors).max(1)) ** 2 + 1e-12
        anchors = np.vstack([anchors, rng.choice(sizes, p=odds / odds.sum())])
    for _ in range(MAX_ITERATIONS):
        before = anchors.copy()
        nearest = _iou(sizes, anchors).argmax(1)
        for i in np.unique(nearest):
            anchors[i] = sizes[nearest == i].mean(0)
        if np.allclose(anchors, before, atol=0.01):
            break
    return anchors


def fit_anchors(sizes: Host, count: int) -> Host:
    """[count][w, h], smallest first."""
    rng = np.random.default_rng(0)
    candidates = [_kmeans(sizes, count, rng) for _ in range(RESTARTS)]
    best = max(candidates, key=lambda anchors: mean_iou(sizes, anchors))
    return best[np.argsort(best.prod(1))]


def fit_head_anchors(sizes: Host, strides: Sequence[float], present: Sequence[Host]) -> list[Host]:
    """New anchors for each head, from the boxes that suit its cells. `strides` are the cells' sides, smallest first.

    One k-means for all heads would spend most anchors on the commonest size, and so hand small objects to a coarse
    grid, which places them badly. A head with fewer boxes than anchors keeps its `present` ones.
    """
    sides = np.sqrt(sizes.prod(1))
    head_of_box = np.digitize(sides, [LEAST_CELLS * stride for stride in strides[1:]])
    fitted = []
    for head, anchors in enumerate(present):
        own_sizes = sizes[head_of_box == head]
        if len(own_sizes) >= len(anchors):
            anchors = fit_anchors(own_sizes, len(anchors))
        fitted.append(anchors)
    return fitted
