"""Changing a network's input size or batch. The weights stay."""

import copy
import operator
import time
from collections.abc import Callable
from numbers import Integral
from typing import TypeVar

import numpy as np

from darknet_py.arrays import NOTHING, Shape
from darknet_py.boxes import TRUTH
from darknet_py.cfg import Section
from darknet_py.device import Hyperparameters
from darknet_py.device.tensor import Memory
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.layer import MAX_FLOATS, Layer, Setup
from darknet_py.network import Network, PassInputs, output_layers
from darknet_py.scalars import plain_numbers

T = TypeVar("T")
SIZED_FIELDS = "shape", "time_steps", "input", "input_gpu", "pass_inputs"
SEARCH = 130  # pixels to look each way for a size that works: past any stock network's total stride
SEARCH_SECONDS = 2


def setup_for(net: Network, memory: Memory, shape: Shape, earlier: list[Layer]) -> Setup:
    if shape.size > MAX_FLOATS:
        raise DarknetError(f"an input of {shape.n} x {shape} floats is over the limit of 2^31")
    steps = 1 if shape.n % net.time_steps else net.time_steps
    return Setup(memory, net.train and len(earlier) >= net.frozen, shape, earlier, steps)


def locate(error: ShapeError, section: Section, index: int) -> ShapeError:
    return ShapeError(f"{section.where()}: layer {index}, [{section.name}], {error}")


def nearest_sizes(attempt: Callable[[Shape], object], wanted: Shape, known: Shape | None) -> str:
    """A sentence on the widths and heights near `wanted` that `attempt` accepts. `known` is a size that works."""

    deadline = time.monotonic() + SEARCH_SECONDS

    def works(axis: str, value: int) -> bool:
        if time.monotonic() > deadline:
            return False
        others = known or wanted._replace(w=value, h=value)  # with no size known to work, try squares
        try:
            attempt(others._replace(n=1, **{axis: value}))
        except DarknetError:
            return False
        return True

    advice = []
    for axis, noun in (("w", "width"), ("h", "height")):
        value = getattr(wanted, axis)
        if works(axis, value):
            continue
        centres = value, getattr(known or wanted, axis)
        tries = sorted({size for centre in centres for size in range(max(1, centre - SEARCH), centre + SEARCH)})
        below = next((size for size in reversed(tries) if size < value and works(axis, size)), None)
        above = next((size for size in tries if size > value and works(axis, size)), None)
        found = [str(size) for size in (below, above) if size]
        if found:
            advice.append(f"{noun} {' or '.join(found)}")
    return f". The nearest that works is {', '.join(advice)}" if advice else ""


def _resize_layers(net: Network, layers: list[Layer], memory: Memory, shape: Shape) -> None:
    done: list[Layer] = []
    for l in layers:
        try:
            l.type.resize(l, setup_for(net, memory, shape, done))
        except ShapeError as error:
            raise locate(error, l.section, l.index) from None
        done.append(l)


def declared_memory(net: Network, shape: Shape) -> Memory:
    """What the input and the layers would declare at this shape, if none shared memory. It changes nothing."""
    memory = Memory()
    copies = [copy.copy(l) for l in net.layers]
    for l in copies:
        l.memory = memory
    edited = net.memory.fields_edited  # copies of a recurrent layer's blocks would set it
    try:
        _resize_layers(net, copies, memory, shape)
    finally:
        net.memory.fields_edited = edited
    memory.mirror(shape)
    return memory


def resize_input(net: Network, shape: Shape) -> None:
    """The network's own share of a resize, once its layers have had theirs."""
    truths = {(l.out_shape.n, l.truths) for l in net.layers if l.has_loss}
    if len(truths) > 1:
        raise DarknetError(f"{net.section.path}: its losses need truths of different kinds or sizes")
    tensor = net.memory.tensor
    net.shape = shape
    net.input, net.input_gpu = net.memory.mirror(shape)
    net.pass_inputs = PassInputs(
        pixels=tensor(shape),
        truth=tensor(truths.pop() if truths else NOTHING),
        boxes=tensor((shape.n, 0, TRUTH)),
        row_mask=tensor((shape.n,)),
        rolling_rate=tensor((1,)),
        seed=tensor((2,), np.int32),
        seen=tensor((1,)),
        hyperparameters=tensor((len(Hyperparameters._fields),)),
        inverse_rows=tensor((1,)),
        done=tensor((1,)),
        deltas=[tensor(l.out_shape) for l in output_layers(net)],
    )
    net.executor.plans = {}
    net.memory.kept = {}
    net.memory.fields_edited = False


class Snapshot:
    """All that depends on the network's size, the recurrent layers' state and the plans included. No values are
    copied: a resize makes new tensors, and leaves the old ones as they are."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.fields = {name: getattr(net, name) for name in SIZED_FIELDS}
        self.layers = [dict(vars(l)) for l in net.layers]
        self.plans = net.executor.plans
        self.fields_edited = net.memory.fields_edited

    def restore(self) -> None:
        net = self.net
        vars(net).update(self.fields)
        for l, fields in zip(net.layers, self.layers, strict=True):
            vars(l).update(fields)
        net.executor.plans = self.plans
        net.memory.fields_edited = self.fields_edited


def set_size(net: Network, shape: Shape, time_steps: int) -> None:
    """Resize, even to the present size. It needs no device, and allocates nothing."""
    before = Snapshot(net)
    try:
        net.time_steps = time_steps
        _resize_layers(net, net.layers, net.memory, shape)
        resize_input(net, shape)
    except ShapeError as error:
        before.restore()
        advice = nearest_sizes(lambda size: declared_memory(net, size), shape, net.shape)
        raise ShapeError(f"cannot resize to {shape.w}x{shape.h}: {error}{advice}") from None
    except BaseException:  # such as Ctrl-C
        before.restore()
        raise


def checked_shape(net: Network, width: int | None, height: int | None, batch: int | None) -> Shape:
    """The input's shape with those of these that are given."""
    try:
        asked = zip((batch, height, width), net.shape[:3], strict=True)
        n, h, w = (was if size is None else operator.index(size) for size, was in asked)
    except TypeError:
        n = h = w = 0
    if min(n, h, w) < 1:
        raise DarknetError(f"width, height and batch must be whole numbers above 0, not {width}, {height}, {batch}")
    return Shape(n, h, w, net.shape.c)


def set_size_and_batch(net: Network, size: tuple[int, int] | None, batch: int | None) -> None:
    """`resize_network` as a cfg or the command line asks for it: the batch counts sequences."""
    width, height = size or (None, None)
    resize_network(net, width, height, batch and batch * net.time_steps)


@plain_numbers
def resize_network(
    net: Network, width: int | None = None, height: int | None = None, batch: int | None = None,
    time_steps: int | None = None,
) -> None:  # fmt: skip
    """What is left out stays as it is. A refused size raises ShapeError and leaves the network as it was."""
    with net.lock:
        shape = checked_shape(net, width, height, batch)
        if time_steps is not None and not (isinstance(time_steps, Integral) and time_steps > 0):
            raise DarknetError(f"time_steps must be a whole number above 0, not {time_steps}")
        steps = int(time_steps or net.time_steps)
        if (shape, steps) != (net.shape, net.time_steps) or net.memory.fields_edited:
            set_size(net, shape, steps)


def preserving(net: Network, work: Callable[[], T]) -> T:
    """For a call that only reads, but needs other time steps or a recurrent state of its own. It must start with
    `set_size`. Afterwards the network is as it was."""
    before = Snapshot(net)
    try:  # not `finally`, which Ctrl-C could cut short
        result = work()
        before.restore()
    except BaseException:
        before.restore()
        raise
    return result
