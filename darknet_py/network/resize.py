"""Changing a network's input size or batch. The weights stay."""

import copy
import operator
import time
from collections.abc import Callable
from numbers import Integral

from darknet_py.arrays import NOTHING, Shape
from darknet_py.cfg import Section
from darknet_py.device import Memory
from darknet_py.device.backend import Tally
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.layer import MAX_FLOATS, Layer, Setup
from darknet_py.network import Network
from darknet_py.plan.memory import share_buffers

SEARCH = 130  # pixels to look each way for a size that works: past any stock network's total stride
SEARCH_SECONDS = 2


def setup_for(net: Network, dev: Memory, shape: Shape, earlier: list[Layer]) -> Setup:
    if shape.size > MAX_FLOATS:
        raise DarknetError(f"an input of {shape.n} x {shape} floats is over the limit of 2^31")
    steps = 1 if shape.n % net.time_steps else net.time_steps
    return Setup(dev, net.train and len(earlier) >= net.frozen, shape, earlier, steps)


def locate(error: ShapeError, section: Section, index: int) -> ShapeError:
    return ShapeError(f"{section.where()}: layer {index}, [{section.name}], {error}")


def nearest_sizes(attempt: Callable[[Shape], object], wanted: Shape, known: Shape | None) -> str:
    """A sentence on the widths and heights near `wanted` that `attempt` accepts. `known` is a size that works."""

    deadline = time.monotonic() + SEARCH_SECONDS

    def works(axis: str, value: int) -> bool:
        if time.monotonic() > deadline:
            return False
        try:
            attempt((known or wanted._replace(w=value, h=value))._replace(n=1)._replace(**{axis: value}))
        except DarknetError:
            return False
        return True

    advice = []
    for axis, noun in (("w", "width"), ("h", "height")):
        value = getattr(wanted, axis)
        centres = value, getattr(known or wanted, axis)
        tries = sorted({size for centre in centres for size in range(max(1, centre - SEARCH), centre + SEARCH)})
        if not works(axis, value):
            sides = [size for size in tries if size < value][::-1], [size for size in tries if size > value]
            found = [str(size) for side in sides if (size := next((s for s in side if works(axis, s)), 0))]
            advice += [f"{noun} {' or '.join(found)}"] if found else []
    return f". The nearest that works is {', '.join(advice)}" if advice else ""


def _resize_layers(net: Network, layers: list[Layer], dev: Memory, shape: Shape) -> None:
    done: list[Layer] = []
    for l in layers:
        try:
            l.type.resize(l, setup_for(net, dev, shape, done))
        except ShapeError as error:
            raise locate(error, l.section, l.index) from None
        done.append(l)


def tally_activations(net: Network, shape: Shape) -> Tally:
    """What the input and the layers would allocate. Raises ShapeError if they refuse the shape. Changes nothing."""
    tally = Tally()
    _resize_layers(net, [copy.copy(l) for l in net.layers], tally, shape)
    tally.mirror(shape)
    return tally


def resize_input(net: Network, shape: Shape) -> None:
    truths = {(l.out_shape.n, l.truths) for l in net.layers if l.has_loss}
    if len(truths) > 1:
        raise DarknetError(f"{net.section.path}: its losses need truths of different kinds or sizes")
    net.shape = shape
    net.input, net.input_gpu = net.dev.mirror(shape)
    net.pixels = net.dev.mirror(shape if net.mixing else NOTHING)
    net.tapes, net.plans = {}, {}
    share_buffers(net.layers, "delta", {l.index for l in net.layers if l.has_loss}, {})
    net.truth, net.truth_gpu = net.dev.mirror(truths.pop() if truths else NOTHING)
    net.present, net.present_gpu = net.dev.mirror((shape.n,))


def checked_shape(net: Network, width: int | None, height: int | None, batch: int | None) -> Shape:
    try:
        asked = zip((batch, height, width), net.shape[:3], strict=True)
        n, h, w = (was if size is None else operator.index(size) for size, was in asked)
    except TypeError:
        n = h = w = 0
    if min(n, h, w) < 1:
        raise DarknetError(f"width, height and batch must be whole numbers above 0, not {width}, {height}, {batch}")
    try:
        if (shape := Shape(n, h, w, net.shape.c)) != net.shape:
            tally_activations(net, shape)
    except ShapeError as error:
        advice = nearest_sizes(lambda size: tally_activations(net, size), shape, net.shape)
        raise ShapeError(f"cannot resize to {w}x{h}: {error}{advice}") from None
    return shape


def resize_outline(net: Network, size: tuple[int, int] | None, batch: int | None) -> None:
    """`resize_network` for a network that has no device. Here the batch counts sequences, as a cfg's does."""
    width, height = size or (None, None)
    net.shape = checked_shape(net, width, height, batch and batch * net.time_steps)
    _resize_layers(net, net.layers, Tally(), net.shape)


def resize_network(
    net: Network, width: int | None = None, height: int | None = None, batch: int | None = None,
    time_steps: int | None = None,
) -> None:  # fmt: skip
    """What is left out stays as it is. A refused size raises ShapeError and leaves the network as it was."""
    with net.lock:
        old, old_steps, shape = net.shape, net.time_steps, checked_shape(net, width, height, batch)
        if time_steps is not None and not (isinstance(time_steps, Integral) and time_steps > 0):
            raise DarknetError(f"time_steps must be a whole number above 0, not {time_steps}")
        net.time_steps = int(time_steps or old_steps)
        if (shape, net.time_steps) == (old, old_steps):
            return
        try:
            _resize_layers(net, net.layers, net.dev, shape)
            resize_input(net, shape)
        except BaseException:  # out of memory, or Ctrl-C
            net.time_steps = old_steps
            _resize_layers(net, net.layers, net.dev, old)
            resize_input(net, old)
            raise
