"""A detector's augmentation: moving the edges, mirroring, recolouring, and mixing. The boxes follow the pixels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import corners
from darknet_py.data.mixing import blur_scene, mosaic_crossing
from darknet_py.data.prepare import Fit, Placement, paint, place, random_colour
from darknet_py.data.settings import Augmentation
from darknet_py.data.warp import Rect

LEAST_SHOWN = 0.1  # of an image's width and height


class Jitter(NamedTuple):
    """The keys of the last head."""

    jitter: float  # each edge moves in or out by up to this share of the image
    resize: float  # and all together zoom by up to this factor


def _jittered_placement(image: Host, out: Host, fit: Fit, j: Jitter, draws: list[float]) -> Placement:
    """Where the whole image lies on the input, once its edges have moved. `draws` are six numbers from 0 to 1."""
    h, w, _ = image.shape
    net_h, net_w, _ = out.shape
    # An edge's move is a share of the image, and positive inwards. Of the two zooms, the left and top edges take the
    # first and the others the second.
    most_outward = (1 - max(j.resize, 1 / j.resize)) / 2
    most_inward = max(0, (1 - 1 / j.resize) / 2)
    zooms = [most_outward + (most_inward - most_outward) * draw for draw in draws[:2]]
    left, right, top, bottom = (j.jitter * (2 * draw - 1) + zooms[i % 2] for i, draw in enumerate(draws[2:]))
    share_x = max(1 - left - right, LEAST_SHOWN)
    share_y = max(1 - top - bottom, LEAST_SHOWN)
    shown = place(max(1, round(w * share_x)), max(1, round(h * share_y)), net_w, net_h, fit)
    width = max(1, round(shown.width / share_x))
    height = max(1, round(shown.height / share_y))
    return Placement(width, height, round(shown.left - left * width), round(shown.top - top * height))


def _placed_boxes(boxes: Host, out: Host, p: Placement, rect: Rect, mirror: bool) -> Host:
    """From fractions of the image to fractions of the input, cut to `rect`. Those under a pixel are dropped."""
    input_size = out.shape[1], out.shape[0]
    boxes = boxes.copy()
    if mirror:
        boxes[:, 0] = 1 - boxes[:, 0]
    low, high = ((corner * (p.width, p.height) + (p.left, p.top)).clip(rect[:2], rect[2:]) for corner in corners(boxes))
    boxes[:, :2] = (low + high) / 2 / input_size
    boxes[:, 2:4] = (high - low) / input_size
    return boxes.compress((high - low >= 1).all(1), 0)


def augment_boxes(
    fetch: Callable[[int], tuple[Host, Host]], out: Host, fit: Fit, a: Augmentation, j: Jitter, rng: np.random.Generator
) -> Host:
    """Fill `out` with the image and boxes `fetch(0)`, and return the boxes. Half of the time, a mosaic adds `fetch(1)`
    to `fetch(3)`, or mixup blends `fetch(1)` in."""
    h, w, _ = out.shape
    whole = 0, 0, w, h

    def draw(number: int, target: Host, rect: Rect, shift_x: int = 0, shift_y: int = 0) -> Host:
        """Place an image as if on the whole input, shift it, and paint what is in `rect`. Returns the boxes there."""
        image, boxes = fetch(number)
        draws = rng.random(10).tolist()
        p = _jittered_placement(image, target, fit, j, draws[:6])
        p = p._replace(left=p.left + shift_x, top=p.top + shift_y)
        mirror = a.flip and draws[6] < 0.5
        paint(image, target, p, rect, random_colour(a, draws[7:]), mirror)
        return _placed_boxes(boxes, target, p, rect, mirror)

    if a.mosaic and rng.random() < 0.5:
        x, y = mosaic_crossing(w, h, rng)  # each image has a corner there
        parts = [
            draw(0, out, (0, 0, x, y), x - w, y - h),
            draw(1, out, (x, 0, w, y), x, y - h),
            draw(2, out, (0, y, x, h), x - w, y),
            draw(3, out, (x, y, w, h), x, y),
        ]
    elif a.mixup and rng.random() < 0.5:
        other = np.empty_like(out)
        parts = [draw(0, out, whole), draw(1, other, whole)]
        out[...] = (out + other) / 2
    else:
        parts = [draw(0, out, whole)]
    boxes = rng.permutation(np.concatenate(parts))
    if a.blur:
        blur_scene(out, boxes, a.blur, rng)
    return boxes
