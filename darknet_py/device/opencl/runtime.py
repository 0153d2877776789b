"""Launching kernels, and recording launches to repeat them."""

import math
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pyopencl as cl

from darknet_py.arrays import ceil_div
from darknet_py.device.opencl.buffers import Buffers
from darknet_py.device.opencl.platforms import Limits
from darknet_py.device.opencl.programs import Defines, build
from darknet_py.errors import DarknetError

GROUP = 256  # work-items, where a kernel does not care and the device allows
LONGEST_SUM = 1024  # terms that one work-item adds, if it can be helped. More would round too much


class Kernel(NamedTuple):
    name: str
    program: cl.Program
    code: cl.Kernel
    most_items: int  # in a work-group. 0 if it needs too much local memory


class Launch(NamedTuple):
    code: cl.Kernel  # its own, with the arguments set
    total: tuple[int]
    items: tuple[int]
    arguments: tuple[Any, ...]  # OpenCL does not keep the buffers alive


def ints(record: tuple[Any, ...]) -> list[int]:
    return [i for field in record for i in (ints(field) if isinstance(field, tuple) else [int(field)])]


def _argument(value: Any) -> Any:
    """Python's int and float are OpenCL's, a tuple is a struct of ints, and None is a null pointer."""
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
        self.tape: list[Launch] | None = None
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
        with self.reporting():
            code = kernel.code if self.tape is None else cl.Kernel(kernel.program, kernel.name)
            for i, value in enumerate(arguments):
                code.set_arg(i, _argument(value))
            cl.enqueue_nd_range_kernel(self.queue, code, (groups * items,), (items,))
        if self.tape is not None:
            self.tape.append(Launch(code, (groups * items,), (items,), arguments))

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

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        tape = self.tape = list[Launch]()
        try:
            work()
        finally:
            self.tape = None

        def replay() -> None:
            start, enqueue, queue = time.perf_counter(), cl.enqueue_nd_range_kernel, self.queue
            with self.reporting():
                for code, total, items, _ in tape:
                    enqueue(queue, code, total, items)
                queue.flush()
            self.replayed += len(tape)
            self.replay_seconds += time.perf_counter() - start

        return replay
