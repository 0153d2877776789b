"""What the detection heads share. A head's output is its input, activated; `decode` makes boxes of that."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import NOTHING, A, Host, Shape
from darknet_py.boxes import Grid
from darknet_py.cfg import Section
from darknet_py.device import Activation, BiasActivation, View
from darknet_py.device.tensor import Pair
from darknet_py.errors import log
from darknet_py.layer import Layer, Setup, State, axpby, resize_output
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.convolutional import ConvolutionalLayer

OBJECTNESS_BIAS = -4.0  # of a fresh layer: nearly every prediction has no object
SLOPE_AT_ZERO = 0.25  # of the logistic function


class HeadLayer(Layer):
    optional_loss = True
    classes: int
    per_class: int  # channels of the input
    anchors: Host  # [anchors][w, h], as the cfg gives them
    anchor_sizes: Host  # and as fractions of the image
    mask: Host  # those that this head predicts for
    grid: Grid
    nms_power = 0.0  # the exponent of DIoU's distance term in NMS, or 0 for the plain IoU
    jitter: float
    resize: float
    random: float
    anchors_on_device: Pair  # anchor_sizes, for the loss
    # One number for each channel:
    zeros: Pair
    ones: Pair
    sums: Pair  # scratch
    is_logistic: Pair  # 1 where the output is the logistic function of the input, and 0 where it is the input itself
    stretch: Pair  # the output's factor, such as scale_x_y. Where is_logistic is 0, it is divided by SLOPE_AT_ZERO
    # (the layer, one image's output, a threshold) -> the boxes whose objectness is above it, and their classes' scores
    decode: Callable[[Any, Host, float], tuple[Host, Host]]


def read_head(l: HeadLayer, section: Section, setup: Setup, classes: int) -> None:
    if section.integer("coords", 4) != 4:
        raise section.error("coords", "is not supported: a box has 4")
    if setup.train:
        section.refuse("map", "classfix")
    section.among("map", "classfix", "max", "absolute", "show_details")  # `max`: any number will do
    l.classes = section.integer("classes", classes, 1, 1 << 20)
    l.jitter = section.number("jitter", 0.2, 0, 0.49)
    l.resize = section.number("resize", 1, 0.1, 10)
    l.random = section.number("random", 0, 0, 10)


def read_anchors(l: HeadLayer, section: Section, mask: list[int]) -> None:
    """Two slips that stock cfgs have are mended where the list itself shows what was meant."""
    count = section.integer("num", 1, 1, 1024)
    sizes = section.numbers("anchors", minimum=0)
    spaced = re.sub(r"(?<=\d)\s+(?=\d)", ",", section.raw("anchors"))
    if len(sizes) < 2 * count and spaced != section.raw("anchors"):
        log.warning("%s: anchors lacks a comma between two numbers, and is read with it", section.where("anchors"))
        section.options["anchors"] = spaced, section.options["anchors"][1]
        sizes = section.numbers("anchors", minimum=0)
    if count <= max(mask, default=0) < len(sizes) // 2:
        count = len(sizes) // 2
        log.warning("%s: num is too low for the mask, and is read as %d", section.where("num"), count)
        section.options["num"] = str(count), section.options.get("num", ("", section.line))[1]
    if 0 < len(sizes) < 2 * count:
        raise section.error("anchors", f"has {len(sizes)} numbers, and num={count} needs {2 * count}")
    if len(sizes) >= 4 * count and section.word("num") and "." not in section.word("anchors"):
        log.warning(
            "%s: anchors has %d numbers, and num=%d uses %d. Decimals need a point",
            section.where("anchors"),
            len(sizes),
            count,
            2 * count,
        )
    if max(mask, default=0) >= count:
        raise section.error("mask", f"names an anchor past the {count} that there are")
    l.anchors = np.reshape(sizes[: 2 * count] or [0.5] * (2 * count), (count, 2))
    l.mask = np.array(mask or range(count), np.int32)
    l.per_class = len(l.mask)


def check_inputs(l: HeadLayer, setup: Setup, found: int, needed: int, why: str) -> None:
    before = setup.earlier[-1] if setup.earlier else None
    if found != needed and isinstance(before, ConvolutionalLayer) and before.filters == found:
        key = "output" if before.type is CONNECTED else "filters"
        raise before.section.error(key, f"does not fit the head after it. Set {key}={needed}, which is {why}")
    if found != needed:
        raise l.section.error("", f"has {found} inputs, and needs {needed}, which is {why}")


def resize_head(l: HeadLayer, setup: Setup, coords: int, unit: tuple[int, int]) -> None:
    """The cfg's anchors count in `unit`: the width and height of the image, in pixels or in cells."""
    n, h, w, c = setup.input
    entries = coords + 1 + l.classes
    l.anchors = np.array(l.anchors, float)  # a user may have assigned a list to either
    l.mask = np.array(l.mask, np.int32)
    if not 0 <= l.mask.min() <= l.mask.max() < len(l.anchors):
        raise l.section.error("mask", f"names an anchor past the {len(l.anchors)} that there are")
    if setup.train and not l.anchors.all(1).any():  # beside a proper anchor, an empty one is just never chosen
        raise l.section.error("anchors", "gives only empty boxes, so nothing can be learnt. Make each 0 at least 1")
    check_inputs(l, setup, c, len(l.mask) * entries, f"(classes + {coords + 1}) x {len(l.mask)} anchors")
    resize_output(l, setup, setup.input)
    l.grid = Grid(n, h, w, len(l.mask), entries, l.classes, len(l.anchors))
    l.anchor_sizes = (l.anchors / unit).astype(np.float32)
    for array in (l.anchors, l.anchor_sizes, l.mask):  # others derive from these, so only assignment can change them
        array.flags.writeable = False
    l.anchors_on_device = setup.dev.constant(l.anchor_sizes)
    l.zeros = setup.dev.mirror((c,))
    l.ones = setup.dev.constant(np.broadcast_to(np.float32(1), c))
    l.sums = setup.dev.mirror((2, c))
    add_loss(l, setup)


def add_loss(l: HeadLayer, setup: Setup) -> None:
    l.has_loss = setup.train
    l.cost, l.cost_gpu = setup.dev.mirror((setup.input.n,) if setup.train else NOTHING)


def set_slopes(l: HeadLayer, setup: Setup, is_logistic: Host, stretch: Host) -> None:
    """From one number for each entry of a prediction."""
    l.is_logistic = setup.dev.constant(np.tile(is_logistic, len(l.mask)).astype(np.float32))
    factors = np.where(is_logistic, stretch, stretch / SLOPE_AT_ZERO)
    l.stretch = setup.dev.constant(np.tile(factors, len(l.mask)).astype(np.float32))


def _objectness_entry(l: HeadLayer) -> int:
    """A prediction's entries are its box, its objectness and its classes."""
    return l.grid.entries - l.classes - 1


def start_quietly(l: HeadLayer, setup: Setup) -> None:
    """A fresh layer before the head predicts its anchors, and hardly any object. That spares a long burn-in."""
    before = setup.earlier[-1] if setup.earlier else None
    if isinstance(before, ConvolutionalLayer) and before.params and not before.batch_normalize:
        biases, weights = before.params
        is_objectness = np.arange(before.filters) % l.grid.entries == _objectness_entry(l)
        biases.initial = np.where(is_objectness, OBJECTNESS_BIAS, 0.0)
        weights.initial /= 10


def sigmoid(l: HeadLayer, s: State[A]) -> A:
    """Set the output to the logistic function of the input."""
    output = s.dev.pick(l.output, l.output_gpu)
    zeros = s.dev.pick(*l.zeros)
    ones = s.dev.pick(*l.ones)
    s.dev.activate(s.input, BiasActivation(zeros, ones, zeros, Activation.LOGISTIC), output, l.out_shape)
    return output


def copy_entries(l: HeadLayer, s: State[A], x: A, first: int, count: int, scale: float = 1.0) -> None:
    """Set some entries of every prediction to those of x, stretched about 0.5."""
    g = l.grid
    at = View(first, 0, g.w * g.anchors * g.entries, g.entries)
    block = Shape(1, g.n * g.h, g.w * g.anchors, count)
    s.dev.copy(x, s.dev.pick(l.output, l.output_gpu), at, at, block, scale, shift=(1 - scale) / 2)


def loss_grid(l: HeadLayer, s: State[A]) -> Grid | None:
    """The grid with the room in this pass's truth, if the pass is to measure the head's loss."""
    if not s.train or s.context.boxes is None:
        return None
    return l.grid._replace(boxes=s.context.boxes.shape[1])


def backward_head_layer(l: HeadLayer, s: State[A]) -> None:
    """As in Darknet, the delta of the head's own loss goes to the input as it is, without the activations' slopes."""
    if not s.delta:
        return
    dev = s.dev
    shape = l.out_shape
    delta = dev.pick(l.delta, l.delta_gpu)
    if s.context.own_loss:
        # `is_logistic` serves as the gain. Where it is 0, the slope is SLOPE_AT_ZERO for any input, and `stretch`
        # turns that into the identity's.
        zeros = dev.pick(*l.zeros)
        f = BiasActivation(zeros, dev.pick(*l.is_logistic), zeros, Activation.LOGISTIC)
        dev.activate_backward(s.input, f, delta, dev.pick(*l.sums), shape)
        dev.multiply(delta, dev.pick(*l.stretch), delta, shape, View(), spread=False, add=False)
    axpby(dev, delta, s.delta.array, shape.size, keep=s.delta.add)


def refuse_own_loss(l: HeadLayer, s: State[A]) -> None:
    if s.context.own_loss:
        raise l.section.error("softmax", "has no gradient but that of the head's own loss. Use train_batch")


def decode_grid(l: HeadLayer, output: Host, thresh: float, squared: bool = False) -> tuple[Host, Host]:
    """The boxes whose objectness is above the threshold, and their entries."""
    g = l.grid
    objectness = _objectness_entry(l)
    entries = output.reshape(-1, g.entries)
    found = np.flatnonzero(entries[:, objectness] > thresh)
    entries = entries[found]
    cell, anchor = np.divmod(found, g.anchors)
    step = objectness // 4  # a Gaussian head has an uncertainty after each of x, y, w and h
    boxes = entries[:, :objectness:step].copy()
    boxes[:, 0] = (boxes[:, 0] + cell % g.w) / g.w
    boxes[:, 1] = (boxes[:, 1] + cell // g.w) / g.h
    sizes = 4 * boxes[:, 2:] ** 2 if squared else np.exp(np.minimum(boxes[:, 2:], 30))
    boxes[:, 2:] = sizes * l.anchor_sizes[l.mask[anchor]]
    return boxes, entries
