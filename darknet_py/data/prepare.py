"""Where an image lands on the network's input. Training, validation and inference all come through here."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.data.pixels import to_pillow, white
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
    wider_than_input = net_w * h < net_h * w
    widths_match = wider_than_input if fit == "letterbox" else not wider_than_input
    if widths_match:
        width, height = net_w, max(1, h * net_w // w)
    else:
        width, height = max(1, w * net_h // h), net_h
    return Placement(width, height, int((net_w - width) / 2), int((net_h - height) / 2))


def affine(image: Host, p: Placement) -> Affine:
    """Darknet's resize lines up the corner pixels, and does not smooth."""
    step_x = (image.shape[1] - 1) / max(p.width - 1, 1)
    step_y = (image.shape[0] - 1) / max(p.height - 1, 1)
    return step_x, 0.0, -p.left * step_x, 0.0, step_y, -p.top * step_y


def paint(image: Host, out: Host, p: Placement, within: Rect, colour: Colour = PLAIN, mirror: bool = False) -> None:
    """Draw the part of a placed image that lies within a rectangle. The rest of the rectangle becomes grey."""
    left, top, right, bottom = within
    covered = (
        max(left, math.ceil(p.left)),
        max(top, math.ceil(p.top)),
        min(right, int(p.left + p.width)),
        min(bottom, int(p.top + p.height)),
    )
    if covered != within:
        out[top:bottom, left:right] = GREY
    step_x, _, x0, _, step_y, y0 = affine(image, p)
    if mirror:
        step_x = -step_x
        x0 = image.shape[1] - 1 - x0
    warp(image, out, (step_x, 0.0, x0, 0.0, step_y, y0), GREY, colour, covered)


def prepare(image: Host, out: Host, fit: Fit) -> Placement:
    net_h, net_w, _ = out.shape
    p = place(image.shape[1], image.shape[0], net_w, net_h, fit)
    paint(image, out, p, (0, 0, net_w, net_h))
    return p


def _resize(image: Host, size: tuple[int, int], interpolation: str, box: tuple[float, float, float, float]) -> Host:
    """The part of the image in `box`, through one of Pillow's filters."""
    kernel = Image.Resampling[interpolation]
    if image.dtype == np.uint8:
        return np.atleast_3d(np.asarray(to_pillow(image).resize(size, kernel, box)))
    # Pillow has no 16-bit colour, so each channel is resized alone, as floats.
    channels = [Image.fromarray(image[:, :, k].astype(np.float32)) for k in range(image.shape[2])]
    resized: Host = np.dstack([np.asarray(channel.resize(size, kernel, box)) for channel in channels])
    return resized.round().clip(0, white(image)).astype(image.dtype)


def resize_as_opencv(image: Host, size: tuple[int, int], kept: Rect) -> Host:
    """A part of the image at this size, by INTER_LINEAR, which lines up the images' edges and does not smooth."""
    h, w, c = image.shape
    left, top, right, bottom = kept
    if size == (w, h):
        return np.ascontiguousarray(image[top:bottom, left:right])
    step_x = w / size[0]
    step_y = h / size[1]
    border = 1 if min(step_x, step_y) < 1 else 0  # an enlargement samples past the centres of the outer pixels
    if border:
        image = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    x0 = (left + 0.5) * step_x - 0.5 + border
    y0 = (top + 0.5) * step_y - 0.5 + border
    resized = np.empty((bottom - top, right - left, c), np.float32)
    warp(image, resized, (step_x, 0.0, x0, 0.0, step_y, y0), GREY)
    resized *= white(image)
    resized += 0.5
    return resized.astype(image.dtype)


def resample(image: Host, out: Host, fit: Fit, how: Preprocessing, cut: bool) -> Host:
    """With an interpolation: resize as torchvision or OpenCV does, and with `cut` keep the centre that `out` holds."""
    if not how.interpolation:
        return image
    h, w, _ = image.shape
    net_h, net_w, _ = out.shape
    fraction = 1 if fit == "letterbox" else how.crop_fraction
    width, height, _, _ = place(w, h, int(net_w / fraction + 1e-3), int(net_h / fraction + 1e-3), fit)
    kept_w = min(width, net_w if cut else MAX_ASPECT * height)
    kept_h = min(height, net_h if cut else MAX_ASPECT * width)
    if how.interpolation == "OPENCV":
        left, top = (width - kept_w) // 2, (height - kept_h) // 2
        return resize_as_opencv(image, (width, height), (left, top, left + kept_w, top + kept_h))
    left = round((width - kept_w) / 2)
    top = round((height - kept_h) / 2)
    box = left * w / width, top * h / height, (left + kept_w) * w / width, (top + kept_h) * h / height
    return _resize(image, (kept_w, kept_h), how.interpolation, box)


def _scale(limit: float, draw: float) -> float:
    """Between 1 and the limit half of the time, and otherwise the inverse of that."""
    factor = 1 + (limit - 1) * abs(2 * draw - 1)
    return factor if draw < 0.5 else 1 / factor


def random_colour(a: Augmentation, draws: Sequence[float]) -> Colour:
    return Colour(a.hue * (2 * draws[0] - 1), _scale(a.saturation, draws[1]), _scale(a.exposure, draws[2]))


def _random_offset(size: int, net_size: int, draw: float) -> int:
    """Of a placed image along one axis: a random crop if it is longer than the input, or else the centre."""
    if size > net_size:
        return -int(draw * (size - net_size + 1))
    return (net_size - size) // 2


def augment(image: Host, out: Host, fit: Fit, a: Augmentation, draws: Sequence[float]) -> None:
    """`prepare` with a classifier's random zoom, aspect, crop, rotation, mirroring and colour."""
    h, w, _ = image.shape
    net_h, net_w, _ = out.shape
    zoom = a.zoom[0] + (a.zoom[1] - a.zoom[0]) * draws[0]
    aspect = _scale(a.aspect, draws[1])
    p = place(max(1, round(w * aspect)), h, max(1, round(net_w * zoom)), max(1, round(net_h * zoom)), fit)
    p = p._replace(left=_random_offset(p.width, net_w, draws[2]), top=_random_offset(p.height, net_h, draws[3]))
    step_x, _, x0, _, step_y, y0 = affine(image, p)
    # The matrix [[xx, xy], [yx, yy]] mirrors and rotates about the input's centre, (cx, cy).
    angle = math.radians(a.angle) * (2 * draws[4] - 1)
    mirror = -1 if a.flip and draws[5] < 0.5 else 1
    xx, xy = math.cos(angle) * mirror, -math.sin(angle)
    yx, yy = math.sin(angle) * mirror, math.cos(angle)
    cx, cy = (net_w - 1) / 2, (net_h - 1) / 2
    source_x = step_x * xx, step_x * xy, x0 + step_x * (cx - xx * cx - xy * cy)
    source_y = step_y * yx, step_y * yy, y0 + step_y * (cy - yx * cx - yy * cy)
    fill = GREY if fit == "letterbox" else 0.0
    warp(image, out, source_x + source_y, fill, random_colour(a, draws[6:]))
