"""What all layers share: the struct, its four functions, and what those are handed."""

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from darknet_py.arrays import NOTHING, A, Host, Shape, ceil_div
from darknet_py.cfg import LARGEST, Section
from darknet_py.device import Device, View, Window, view
from darknet_py.device.tensor import Memory, Pair, Tensor
from darknet_py.errors import DarknetError, ShapeError

L = TypeVar("L", bound="Layer")
L_contra = TypeVar("L_contra", bound="Layer", contravariant=True)
MAX_FLOATS = LARGEST - 2**20  # OpenCL kernels index with an int, and round their range up
MAX_CELLS = 1 << 14  # of a window that is copied cell by cell


class Struct:
    """Fields whose edits take effect: `l.weights = array` writes the values, and any other assignment has the network
    work out its sizes and plans again before its next pass."""

    memory: Memory

    def __setattr__(self, name: str, value: Any) -> None:
        fields = self.__dict__
        if name in fields and _assign_values(fields[name], value):
            return
        fields[name] = value
        fields["memory"].fields_edited = True

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __getstate__(self) -> tuple[dict[str, Any], list[str]]:
        """NumPy's copies are writable, so the read-only arrays are noted: an edit to one in place would be ignored."""
        fields = self.__dict__
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        return fields, [name for name, array in arrays.items() if not array.flags.writeable]

    def __setstate__(self, state: tuple[dict[str, Any], list[str]]) -> None:
        fields, read_only = state
        self.__dict__.update(fields)
        for name in read_only:
            fields[name].flags.writeable = False


def _assign_values(old: Any, new: Any) -> bool:
    """Write `new` into `old`, unless that is no array, or `resize` is replacing a buffer. Returns whether it did."""
    if type(old) is not Tensor and type(old) is not Param:
        return False
    is_buffer = type(old) is Tensor and not old.live.parameter and not old.live.gradient
    if is_buffer and (type(new) is Tensor or new is None):
        return False
    if new is None:
        raise DarknetError("a layer's weights can be given new values, but cannot be removed")
    if new is not old:
        old[...] = new
    return True


@dataclass(eq=False)
class Param(Struct, NDArrayOperatorsMixin):
    """One array of a .weights file. Indexing and arithmetic read and write its values."""

    __hash__ = object.__hash__

    memory: Memory
    name: str  # Darknet's, such as "weights" or "rolling_mean"
    values: Tensor
    values_gpu: Tensor | None
    updates: Tensor  # the summed delta, plus SGD's momentum. Empty if the array does not learn
    updates_gpu: Tensor | None
    initial: float | Host  # every value before training, or with `random` their standard deviation
    random: bool
    decays: bool  # whether weight decay applies to it
    order: tuple[int, ...] | None  # values.transpose(order) is the file's order
    loads: bool  # from a weights file
    rate: float  # times the layer's learning rate
    decay: float | None  # times the network's, in place of `decays`
    rolls: bool = False  # it is one of batch norm's rolling statistics
    moments: Sequence[Tensor] = ()  # the optimiser's m and v, or one that is both

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return self.values.__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = _param_values(options["out"])
        return getattr(ufunc, method)(*_param_values(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a Param has no attribute {name!r}")
        return getattr(self.values, name)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        self.values[index] = values


def _param_values(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(operand.values if isinstance(operand, Param) else operand for operand in operands)


Piece = tuple[Param, slice]  # a range of a parameter's filters, which are its last axis


@dataclass(frozen=True)
class Setup:
    """For making and resizing a layer."""

    dev: Memory
    train: bool
    net_input: Shape
    earlier: Sequence["Layer"]
    net_steps: int = 1
    shares_buffers: bool = True  # outputs and deltas may take turns at memory. Those inside a recurrent layer do not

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
    """What the layers of one pass have in common. All but `rng`, `progress` and `lengths` are on the device."""

    rng: np.random.Generator  # only for a layer that `varies`
    training: bool = False  # even in a frozen layer, whose `s.train` is False
    rolling_rate: Any = None  # one float: the share of this pass in batch norm's rolling statistics
    seed: Any = None  # two int32 for dropout's masks: a seed, and the pass's first row in the batch
    seen: Any = None  # one float: the rows trained on, with these
    truth: Any = None  # for [softmax] and [cost]: [rows][values]
    boxes: Any = None  # for detection heads: [n][boxes][x, y, w, h, class], ended by a width of 0
    progress: float = 1.0  # the share of max_batches that is done. Only for a layer that `varies`
    own_loss: bool = False  # the caller supplies the outputs' deltas, so losses are idle and gradients exact
    lengths: Host | None = None  # of the sequences, if some are padded
    row_mask: Any = None  # then 1 for each row that is a step of its sequence, and 0 for padding


@dataclass
class State(Generic[A]):
    """For one pass through one layer."""

    dev: Device[A]
    train: bool
    inputs: list[A]  # one for each of l.sources
    deltas: list[Delta[A] | None]  # likewise, going backward. None if nothing upstream learns
    context: PassContext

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
    """`make` reads options and declares weights. It ends with `resize`, which owns all that depends on size."""

    names: tuple[str, ...]
    make: Callable[[Section, Setup], L]
    resize: Callable[[L, Setup], None]
    forward: Pass[L]
    backward: Pass[L]

    @property
    def name(self) -> str:
        """Of its section in a cfg. Any further `names` are short for it."""
        return self.names[0]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> Any:
        """Pickled by name, as a function is, so that `l.type is MAXPOOL` holds in another process too."""
        module = self.make.__module__
        for name, value in vars(importlib.import_module(module)).items():
            if value is self:
                return _layer_type, (module, name)
        return LayerType, (self.names, self.make, self.resize, self.forward, self.backward)


def _layer_type(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class Layer(Struct):
    """Data only. On the CPU each `x_gpu` is None. On a GPU it holds the values, and `x` reads and writes them there."""

    in_shape: Shape
    out_shape: Shape
    output: Tensor
    output_gpu: Tensor | None
    delta: Tensor
    delta_gpu: Tensor | None
    cost: Tensor  # the terms of the loss
    cost_gpu: Tensor | None

    multiplies = 0  # in a forward pass of one image, by the textbook algorithm
    steps = 1  # in time. Row `step * (n / steps) + i` of the output belongs to sequence i
    has_loss = False  # then a training pass fills `cost`, and leaves the loss's delta in `delta`
    optional_loss = False  # its loss is idle under `PassContext.own_loss`, and its backward pass then exact
    truths = 0  # floats of truth per row that the loss takes, unless it takes boxes
    learns = False
    varies = False  # it calls other kernels from pass to pass, so it is called each time instead of being traced once

    def __init__(self, type: LayerType[Any], section: Section, setup: Setup) -> None:
        self.memory = setup.dev
        self.type = type
        self.section = section
        self.index = len(setup.earlier)
        self.sources = [self.index - 1]  # the layers it reads. -1 is the network's input
        self.params: list[Param] = []  # in the order of a weights file
        # The order in AlexeyAB's files (True) and in pjreddie's (False), for a layer whose `params` are in neither.
        self.stored: dict[bool, list[Piece]] = {}
        self.named: dict[str, Piece] = {}  # its arrays for get_weights, if they are not just `params` by their names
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
    name: str = "",
) -> Param:  # fmt: skip
    """`weights` start as noise and decay; other arrays start as a constant."""
    if math.prod(shape) > MAX_FLOATS:
        raise l.section.error("", f"would have {' x '.join(map(str, shape))} weights, and the limit is 2^31")
    learns = learns and setup.train and not l.dont_update
    values, values_gpu = setup.dev.mirror(shape)
    values.live.parameter = True
    updates, updates_gpu = setup.dev.mirror(shape if learns else NOTHING)
    updates.live.gradient = True
    column = 1 if biases else 0  # lr_mult and decay_mult list the weights' factor, then the biases'
    rates = l.section.numbers("lr_mult", minimum=0)[column:]
    decays = l.section.numbers("decay_mult", minimum=0)[column:]
    param = Param(
        memory=setup.dev,
        name=name or ("biases" if biases else "weights"),
        values=values,
        values_gpu=values_gpu,
        updates=updates,
        updates_gpu=updates_gpu,
        initial=initial,
        random=weights,
        decays=weights,
        order=order,
        loads=not l.dontload,
        rate=rates[0] if rates else 1.0,
        decay=decays[0] if decays else None,
    )
    l.params.append(param)
    l.learns = l.learns or learns
    return param


def inner_section(l: Layer, name: str, **options: object) -> Section:
    """For a layer that is part of `l`. Its mistakes are reported at the line of `l`."""
    options |= {key: l.section.word(key) for key in ("dontload", "dontloadscales", "dont_update")}
    line = l.section.line
    return Section(name, l.section.path, line, {key: (str(value), line) for key, value in options.items()})


def pass_buffer(setup: Setup, shape: tuple[int, ...], used: bool = True, dtype: Any = np.float32) -> Pair:
    """An array that each pass writes whole before it reads it, so that it needs no memory of its own."""
    return setup.dev.mirror(shape if used else NOTHING, dtype, transient=setup.shares_buffers)


def resize_output(l: Layer, setup: Setup, shape: Shape) -> None:
    if min(shape) < 1:
        raise ShapeError(f"has no output left from an input of {setup.input}")
    if shape.size > MAX_FLOATS:
        raise ShapeError(f"would put out {shape.n} x {shape} floats, and the limit is 2^31")
    l.in_shape = setup.input
    l.out_shape = shape
    l.steps = setup.steps(l.sources[0])
    l.output, l.output_gpu = pass_buffer(setup, shape)
    l.delta, l.delta_gpu = pass_buffer(setup, shape, used=setup.train)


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


def _taps_inside(win: Window, stride: int, extent: int, windows: int) -> Iterator[tuple[int, int, int, int]]:
    """Along one axis, for each tap that is inside the image in some windows: the tap, the first such window, the pixel
    that it reads there, and how many such windows follow in a row."""
    for tap in range(win.size):
        first = max(0, ceil_div(win.pad - tap, stride))
        end = min(windows, ceil_div(extent + win.pad - tap, stride))
        if first < end:
            yield tap, first, first * stride + tap - win.pad, end - first


def window_cells(big: Shape, small: Shape, win: Window, pixel: int) -> Iterator[tuple[int, View, View, Shape]]:
    """Each cell of a window, for all the windows at once: its number, where it lies in `big`, where its window lies
    in `small`, and the block that is inside both. The pixels of `small` are `pixel` floats apart."""
    if min(win.size, big.h + win.pad) * min(win.size, big.w + win.pad) > MAX_CELLS:
        raise ShapeError(f"has a window of {win.size} a side, and the limit is {math.isqrt(MAX_CELLS)}")
    for ky, top, y, rows in _taps_inside(win, win.stride_y, big.h, small.h):
        for kx, left, x, columns in _taps_inside(win, win.stride_x, big.w, small.w):
            cell = view(big, (y * big.w + x) * big.c)
            cell = cell._replace(row=cell.row * win.stride_y, pixel=cell.pixel * win.stride_x)
            window = view(small._replace(c=pixel), (top * small.w + left) * pixel)
            yield ky * win.size + kx, cell, window, Shape(big.n, rows, columns, big.c)
