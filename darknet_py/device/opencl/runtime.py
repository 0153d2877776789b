"""Launching kernels, and recording launches to repeat them."""

import functools
import math
import operator
import struct
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from darknet_py.arrays import Gpu, ceil_div
from darknet_py.device import WeightCache
from darknet_py.device.backend import Program, Recording, host
from darknet_py.device.opencl.buffers import Buffers
from darknet_py.device.opencl.platforms import Limits
from darknet_py.device.opencl.programs import Defines, build
from darknet_py.device.tensor import Tensor
from darknet_py.errors import DarknetError

GROUP = 256  # work-items, where a kernel does not care and the device allows
LONGEST_SUM = 1024  # terms that one work-item adds, if it can be helped. More would round too much


class Kernel(NamedTuple):
    name: str
    program: cl.Program
    code: cl.Kernel
    most_items: int  # in a work-group. 0 if it needs too much local memory


class Launch(NamedTuple):
    kernel: Kernel
    total: int  # work-items
    items: int  # in a work-group
    arguments: tuple[Any, ...]


class HostCall(NamedTuple):
    """In place of a launch: a kernel that only the CPU has. Its arrays make a round trip."""

    kernel: str
    read: tuple[Tensor, ...]
    written: tuple[Tensor, ...]
    sizes: tuple[Any, ...]


def ints(record: tuple[Any, ...]) -> list[int]:
    return [i for field in record for i in (ints(field) if isinstance(field, tuple) else [int(field)])]


def _argument(value: Any) -> Any:
    """Python's int and float are OpenCL's, a tuple is a struct of ints, and None is a null pointer."""
    if value is None:  # pyopencl's set_arg refuses None up to 2026.1.2
        return struct.pack("P", 0)
    if isinstance(value, float):
        return struct.pack("f", value)
    if isinstance(value, int | tuple):
        fields = ints((value,))
        return struct.pack(f"{len(fields)}i", *fields)
    return value


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


class Runtime(Buffers):
    def __init__(self, device: cl.Device, limits: Limits, workspace_images: int) -> None:
        super().__init__(device, limits, workspace_images)
        self.kernels: dict[tuple[str, int, Defines], Kernel] = {}
        self.recording: Recording | None = None
        self.replayed, self.replay_seconds = 0, 0.0  # launches, and the host's time for them
        self.group = power_of_two(min(GROUP, limits.items, limits.local // (8 * limits.width)))
        self.crowd = limits.units * (GROUP if limits.kind == "CPU" else 4 * GROUP)  # work-items that fill the device

    def width(self, *sizes: int) -> int:
        """The widest vector that these numbers of floats are whole multiples of."""
        return next(width for width in (self.limits.width, 4, 1) if math.gcd(*sizes) % width == 0)

    def kernel(self, name: str, width: int, defines: Defines = ()) -> Kernel:
        """`name` is file.function."""
        if (name, width, defines) not in self.kernels:
            file, function = name.split(".")
            program = build(self.device, file, (("WIDTH", width), ("GROUP", self.group), *defines))
            code, info = cl.Kernel(program, function), cl.kernel_work_group_info
            most = min(self.limits.items, code.get_work_group_info(info.WORK_GROUP_SIZE, self.device))
            fits = code.get_work_group_info(info.LOCAL_MEM_SIZE, self.device) <= self.limits.local
            self.kernels[name, width, defines] = Kernel(function, program, code, most * fits)
        return self.kernels[name, width, defines]

    def launch(self, kernel: Kernel, groups: int, items: int, *arguments: Any) -> None:
        if items > kernel.most_items:
            raise DarknetError(f"{self.describe()} cannot run {kernel.name} with {items} work-items in a group")
        launch = Launch(kernel, groups * items, items, arguments)
        if self.recording is not None:
            self.recording.launches.append(launch)
            return
        with self.reporting():
            for i, value in enumerate(arguments):
                kernel.code.set_arg(i, _argument(value))
            cl.enqueue_nd_range_kernel(self.queue, kernel.code, (launch.total,), (items,))

    def workspace(self, floats: int) -> Any:
        """An array for results that pass between the launches of one operation. It starts with any values."""
        if self.recording is None:
            return self.allocate((floats,))
        tensor = Tensor(None, (floats,), transient=True)
        self.recording.workspaces.append(tensor)
        return tensor

    def packed_weights(
        self, cache: WeightCache | None, key: tuple[Any, ...], floats: int, pack: Callable[[Any], None]
    ) -> Any:
        """From the cache if there is one, or else packed anew in every pass."""
        packed = cache(key, floats, pack) if cache else None
        if packed is None:
            packed = self.workspace(floats)
            pack(packed)
        return packed

    def each(self, name: str, count: int, *arguments: Any, width: int = 1, defines: Defines = ()) -> None:
        """Run a kernel with one work-item for each vector of `count` floats."""
        kernel = self.kernel(name, width, defines)
        items = min(self.group, power_of_two(kernel.most_items))
        self.launch(kernel, ceil_div(count, items * width), items, *arguments)

    def teams(self, name: str, count: int, length: int, *arguments: Any, width: int = 1, defines: Defines = ()) -> None:
        """The same with a team for each vector, which shares `length` terms. Its size is the last argument."""
        kernel = self.kernel(name, width, defines)
        items = min(self.group, power_of_two(kernel.most_items))
        members = min(items, power_of_two(self.parts(length, count // width)))
        self.launch(kernel, ceil_div(count * members, items * width), items, *arguments, members)

    def parts(self, length: int, sums: int) -> int:
        """Into how many parts to cut so many sums of `length` terms: enough to fill the device, and to round little."""
        return max(1, min(ceil_div(self.crowd, sums), length // 4), length // LONGEST_SUM)

    def record(self, work: Callable[[], None]) -> Recording:
        outer, recording = self.recording, Recording()
        try:
            self.recording = recording
            work()
            self.recording = outer  # not in a `finally`, which Ctrl-C could cut short
        except BaseException:
            self.recording = outer
            raise
        return recording

    def _call_host(self, call: HostCall, buffers: dict[Tensor, Gpu]) -> None:
        cpu = host()
        arrays = {tensor: cpu.allocate(tensor.shape, tensor.dtype) for tensor in buffers}
        for tensor in call.read:
            arrays[tensor][...] = self.download(buffers[tensor], tensor.shape, tensor.dtype)()
        getattr(cpu, call.kernel)(*(arrays[tensor] for tensor in call.read + call.written), *call.sizes)
        for tensor in call.written:
            self.upload(arrays[tensor], buffers[tensor])

    def _bind(self, launch: Launch | HostCall, storage: Callable[[Tensor], Gpu], held: list[Any]) -> Callable[[], Any]:
        if isinstance(launch, HostCall):
            return functools.partial(self._call_host, launch, {t: storage(t) for t in launch.read + launch.written})
        code = cl.Kernel(launch.kernel.program, launch.kernel.name)  # its own, so that its arguments stay set
        for i, value in enumerate(launch.arguments):
            held.append(storage(value) if isinstance(value, Tensor) else _argument(value))
            code.set_arg(i, held[-1])
        return functools.partial(cl.enqueue_nd_range_kernel, self.queue, code, (launch.total,), (launch.items,))

    def link(self, launches: Sequence[Launch | HostCall], storage: Callable[[Tensor], Gpu]) -> Program:
        held: list[Any] = []  # OpenCL does not keep a kernel's buffers alive
        with self.reporting():
            calls = [self._bind(launch, storage, held) for launch in launches]
        return functools.partial(self._enqueue, calls, held)

    def _enqueue(self, calls: list[Callable[[], Any]], held: list[Any]) -> None:
        start = time.perf_counter()
        with self.reporting():
            deque(map(operator.call, calls), maxlen=0)  # a loop in C, which Ctrl-C cannot split
            self.queue.flush()
        self.replayed += len(calls)
        self.replay_seconds += time.perf_counter() - start
