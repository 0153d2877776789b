"""What all layers share: the struct, its four functions, and what those are handed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from darknet_py.arrays import NOTHING, A, Gpu, Host, Shape
from darknet_py.cfg import LARGEST, Section
from darknet_py.device import Device, Memory, View
from darknet_py.errors import ShapeError

L = TypeVar("L", bound="Layer")
L_contra = TypeVar("L_contra", bound="Layer", contravariant=True)
MAX_FLOATS = LARGEST - 2**20  # OpenCL kernels index with an int, and round their range up


@dataclass(eq=False)
class Param:
    """One array of a .weights file."""

    values: Host
    values_gpu: "Gpu | None"
    updates: Host  # the summed delta, plus momentum. Empty if the array does not learn
    updates_gpu: "Gpu | None"
    fresh: float  # every value before training, or with `random` their standard deviation
    random: bool
    decays: bool
    order: tuple[int, ...] | None  # values.transpose(order) is the file's order
    loads: bool = True
    moments: Sequence[tuple[Host, "Gpu | None"]] = ()  # Adam's


@dataclass(frozen=True)
class Setup:
    """For making and resizing a layer."""

    dev: Memory
    train: bool
    net_input: Shape
    earlier: Sequence["Layer"]

    def shape(self, index: int) -> Shape:
        """The output of an earlier layer, or for -1 the network's input."""
        return self.earlier[index].out_shape if index >= 0 else self.net_input

    @property
    def input(self) -> Shape:
        return self.shape(len(self.earlier) - 1)


class Delta(NamedTuple, Generic[A]):
    """Where a backward pass puts the delta of an input. The first to reach it writes, and the rest add."""

    array: A
    add: bool


@dataclass
class State(Generic[A]):
    """For one pass through one layer."""

    dev: Device[A]
    train: bool
    inputs: list[A]  # one for each of l.sources
    deltas: list[Delta[A] | None]  # likewise, going backward. None if nothing upstream learns
    truth: A | None
    rng: np.random.Generator
    rolling_rate: float  # the share of this pass in batch norm's rolling statistics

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
    cost: Host  # of each row, in a layer with a loss
    cost_gpu: "Gpu | None"

    multiplies = 0  # in a forward pass of one image, by the textbook algorithm
    truths = 0  # floats of truth per row. Above zero, a training pass leaves the loss's delta in `delta`
    learns = False

    def __init__(self, type: LayerType[Any], section: Section, setup: Setup) -> None:
        self.type = type
        self.section = section
        self.index = len(setup.earlier)
        self.sources = [self.index - 1]  # the layers it reads. -1 is the network's input
        self.params: list[Param] = []  # in the order of AlexeyAB's files
        self.pjreddie_params = self.params  # and of pjreddie's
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
    l: Layer, setup: Setup, shape: tuple[int, ...], fresh: float,
    *, learns: bool = True, weights: bool = False, order: tuple[int, ...] | None = None,
) -> Param:  # fmt: skip
    """`weights` start as noise and decay; other arrays start as a constant."""
    if np.prod(shape, dtype=float) > MAX_FLOATS:
        raise l.section.error("", f"would have {' x '.join(map(str, shape))} weights, and the limit is 2^31")
    learns = learns and setup.train and not l.dont_update
    values, updates = setup.dev.mirror(shape), setup.dev.mirror(shape if learns else NOTHING)
    l.learns |= learns
    l.params.append(Param(*values, *updates, fresh, weights, weights, order, not l.dontload))
    return l.params[-1]


def resize_output(l: Layer, setup: Setup, shape: Shape) -> None:
    if min(shape) < 1:
        raise ShapeError(f"has no output left from an input of {setup.input}")
    if shape.size > MAX_FLOATS:
        raise ShapeError(f"would put out {shape.n} x {shape} floats, and the limit is 2^31")
    l.in_shape, l.out_shape = setup.input, shape
    l.output, l.output_gpu = setup.dev.mirror(shape)
    l.delta, l.delta_gpu = setup.dev.mirror(shape if setup.train else NOTHING)


def resize_like_input(l: Layer, setup: Setup) -> None:
    resize_output(l, setup, setup.input)


def mix(dev: Device[A], x: A, y: A, count: int, scale: float = 1.0, keep: float = 0.0) -> None:
    """y = scale * x + keep * y."""
    dev.copy(x, y, View(), View(), Shape(1, 1, 1, count), scale, keep)


def clear_rest(dev: Device[A], delta: Delta[A], shape: Shape, block: Shape) -> bool:
    """Before a block of a delta is written: zero the delta if that leaves gaps. Returns whether to add the block."""
    if block != shape and not delta.add:
        dev.fill(delta.array, shape.size, 0.0)
    return delta.add
