"""What all layers share: the struct, its four functions, and what those are handed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from darknet_py.arrays import NOTHING, A, Gpu, Host, Shape
from darknet_py.cfg import LARGEST, Section
from darknet_py.device import Device, Memory, View, Window, view
from darknet_py.errors import ShapeError

L = TypeVar("L", bound="Layer")
L_contra = TypeVar("L_contra", bound="Layer", contravariant=True)
MAX_FLOATS = LARGEST - 2**20  # OpenCL kernels index with an int, and round their range up
MAX_CELLS = 1 << 14  # of a window that is copied cell by cell


@dataclass(eq=False)
class Param:
    """One array of a .weights file."""

    values: Host
    values_gpu: "Gpu | None"
    updates: Host  # the summed delta, plus momentum. Empty if the array does not learn
    updates_gpu: "Gpu | None"
    initial: float | Host  # every value before training, or with `random` their standard deviation
    random: bool
    decays: bool
    order: tuple[int, ...] | None  # values.transpose(order) is the file's order
    loads: bool = True
    rate: float = 1.0  # times the layer's
    decay: float | None = None  # times the network's, in place of `decays`
    rolls = False  # it is a statistic of the batches
    moments: Sequence[tuple[Host, "Gpu | None"]] = ()  # the optimiser's m and v, or one that is both


Piece = tuple[Param, slice]  # some of its filters


@dataclass(frozen=True)
class Setup:
    """For making and resizing a layer."""

    dev: Memory
    train: bool
    net_input: Shape
    earlier: Sequence["Layer"]
    net_steps: int = 1

    def shape(self, index: int) -> Shape:
        """The output of an earlier layer, or for -1 the network's input."""
        return self.earlier[index].out_shape if index >= 0 else self.net_input

    def steps(self, index: int) -> int:
        return self.earlier[index].steps if index >= 0 else self.net_steps

    @property
    def input(self) -> Shape:
        return self.shape(len(self.earlier) - 1)


class Delta(NamedTuple, Generic[A]):
    """Where a backward pass puts the delta of an input. The first to reach it writes, and the rest add."""

    array: A
    add: bool


@dataclass
class PassContext:
    """What the layers of one pass have in common."""

    rng: np.random.Generator
    rolling_rate: Any = None  # on the device, one float: the share of this pass in batch norm's rolling statistics
    seed: Any = None  # on the device, two int32 for dropout's masks: a seed, and the pass's first row in the batch
    seen: int = 0  # rows trained on, with these
    truth: Any = None  # for [softmax] and [cost], on the device
    boxes: Host | None = None  # for detection heads: [n][boxes][x, y, w, h, class], ended by a width of 0
    lengths: Host | None = None  # of the sequences, if some are padded
    present: Any = None  # then, on the device, 1 for each row that is a step of its sequence and 0 for padding


@dataclass
class State(Generic[A]):
    """For one pass through one layer."""

    dev: Device[A]
    train: bool
    inputs: list[A]  # one for each of l.sources
    deltas: list[Delta[A] | None]  # likewise, going backward. None if nothing upstream learns
    context: "PassContext"

    @property
    def input(self) -> A:
        return self.inputs[0]

    @property
    def delta(self) -> Delta[A] | None:
        return self.deltas[0]


class Pass(Protocol[L_contra]):
    def __call__(self, l: L_contra, s: State[A], /) -> None: ...


@dataclass(frozen=True)
class LayerType(Generic[L]):
    """`make` reads options and allocates weights. It ends with `resize`, which owns all that depends on size."""

    names: tuple[str, ...]
    make: Callable[[Section, Setup], L]
    resize: Callable[[L, Setup], None]
    forward: Pass[L]
    backward: Pass[L]


class Layer:
    """Data only. Each `x_gpu` is None on the CPU; on a GPU it is the live array and `x` its copy on the host."""

    in_shape: Shape
    out_shape: Shape
    output: Host
    output_gpu: "Gpu | None"
    delta: Host
    delta_gpu: "Gpu | None"
    cost: Host  # the terms of the loss
    cost_gpu: "Gpu | None"

    multiplies = 0  # in a forward pass of one image, by the textbook algorithm
    steps = 1  # in time. Row `step * (n / steps) + i` of the output belongs to sequence i
    has_loss = False  # then a training pass fills `cost`, and leaves the loss's delta in `delta`
    truths = 0  # floats of truth per row that the loss takes, unless it takes boxes
    learns = False
    varies = False  # in training it computes on the host, or its launches differ from pass to pass

    def __init__(self, type: LayerType[Any], section: Section, setup: Setup) -> None:
        self.type = type
        self.section = section
        self.index = len(setup.earlier)
        self.sources = [self.index - 1]  # the layers it reads. -1 is the network's input
        self.params: list[Param] = []  # in the order of a weights file
        self.stored: dict[bool, list[Piece]] = {}  # where files differ from that: AlexeyAB's (True) and pjreddie's
        self.prepared: dict[str, Any] = {}  # derived from the params, and emptied when they change
        self.learning_rate = section.number("learning_rate", 1, minimum=0)
        self.stopbackward = section.integer("stopbackward", 0)
        self.onlyforward = section.flag("onlyforward")
        self.dontload = section.flag("dontload")
        self.dont_update = section.flag("dont_update")


def earlier_layers(section: Section, key: str, setup: Setup) -> list[int]:
    """A list of layer numbers, where a negative one counts back from this layer."""
    here = len(setup.earlier)
    indexes = [index + here if index < 0 else index for index in section.integers(key)]
    if not indexes:
        raise section.error(key, f"needs {key}=")
    if not all(0 <= index < here for index in indexes):
        raise section.error(key, f"must name earlier layers, and this is layer {here}")
    return indexes


def add_param(
    l: Layer, setup: Setup, shape: tuple[int, ...], initial: float,
    *, learns: bool = True, weights: bool = False, biases: bool = False, order: tuple[int, ...] | None = None,
) -> Param:  # fmt: skip
    """`weights` start as noise and decay; other arrays start as a constant."""
    if np.prod(shape, dtype=float) > MAX_FLOATS:
        raise l.section.error("", f"would have {' x '.join(map(str, shape))} weights, and the limit is 2^31")
    learns = learns and setup.train and not l.dont_update
    values, updates = setup.dev.mirror(shape), setup.dev.mirror(shape if learns else NOTHING)
    l.learns |= learns
    rates, decays = (l.section.numbers(key, minimum=0)[biases:] for key in ("lr_mult", "decay_mult"))
    factors = next(iter(rates), 1.0), next(iter(decays), None)
    l.params.append(Param(*values, *updates, initial, weights, weights, order, not l.dontload, *factors))
    return l.params[-1]


def inner_section(l: Layer, name: str, **options: object) -> Section:
    """For a layer that is part of `l`. Its mistakes are reported at the line of `l`."""
    options |= {key: l.section.word(key) for key in ("dontload", "dontloadscales", "dont_update")}
    line = l.section.line
    return Section(name, l.section.path, line, {key: (str(value), line) for key, value in options.items()})


def resize_output(l: Layer, setup: Setup, shape: Shape) -> None:
    if min(shape) < 1:
        raise ShapeError(f"has no output left from an input of {setup.input}")
    if shape.size > MAX_FLOATS:
        raise ShapeError(f"would put out {shape.n} x {shape} floats, and the limit is 2^31")
    l.in_shape, l.out_shape, l.steps = setup.input, shape, setup.steps(l.sources[0])
    l.output, l.output_gpu = setup.dev.mirror(shape)
    l.delta, l.delta_gpu = setup.dev.mirror(shape if setup.train else NOTHING)


def resize_like_input(l: Layer, setup: Setup) -> None:
    resize_output(l, setup, setup.input)


def axpby(dev: Device[A], x: A, y: A, count: int, scale: float = 1.0, keep: float = 0.0) -> None:
    """y = scale * x + keep * y."""
    dev.copy(x, y, View(), View(), Shape(1, 1, 1, count), scale, keep)


def clear_rest(dev: Device[A], delta: Delta[A], shape: Shape, block: Shape) -> bool:
    """Before a block of a delta is written: zero the delta if that leaves gaps. Returns whether to add the block."""
    if block != shape and not delta.add:
        dev.fill(delta.array, shape.size, 0.0)
    return delta.add


def window_cells(big: Shape, small: Shape, win: Window, pixel: int) -> Iterator[tuple[int, View, View, Shape]]:
    """Each cell of a window, for all the windows at once: its number, where it lies in `big`, where its window lies
    in `small`, and the block that is inside both. The pixels of `small` are `pixel` floats apart."""

    if min(win.size, big.h + win.pad) * min(win.size, big.w + win.pad) > MAX_CELLS:
        raise ShapeError(f"has a window of {win.size} a side, and the limit is {math.isqrt(MAX_CELLS)}")

    def inside(stride: int, extent: int, count: int) -> list[tuple[int, int, int, int]]:
        spans = [(k, max(0, -((k - win.pad) // stride)), -((k - win.pad - extent) // stride)) for k in range(win.size)]
        return [(k, a, a * stride + k - win.pad, min(b, count) - a) for k, a, b in spans if a < min(b, count)]

    for ky, top, y, rows in inside(win.stride_y, big.h, small.h):
        for kx, left, x, columns in inside(win.stride_x, big.w, small.w):
            cell = view(big, (y * big.w + x) * big.c)
            cell = cell._replace(row=cell.row * win.stride_y, pixel=cell.pixel * win.stride_x)
            window = view(small._replace(c=pixel), (top * small.w + left) * pixel)
            yield ky * win.size + kx, cell, window, Shape(big.n, rows, columns, big.c)
