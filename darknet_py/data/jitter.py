"""A detector's augmentation: moving the edges, mirroring, recolouring, and mosaics. The boxes follow the pixels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import corners
from darknet_py.data.prepare import Fit, Placement, paint, place, random_colour
from darknet_py.data.settings import Augmentation
from darknet_py.data.warp import Rect


class Jitter(NamedTuple):
    """The keys of the last head."""

    jitter: float  # each edge moves in or out by up to this share of the image
    resize: float  # and all together zoom by up to this factor


def _draw(
    image: Host, boxes: Host, out: Host, rect: Rect, shift: tuple[int, int], fit: Fit, a: Augmentation, j: Jitter,
    rng: np.random.Generator,
) -> Host:  # fmt: skip
    """Place an image as if on the whole input, move it by `shift`, and draw what is in `rect`. Returns those boxes."""
    (h, w, _), (net_h, net_w, _), draws = image.shape, out.shape, rng.random(10).tolist()
    outward, inward = (1 - max(j.resize, 1 / j.resize)) / 2, max(0, (1 - 1 / j.resize) / 2)
    zoom = [outward + (inward - outward) * draw for draw in draws[:2]]
    left, right, top, bottom = (j.jitter * (2 * draw - 1) + zoom[i % 2] for i, draw in enumerate(draws[2:6]))
    across, down = max(1 - left - right, 0.1), max(1 - top - bottom, 0.1)  # the share of the image that is shown
    shown = place(max(1, round(w * across)), max(1, round(h * down)), net_w, net_h, fit)
    width, height = max(1, round(shown.width / across)), max(1, round(shown.height / down))
    p = Placement(
        width, height, round(shown.left - left * width) + shift[0], round(shown.top - top * height) + shift[1]
    )
    mirror = a.flip and draws[6] < 0.5
    paint(image, out, p, rect, random_colour(a, draws[7:]), mirror)
    boxes = boxes.copy()
    boxes[:, 0] = 1 - boxes[:, 0] if mirror else boxes[:, 0]
    low, high = ((corner * p[:2] + p[2:]).clip(rect[:2], rect[2:]) for corner in corners(boxes))
    boxes[:, :2], boxes[:, 2:4] = (low + high) / 2 / (net_w, net_h), (high - low) / (net_w, net_h)
    return boxes.compress((high - low >= 1).all(1), 0)


def augment_boxes(
    fetch: Callable[[int], tuple[Host, Host]], out: Host, fit: Fit, a: Augmentation, j: Jitter, rng: np.random.Generator
) -> Host:
    """Fill `out` with the image and boxes `fetch(0)`, or with a mosaic of it and three more. Returns the boxes."""
    h, w, _ = out.shape
    if not (a.mosaic and rng.random() < 0.5):
        return rng.permutation(_draw(*fetch(0), out, (0, 0, w, h), (0, 0), fit, a, j, rng))
    x, y = (int(side * rng.uniform(0.2, 0.8)) for side in (w, h))
    quarters = [  # each image has a corner at the crossing
        ((left, top, right, bottom), (dx, dy))
        for top, bottom, dy in ((0, y, y - h), (y, h, y))
        for left, right, dx in ((0, x, x - w), (x, w, x))
    ]
    return rng.permutation(
        np.concatenate([_draw(*fetch(i), out, *at, fit, a, j, rng) for i, at in enumerate(quarters)])
    )
