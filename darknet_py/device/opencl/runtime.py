"""Launching kernels, at once or as recorded programs."""

import functools
import math
import operator
import struct
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from darknet_py.arrays import Gpu, ceil_div
from darknet_py.device.backend import Program, Recording
from darknet_py.device.opencl.buffers import Buffers
from darknet_py.device.opencl.platforms import Limits
from darknet_py.device.opencl.programs import Defines, build
from darknet_py.device.recording import Recorder
from darknet_py.device.tensor import Tensor
from darknet_py.errors import DarknetError

WORK_GROUP = 256  # work-items, where a kernel does not care and the device allows
LONGEST_SUM = 1024  # terms that one work-item adds, if it can be helped. More would round too much


class BuiltKernel(NamedTuple):
    name: str
    program: cl.Program
    code: cl.Kernel
    max_items: int  # in a work-group, which its registers may limit. 0 if it needs too much local memory
    spills: bool  # a GPU keeps some of its variables in memory


class NDRange(NamedTuple):
    """One launch. Its arguments are as `_argument` takes them."""

    kernel: BuiltKernel
    total: int  # work-items
    items: int  # in a work-group
    arguments: tuple[Any, ...]


class WholeArena(NamedTuple):
    """As an argument: the buffer that these tensors are parts of."""

    tensors: Sequence[Tensor]


def _pack(value: Any, declared: Any = None) -> bytes:
    """A number, or a tuple as a C struct. A field that its NamedTuple declares a float is one, whatever it holds."""
    if isinstance(value, tuple):
        types = list(getattr(type(value), "__annotations__", {}).values()) or [None] * len(value)
        return b"".join(map(_pack, value, types))
    if (declared or type(value)) is float:
        return struct.pack("f", value)
    return struct.pack("i", value)


def power_of_two(most: int) -> int:
    """The largest up to that, and at least 1."""
    return 1 << (max(most, 1).bit_length() - 1)


class Runtime(Buffers):
    def __init__(self, device: cl.Device, limits: Limits, workspace_images: int) -> None:
        super().__init__(device, limits, workspace_images)
        self.kernels: dict[tuple[str, int, Defines], BuiltKernel] = {}
        myself = weakref.proxy(self)  # a cycle would keep the buffers until garbage collection
        self.recorder = Recorder(lambda shape: myself.allocate(shape))
        self.replayed = 0  # launches
        self.replay_seconds = 0.0  # that the host took for them
        reduction_items = limits.local // (8 * limits.width)  # whose vectors take half of the local memory
        self.work_group = power_of_two(min(WORK_GROUP, limits.items, reduction_items))
        self.full_occupancy = limits.units * WORK_GROUP * (1 if limits.kind == "CPU" else 4)  # in work-items

    def width(self, *sizes: int) -> int:
        """The widest vector that these numbers of floats are whole multiples of."""
        return next(width for width in (self.limits.width, 4, 1) if math.gcd(*sizes) % width == 0)

    def build_kernel(self, file: str, function: str, defines: Defines) -> BuiltKernel:
        program = build(self.device, file, defines)
        with self.reporting():
            code = cl.Kernel(program, function)

        def ask(name: str) -> int:
            return int(code.get_work_group_info(getattr(cl.kernel_work_group_info, name), self.device))

        fits = ask("LOCAL_MEM_SIZE") <= self.limits.local
        max_items = min(self.limits.items, ask("WORK_GROUP_SIZE")) if fits else 0
        spills = self.limits.calibrates and ask("PRIVATE_MEM_SIZE") > 0
        return BuiltKernel(function, program, code, max_items, spills)

    def kernel(self, name: str, width: int, defines: Defines = ()) -> BuiltKernel:
        """`name` is file.function."""
        key = name, width, defines
        if key not in self.kernels:
            file, function = name.split(".")
            defines = (("WIDTH", width), ("MAX_ITEMS", self.work_group), *defines)
            self.kernels[key] = self.build_kernel(file, function, defines)
        return self.kernels[key]

    def _argument(self, value: Any, storage: Callable[[Tensor], Gpu]) -> Any:
        """Python's int and float are OpenCL's, a tuple is a struct, a NumPy array is constant, and None is null."""
        if isinstance(value, Tensor):
            return storage(value)
        if isinstance(value, WholeArena):
            parts = [storage(tensor) for tensor in value.tensors]  # which gives each its initial values
            return parts[0].get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        if isinstance(value, np.ndarray):
            return self.constant(value)
        if isinstance(value, int | float | tuple):
            return _pack(value)
        return value

    def _set_arguments(self, code: cl.Kernel, launch: NDRange, storage: Callable[[Tensor], Gpu]) -> list[Any]:
        """Returns them, since OpenCL does not keep a kernel's buffers alive."""
        arguments = [self._argument(value, storage) for value in launch.arguments]
        for i, argument in enumerate(arguments):
            code.set_arg(i, argument)
        return arguments

    def _run_now(self, launch: NDRange) -> None:
        with self.reporting():
            held = self._set_arguments(launch.kernel.code, launch, operator.attrgetter("storage"))
            cl.enqueue_nd_range_kernel(self.queue, launch.kernel.code, (launch.total,), (launch.items,))
            del held

    def clear(self, buffer: Gpu) -> None:
        kernel = self.kernel("layout.clear", 1)
        items = self.items_for(kernel)
        vectors = buffer.size // 16
        self._run_now(NDRange(kernel, ceil_div(vectors, items) * items, items, (buffer, vectors)))

    def launch(self, kernel: BuiltKernel, groups: int, items: int, *arguments: Any) -> None:
        if items > kernel.max_items:
            raise DarknetError(f"{self.describe()} cannot run {kernel.name} with {items} work-items in a group")
        launch = NDRange(kernel, groups * items, items, arguments)
        if self.recorder.recording is None:
            self._run_now(launch)
        else:
            self.recorder.recording.launches.append(launch)

    def items_for(self, kernel: BuiltKernel) -> int:
        return min(self.work_group, power_of_two(kernel.max_items))

    def elementwise(self, name: str, count: int, *arguments: Any, width: int = 1, defines: Defines = ()) -> None:
        """Run a kernel with one work-item for each vector of `count` floats."""
        kernel = self.kernel(name, width, defines)
        items = self.items_for(kernel)
        self.launch(kernel, ceil_div(count, items * width), items, *arguments)

    def reduction(
        self, name: str, count: int, terms: int, *arguments: Any, width: int = 1, defines: Defines = ()
    ) -> None:
        """Run a kernel that reduces so many terms to each of `count` floats. See REDUCTION in cl/common.cl."""
        kernel = self.kernel(name, width, defines)
        items = self.items_for(kernel)
        reducers = min(items, power_of_two(self.parts(terms, count // width)))
        self.launch(kernel, ceil_div(count * reducers, items * width), items, *arguments, reducers)

    def parts(self, terms: int, sums: int) -> int:
        """Into how many parts to cut each of so many sums: enough to fill the device, and to round little."""
        to_fill = min(ceil_div(self.full_occupancy, sums), terms // 4)
        return max(1, to_fill, terms // LONGEST_SUM)

    def workspace(self, floats: int) -> Any:
        return self.recorder.workspace(floats)

    def record(self, work: Callable[[], None]) -> Recording:
        return self.recorder.record(work)

    def link(self, launches: Sequence[NDRange], storage: Callable[[Tensor], Gpu]) -> Program:
        calls: list[Callable[[], Any]] = []
        held = []
        with self.reporting():
            for launch in launches:
                code = cl.Kernel(launch.kernel.program, launch.kernel.name)  # its own, so that its arguments stay set
                held += self._set_arguments(code, launch, storage)
                sizes = (launch.total,), (launch.items,)
                calls.append(functools.partial(cl.enqueue_nd_range_kernel, self.queue, code, *sizes))
        return functools.partial(self._enqueue, calls, held)

    def _enqueue(self, calls: list[Callable[[], Any]], held: list[Any]) -> None:
        start = time.perf_counter()
        with self.reporting():
            deque(map(operator.call, calls), maxlen=0)  # a loop in C, which Ctrl-C cannot split
            self.queue.flush()
        self.replayed += len(calls)
        self.replay_seconds += time.perf_counter() - start
