"""Operations, and tracing: a layer is run once with a stand-in for the device, which lists its calls of kernels."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, NamedTuple, get_origin

import numpy as np

from darknet_py.device import BiasActivation, Epilogue, Kernels
from darknet_py.device.fused import ChannelSlice, FusedKernels
from darknet_py.device.tensor import Memory, NeedsValues, Tensor
from darknet_py.errors import DarknetError

EAGER = "eager"  # in place of a kernel's name: call args["call"], which is a layer's own forward or backward


class Signature(NamedTuple):
    defaults: dict[str, Any]  # of every argument, in order. `Parameter.empty` where there is none
    required: frozenset[str]  # the arguments without a default
    written: list[str]  # the arguments that the table marks as `Out`


def _signature(kernel: Callable[..., None]) -> Signature:
    _, *parameters = inspect.signature(kernel).parameters.values()
    written = [p.name for p in parameters if get_origin(p.annotation) is Annotated]
    assert written, f"{kernel.__name__} must mark the arrays that it writes as Out"
    required = frozenset(p.name for p in parameters if p.default is p.empty)
    return Signature({p.name: p.default for p in parameters}, required, written)


SIGNATURES = {
    name: _signature(kernel)
    for table in (Kernels, FusedKernels)
    for name, kernel in vars(table).items()
    if not name.startswith("_")
}


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    """Those among a kernel's arguments, also inside the records that can hold any."""
    found = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            found.append(value)
        elif kind is BiasActivation or kind is Epilogue or kind is ChannelSlice or kind is list:
            found += _tensors(value)
        elif kind is np.ndarray:
            raise DarknetError("kernels take no NumPy arrays. Make a tensor with setup.dev.constant or .mirror")
    return found


def substitute(value: Any, new: Callable[[Tensor], Any]) -> Any:
    """An argument with each tensor in it replaced."""
    if type(value) is Tensor:
        return new(value)
    if type(value) in (BiasActivation, Epilogue):
        return type(value)(*(substitute(field, new) for field in value))
    return value


class Op:
    """One call of a kernel. `args` has the names that the table gives them."""

    def __init__(self, kernel: str, args: dict[str, Any], layer: int) -> None:
        self.kernel = kernel
        self.args = args
        self.layer = layer  # the index of the layer that called it, or -1 for the input's preprocessing
        self.tensors = _tensors(args.values())  # all that it reads or writes
        written = ["written"] if kernel == EAGER else SIGNATURES[kernel].written
        self.written = _tensors(args[name] for name in written)

    def changed(self, **args: Any) -> "Op":
        return Op(self.kernel, self.args | args, self.layer)

    def __repr__(self) -> str:
        return f"{self.kernel} of layer {self.layer}"


class Uses:
    """For each tensor: the places in a list of the operations that use it, and of those that write it.

    An operation is listed once for each argument that is the tensor.
    """

    def __init__(self, ops: Iterable[Op]) -> None:
        self.users = defaultdict[Tensor, list[int]](list)
        self.writers = defaultdict[Tensor, list[int]](list)
        for place, op in enumerate(ops):
            for tensor in op.tensors:
                self.users[tensor].append(place)
            for tensor in op.written:
                self.writers[tensor].append(place)

    def only_reader(self, tensor: Tensor, writer: int, pinned: Collection[Tensor]) -> int | None:
        """The place of the one operation that needs the tensor written at place `writer`. A rewrite that merges the
        two may drop the tensor."""
        first, *others = self.users[tensor]
        is_private = tensor.transient and tensor not in pinned and first == writer and len(others) == 1
        return others[0] if is_private else None

    def written_after(self, tensor: Tensor, place: int) -> bool:
        return bool(self.writers[tensor]) and self.writers[tensor][-1] > place


class Tracer:
    """Stands for the device, as `s.dev`. It has each kernel of the table, and hands the calls to `note`."""

    def __init__(self, note: Callable[[Op], None], layer: int) -> None:
        self.note = note
        self.layer = layer

    def pick(self, host: Tensor, gpu: Tensor | None) -> Tensor:
        return host if gpu is None else gpu

    def __getattr__(self, kernel: str) -> Callable[..., None]:
        if kernel in ("pull", "push", "fetch"):
            raise DarknetError(f"s.dev has no {kernel}: read and write a layer's tensors as arrays, on either device")
        if kernel not in SIGNATURES or not hasattr(Kernels, kernel):
            raise DarknetError(f"there is no kernel {kernel!r}. The table is in darknet_py/device/__init__.py")
        defaults, required, _ = SIGNATURES[kernel]

        def call(*values: Any, **named: Any) -> None:
            given = dict(zip(defaults, values, strict=False)) | named
            args = defaults | given
            if max(len(values), len(args)) > len(defaults) or not required <= given.keys():
                raise TypeError(f"the kernel {kernel} takes {', '.join(defaults)}")
            self.note(Op(kernel, args, self.layer))

        return call


def trace(memory: Memory, layer: int, work: Callable[[Any], None]) -> list[Op] | None:
    """The kernels that work(s.dev) calls, or None if it needs the values of a tensor."""
    ops: list[Op] = []
    try:
        memory.tracing = True
        work(Tracer(ops.append, layer))
        memory.tracing = False  # not in a `finally`, which Ctrl-C could cut short
    except BaseException as error:
        memory.tracing = False
        if isinstance(error, NeedsValues):
            return None
        raise
    return ops
