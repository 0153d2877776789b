"""[priorbox]: SSD's default boxes for each cell of the previous layer. They depend on sizes alone.

The output is (N, 2, 4 x boxes, 1). Channel 0 has each box's left, top, right and bottom as fractions of the image, and
channel 1 the variances that its predicted offsets are multiplied by.
"""

import math

import numpy as np

from darknet_py.arrays import A, Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, LayerType, Setup, State, resize_output
from darknet_py.layers.caffe.common import backward_nothing

MAX_SIZES = 32  # of each of min_size and aspect_ratio


class PriorboxLayer(Layer):
    sizes: Host  # [boxes of a cell][width, height], in pixels
    variances: list[float]  # one, or one for each side of a box
    clip: bool
    offset: float  # of a box's centre in its cell
    steps_xy: tuple[float, float]  # pixels from cell to cell, or 0 to spread the cells over the image
    image_size: tuple[int, int]  # width and height, or 0 for the network's
    priors: Pair  # the output of one image


def _read_sizes(section: Section) -> Host:
    """For each min_size: its square, the square of its geometric mean with max_size, then each other aspect ratio."""
    smallest = section.numbers("min_size", minimum=1e-6)
    largest = section.numbers("max_size", minimum=1e-6)
    stated = section.numbers("aspect_ratio", minimum=1e-6)
    flip = section.flag("flip", True)
    if not 1 <= len(smallest) <= MAX_SIZES or len(largest) not in (0, len(smallest)) or len(stated) > MAX_SIZES:
        raise section.error("", f"needs 1 to {MAX_SIZES} of min_size, and a max_size for each or for none")
    ratios = [1.0]
    for ratio in stated:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for i, side in enumerate(smallest):
        sizes.append((side, side))
        if largest:
            between = math.sqrt(side * largest[i])
            sizes.append((between, between))
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return np.array(sizes)


def make_priorbox_layer(section: Section, setup: Setup) -> PriorboxLayer:
    l = PriorboxLayer(PRIORBOX, section, setup)
    l.sizes = _read_sizes(section)
    l.variances = section.numbers("variance", minimum=0) or [0.1]
    if len(l.variances) not in (1, 4):
        raise section.error("variance", "needs one number or four")
    l.clip = section.flag("clip")
    l.offset = section.number("offset", 0.5)
    l.steps_xy = section.number("step_x", 0, minimum=0), section.number("step_y", 0, minimum=0)
    l.image_size = section.integer("image_width", 0), section.integer("image_height", 0)
    resize_priorbox_layer(l, setup)
    return l


def prior_table(l: PriorboxLayer, image: Shape) -> Host:
    """One image's output, as [h][w][boxes of a cell][side][position, variance]."""
    _, h, w, _ = l.in_shape
    width = l.image_size[0] or image.w
    height = l.image_size[1] or image.h
    xs = (np.arange(w) + l.offset) * (l.steps_xy[0] or width / w)
    ys = (np.arange(h) + l.offset) * (l.steps_xy[1] or height / h)
    centres = np.stack(np.meshgrid(xs, ys), axis=2)[:, :, None]
    corners = np.concatenate([centres - l.sizes / 2, centres + l.sizes / 2], axis=3) / (width, height, width, height)
    if l.clip:
        corners = corners.clip(0, 1)
    return np.stack([corners, np.broadcast_to(l.variances, corners.shape)], axis=4).astype(np.float32)


def resize_priorbox_layer(l: PriorboxLayer, setup: Setup) -> None:
    n, h, w, _ = setup.input
    resize_output(l, setup, Shape(n, h * w * len(l.sizes) * 4, 1, 2))
    l.priors = setup.dev.constant(prior_table(l, setup.net_input))


def forward_priorbox_layer(l: PriorboxLayer, s: State[A]) -> None:
    images = l.out_shape.flat
    s.dev.copy(s.dev.pick(*l.priors), s.dev.pick(l.output, l.output_gpu), View(), view(images), images)


PRIORBOX: LayerType[PriorboxLayer] = LayerType(
    ("priorbox",), make_priorbox_layer, resize_priorbox_layer, forward_priorbox_layer, backward_nothing
)
