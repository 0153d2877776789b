"""Where an image lands on the network's input. Training, validation and inference all come through here."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.data.settings import Augmentation, Preprocessing
from darknet_py.data.warp import PLAIN, Affine, Colour, Rect, warp

Fit = Literal["crop", "letterbox", "stretch"]
GREY = 0.5  # a letterbox's bars
MAX_ASPECT = 8  # of a resampled image that training takes its crops from
DRAWS = 9  # random numbers that `augment` takes


class Placement(NamedTuple):
    """The image is resized to width x height, and its corner put at left, top."""

    width: int
    height: int
    left: float
    top: float


def place(w: int, h: int, net_w: int, net_h: int, fit: Fit) -> Placement:
    """Centred, with Darknet's rounding. A crop covers the input, and a letterbox fits inside it."""
    if fit == "stretch":
        return Placement(net_w, net_h, 0, 0)
    by_width = (net_w * h < net_h * w) == (fit == "letterbox")
    width, height = (net_w, max(1, h * net_w // w)) if by_width else (max(1, w * net_h // h), net_h)
    return Placement(width, height, int((net_w - width) / 2), int((net_h - height) / 2))


def affine(image: Host, p: Placement) -> Affine:
    """Darknet's resize lines up the corner pixels, and does not smooth."""
    across, down = (image.shape[1] - 1) / max(p.width - 1, 1), (image.shape[0] - 1) / max(p.height - 1, 1)
    return across, 0.0, -p.left * across, 0.0, down, -p.top * down


def paint(image: Host, out: Host, p: Placement, within: Rect, colour: Colour = PLAIN, mirror: bool = False) -> None:
    """Draw the part of a placed image that lies within a rectangle. The rest of that becomes grey."""
    left, top = max(within[0], math.ceil(p.left)), max(within[1], math.ceil(p.top))
    rect = left, top, min(within[2], int(p.left + p.width)), min(within[3], int(p.top + p.height))
    if rect != within:
        out[within[1] : within[3], within[0] : within[2]] = GREY
    across, _, x0, *down = affine(image, p)
    across, x0 = (-across, image.shape[1] - 1 - x0) if mirror else (across, x0)
    warp(image, out, (across, 0.0, x0, down[0], down[1], down[2]), GREY, colour, rect)


def prepare(image: Host, out: Host, fit: Fit) -> Placement:
    p = place(image.shape[1], image.shape[0], out.shape[1], out.shape[0], fit)
    paint(image, out, p, (0, 0, out.shape[1], out.shape[0]))
    return p


def resample(image: Host, out: Host, fit: Fit, how: Preprocessing, cut: bool) -> Host:
    """With an interpolation: resize as torchvision does, smoothly, and with `cut` keep the centre that `out` holds."""
    if not how.interpolation:
        return image
    (h, w, c), (net_h, net_w, _), fraction = image.shape, out.shape, how.crop_fraction if fit == "crop" else 1
    width, height, *_ = place(w, h, int(net_w / fraction + 1e-3), int(net_h / fraction + 1e-3), fit)
    kept_w, kept_h = (net_w, net_h) if cut else (MAX_ASPECT * height, MAX_ASPECT * width)
    kept_w, kept_h = min(kept_w, width), min(kept_h, height)
    left, top = round((width - kept_w) / 2), round((height - kept_h) / 2)
    box = left * w / width, top * h / height, (left + kept_w) * w / width, (top + kept_h) * h / height
    picture = Image.fromarray(image[:, :, 0] if c == 1 else image)
    return np.atleast_3d(np.asarray(picture.resize((kept_w, kept_h), Image.Resampling[how.interpolation], box)))


def _scale(limit: float, draw: float) -> float:
    """Between 1 and the limit half of the time, and otherwise the inverse of that."""
    factor = 1 + (limit - 1) * abs(2 * draw - 1)
    return factor if draw < 0.5 else 1 / factor


def random_colour(a: Augmentation, draws: Sequence[float]) -> Colour:
    return Colour(a.hue * (2 * draws[0] - 1), _scale(a.saturation, draws[1]), _scale(a.exposure, draws[2]))


def augment(image: Host, out: Host, fit: Fit, a: Augmentation, draws: Sequence[float]) -> None:
    """`prepare` with a classifier's random zoom, aspect, crop, rotation, mirroring and colour."""
    (h, w, _), (net_h, net_w, _) = image.shape, out.shape
    zoom, aspect = a.zoom[0] + (a.zoom[1] - a.zoom[0]) * draws[0], _scale(a.aspect, draws[1])
    p = place(max(1, round(w * aspect)), h, max(1, round(net_w * zoom)), max(1, round(net_h * zoom)), fit)
    left, top = (
        -int(draw * (size - net + 1)) if size > net else (net - size) // 2
        for size, net, draw in ((p.width, net_w, draws[2]), (p.height, net_h, draws[3]))
    )
    across, _, x0, _, down, y0 = affine(image, p._replace(left=left, top=top))
    angle, mirror = math.radians(a.angle) * (2 * draws[4] - 1), -1 if a.flip and draws[5] < 0.5 else 1
    cos, sin, cx, cy = math.cos(angle), math.sin(angle), (net_w - 1) / 2, (net_h - 1) / 2
    xx, xy, yx, yy = cos * mirror, -sin, sin * mirror, cos  # about the input's centre
    m = across * xx, across * xy, x0 + across * (cx - xx * cx - xy * cy)
    n = down * yx, down * yy, y0 + down * (cy - yx * cx - yy * cy)
    warp(image, out, m + n, GREY if fit == "letterbox" else 0.0, random_colour(a, draws[6:]))
