"""The arrays in a layer's struct.

A Tensor has a shape and a type from the start, and takes memory only once it is used. To its reader it is a NumPy array
that tells the truth on either device: it shows the live values or says that they were not kept, and an edit takes
effect or raises.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from darknet_py.arrays import Host
from darknet_py.device.arena import Slot
from darknet_py.device.backend import Backend, DeviceChoice, Storage, open_device
from darknet_py.errors import DarknetError

NOT_KEPT = (
    "this array's values were not kept: the latest pass did not compute it, fused it away, or reused its memory. "
    "network_predict(net, x, layers=[...]) keeps the outputs of the layers that it names"
)

_latest_change = object()


def latest_change() -> object:
    """A token that stays the same for as long as no tensor's version rises."""
    return _latest_change


class NeedsValues(BaseException):
    """A layer that is being traced has asked for a tensor's values. It is no Exception, so that no layer catches it."""


class Memory:
    """Where the tensors of one network live. Layers know it as `setup.dev`."""

    def __init__(self, choice: DeviceChoice = DeviceChoice()) -> None:  # noqa: B008 (it is immutable)
        self.choice = choice
        self.kept: Mapping[Tensor, Storage] = {}  # the transient tensors that hold their values now
        self.tracing = False
        self.lent: dict[Tensor, Host] | None = None  # while a NumPy layer runs: the writable arrays that it has taken
        self.fields_edited = False  # a layer's field was assigned, so the plans may be out of date
        self.declared_bytes = 0  # of all the tensors made so far, allocated or not
        self.largest_bytes = 0

    @functools.cached_property
    def dev(self) -> Backend:
        """Opened at first use, so that working out shapes needs no device."""
        return open_device(self.choice)

    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32, *, transient: bool = False) -> "Pair":
        """A pair such as output and output_gpu. The second is None on the CPU.

        It starts as zeros and keeps its values, unless it is `transient`: then each pass writes it before reading it,
        and it takes turns with others at one block of memory.
        """
        live = Tensor(self, shape, dtype, transient)
        self.declared_bytes += live.nbytes
        self.largest_bytes = max(self.largest_bytes, live.nbytes)
        if not self.choice.gpu:
            return live, None
        host = Tensor(self, shape, dtype, transient)
        host.gpu = live
        return host, live

    def constant(self, values: Host) -> "Pair":
        """A pair that starts with these values."""
        host, gpu = self.mirror(values.shape, values.dtype)
        host.live.initial = values.copy() if values.flags.writeable else values
        return host, gpu

    def tensor(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> "Tensor":
        """The live half of a pair, where no one needs the other."""
        return self.mirror(shape, dtype)[0].live

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens its own device, and keeps no transient values."""
        return Memory, (self.choice,), {"fields_edited": self.fields_edited}


class Tensor(NDArrayOperatorsMixin):
    __hash__ = object.__hash__

    gpu: "Tensor | None" = None  # of the host's half of a pair: the half that holds the values
    initial: Host | None = None  # the values, until there is storage for them
    own_storage: Storage = None
    slot: Slot | None = None  # its place in an arena, if it shares a buffer with other parameters
    version = 0  # goes up whenever the values change
    parameter = False  # it is one of a weights file's arrays
    gradient = False  # it is the `updates` of a parameter

    def __init__(self, memory: Any, shape: tuple[int, ...], dtype: DTypeLike = np.float32, transient: bool = False):
        self.memory: Memory = memory  # None for a workspace, which no one reads
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.size: int = math.prod(shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.transient = transient

    @property
    def live(self) -> "Tensor":
        """The half of the pair that kernels compute on."""
        return self if self.gpu is None else self.gpu

    @property
    def kept(self) -> bool:
        """Whether its values can be read."""
        return not self.transient or not self.size or self.live in self.memory.kept

    @property
    def storage(self) -> Storage:
        """The NumPy array or OpenCL buffer that kernels use. What is written to it directly is not noticed."""
        if self.gpu is not None:
            return self.gpu.storage
        if self.memory.tracing:
            raise NeedsValues
        if self.transient and self.size:
            if not self.kept:
                raise DarknetError(NOT_KEPT)
            return self.memory.kept[self]
        if self.own_storage is None:
            dev = self.memory.dev
            storage = self.slot.storage(dev, self.size) if self.slot else dev.allocate(self.shape, self.dtype)
            if self.initial is not None:
                dev.upload(self.initial, storage)
            self.own_storage = storage  # only now, so that Ctrl-C leaves no unfilled storage
            self.initial = None
        return self.own_storage

    def touch(self) -> None:
        """Note that the values change."""
        global _latest_change
        self.version += 1
        _latest_change = object()

    def fetch(self) -> Callable[[], Host]:
        """Start to read the values. The function waits for them. On the CPU they are no copy."""
        return self.memory.dev.download(self.storage, self.shape, self.dtype)

    def read(self) -> Host:
        """The values, read-only. Within a NumPy layer's forward or backward they can be written."""
        lent = self.memory.lent
        if lent is not None:
            if self.live not in lent:
                lent[self.live] = self.fetch()()
            return lent[self.live]
        values = self.fetch()().view()
        values.flags.writeable = False
        return values

    def write(self, values: Host) -> None:
        """Replace all the values, from an array of this shape and type."""
        self.live.touch()
        self.memory.dev.upload(values, self.storage)

    @contextlib.contextmanager
    def editing(self) -> Iterator[Host]:
        """The values, writable."""
        if self.memory.lent is not None:
            yield self.read()
            return
        values = self.fetch()()
        self.live.touch()  # on the CPU an edit is in place, even one that fails halfway
        yield values
        self.write(values)

    # The rest is NumPy's interface. Whatever it hands out is read-only, so no edit can go astray through a view.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Host:
        values = self.read()
        if self.transient and self.memory.lent is None:  # the next pass may put another layer's values there
            values = values.copy()
            values.flags.writeable = False
        return np.array(values, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        values = np.asarray(values)
        with self.editing() as array:
            array[index] = values

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.read())

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    # An array's values can be set through these two. As properties, they refuse that instead of ignoring it.
    flat = property(lambda self: np.asarray(self).flat)
    real = property(np.asarray)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a Tensor has no attribute {name!r}")
        return getattr(np.asarray(self), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.get("out", (None,))[0]
        if method == "at" and isinstance(inputs[0], Tensor):
            with inputs[0].editing() as array:
                return ufunc.at(array, *_arrays(inputs[1:]))
        if not isinstance(out, Tensor):
            return getattr(ufunc, method)(*_arrays(inputs), **options)
        with out.editing() as array:
            getattr(ufunc, method)(*_arrays(inputs), **options | {"out": array})
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return function(*_arrays(args), **dict(zip(options, _arrays(list(options.values())), strict=True)))

    def __repr__(self) -> str:
        values = np.array2string(self.read(), threshold=20) if self.kept else "not kept"
        return f"Tensor({self.dtype}, {self.shape}, {values})"

    def __copy__(self) -> Host:
        return np.array(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if state.pop("own_storage", None) is not None:
            state["initial"] = self.read()
        return state


Pair = tuple[Tensor, Tensor | None]


def _arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_arrays, value))
    return np.asarray(value) if isinstance(value, Tensor) else value
