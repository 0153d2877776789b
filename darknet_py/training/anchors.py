"""Anchors that fit a data set's boxes: k-means, with the overlap of two sizes for their nearness."""

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.images import open_image
from darknet_py.data.prepare import Fit, place
from darknet_py.errors import DarknetError

MAX_IMAGES, MAX_BOXES = 2000, 20_000  # a sample this large gives the same anchors as all
TRIES, ROUNDS = 5, 100


def box_sizes(split: Split, width: int, height: int, fit: Fit) -> Host:
    """[box][w, h] in pixels of the network's input."""
    rng, sizes = np.random.default_rng(0), []
    for i in rng.permutation(split.size)[: MAX_IMAGES if fit == "letterbox" else None]:
        h, w = open_image(split.picture(i), 1).shape[:2] if fit == "letterbox" else (height, width)
        sizes.append(split.labels[i][:, 2:4] * place(w, h, width, height, fit)[:2])
    if not sum(map(len, sizes)):
        raise DarknetError("the training images have no boxes")
    return rng.permutation(np.concatenate(sizes))[:MAX_BOXES]


def _overlaps(sizes: Host, anchors: Host) -> Host:
    shared = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    return np.asarray(shared / (sizes.prod(1, keepdims=True) + anchors.prod(1) - shared))


def _cluster(sizes: Host, count: int, rng: np.random.Generator) -> Host:
    anchors = sizes[rng.integers(len(sizes), size=1)]
    while len(anchors) < count:  # k-means++: each seed is likely to be far from those before it
        far = (1 - _overlaps(sizes, anchors).max(1)) ** 2 + 1e-12
        anchors = np.vstack([anchors, rng.choice(sizes, p=far / far.sum())])
    for _ in range(ROUNDS):
        nearest, old = _overlaps(sizes, anchors).argmax(1), anchors.copy()
        for i in np.unique(nearest):
            anchors[i] = sizes[nearest == i].mean(0)
        if np.allclose(anchors, old, atol=0.01):
            break
    return anchors


def fit_anchors(sizes: Host, count: int) -> tuple[Host, float]:
    """[count][w, h], smallest first; and the mean overlap of a box with its nearest anchor."""
    rng = np.random.default_rng(0)
    tries = [_cluster(sizes, count, rng) for _ in range(TRIES)]
    overlap, best = max((_overlaps(sizes, anchors).max(1).mean(), i) for i, anchors in enumerate(tries))
    return tries[best][np.argsort(tries[best].prod(1))], float(overlap)
