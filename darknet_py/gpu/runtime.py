"""One OpenCL device's memory, programs and queue."""

import struct
import threading
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from darknet_py import device as table
from darknet_py.arrays import Gpu, Host, ceil_div, zeros
from darknet_py.errors import DarknetError
from darknet_py.files import shipped
from darknet_py.gpu.platforms import describe
from darknet_py.notices import compiling

GROUP = 256  # work-items, where a kernel does not care and the device allows
OUT_OF_MEMORY = "{} is out of memory. Raise subdivisions in the cfg, or lower the batch or the size"

Defines = tuple[tuple[str, int | str], ...]
COMMON: Defines = (
    *((f"{e.__name__.upper()}_{m.name}", m.value) for e in (table.Activation, table.Loss, table.Blend) for m in e),
    *((name, f"{getattr(table, name)}f") for name in ("BATCHNORM_EPSILON", "BLEND_EPSILON", "MASKED_TRUTH")),
)


class Kernel(NamedTuple):
    code: cl.Kernel
    most_items: int  # in a work-group


def _ints(record: tuple[Any, ...]) -> list[int]:
    return [i for field in record for i in (_ints(field) if isinstance(field, tuple) else [field])]


def _argument(value: Any) -> Any:
    """Python's int and float are OpenCL's, a tuple is a struct of ints, and None is a null pointer."""
    if isinstance(value, float):
        return struct.pack("f", value)
    if isinstance(value, int | tuple):
        ints = _ints((value,))
        return struct.pack(f"{len(ints)}i", *ints)
    return value


class Runtime:
    def __init__(self, device: cl.Device) -> None:
        self.device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.programs: dict[tuple[str, Defines], dict[str, Kernel]] = {}
        self.lock = threading.Lock()  # a kernel holds one set of arguments
        self.local = threading.local()

    def describe(self) -> str:
        return describe(self.device)

    def _allocate(self, size: int) -> Gpu:
        if size > (limit := self.device.max_mem_alloc_size):  # some drivers do not check
            raise DarknetError(f"{OUT_OF_MEMORY.format(self.describe())}: its largest buffer is {limit >> 20} MB")
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(size, 4))
            cl.enqueue_fill_buffer(self.queue, buffer, bytes(4), 0, max(size, 4))
        except cl.Error as error:
            raise DarknetError(f"{OUT_OF_MEMORY.format(self.describe())} ({error})") from None
        return buffer

    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> tuple[Host, Gpu]:
        host = zeros(shape, dtype)  # the system gives it memory only once it is written
        return host, self._allocate(host.nbytes)

    def constant(self, values: Host) -> tuple[Host, Gpu]:
        host, gpu = self.mirror(values.shape, values.dtype)
        host[...] = values
        self.push(host, gpu)
        return host, gpu

    def workspace(self, name: str, floats: int) -> Gpu:
        """A reused buffer for results that pass between kernels. Each calling thread has its own."""
        buffer: Gpu | None = getattr(self.local, name, None)
        if buffer is None or buffer.size < 4 * floats:
            buffer = self._allocate(4 * floats)
            setattr(self.local, name, buffer)
        return buffer

    def pick(self, host: Host, gpu: "Gpu | None") -> Gpu:
        assert gpu is not None
        return gpu

    def push(self, host: Host, gpu: "Gpu | None") -> None:
        if host.size:
            cl.enqueue_copy(self.queue, self.pick(host, gpu), host)

    def pull(self, host: Host, gpu: "Gpu | None") -> Host:
        if host.size:
            cl.enqueue_copy(self.queue, host, self.pick(host, gpu))
        return host

    def finish(self) -> None:
        self.queue.finish()

    def _build(self, file: str, defines: Defines) -> dict[str, Kernel]:
        lines = [f"#define {name} {value}" for name, value in COMMON + defines]
        lines += [(shipped("cl") / f"{name}.cl").read_text() for name in ("common", file)]
        slow = threading.Timer(0.25, compiling)  # drivers do not say whether their cache has the program
        slow.start()
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                kernels = cl.Program(self.context, "\n".join(lines)).build(["-cl-std=CL1.2"]).all_kernels()
        except cl.Error as error:
            raise DarknetError(f"{self.describe()} could not build {file}.cl:\n{error}") from None
        finally:
            slow.cancel()
        limit, most = cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.max_work_item_sizes[0]
        return {k.function_name: Kernel(k, min(most, k.get_work_group_info(limit, self.device))) for k in kernels}

    def kernel(self, name: str, defines: Defines = ()) -> Kernel:
        """`name` is file.function."""
        file, function = name.split(".")
        with self.lock:
            if (file, defines) not in self.programs:
                self.programs[file, defines] = self._build(file, defines)
            return self.programs[file, defines][function]

    def launch(self, kernel: Kernel, groups: int, items: int, *arguments: Any) -> None:
        with self.lock:
            for i, value in enumerate(arguments):
                kernel.code.set_arg(i, _argument(value))
            try:
                cl.enqueue_nd_range_kernel(self.queue, kernel.code, (groups * items,), (items,))
            except cl.MemoryError as error:  # drivers may allocate at first use
                raise DarknetError(f"{OUT_OF_MEMORY.format(self.describe())} ({error})") from None

    def each(self, name: str, count: int, *arguments: Any) -> None:
        """Run a kernel with one work-item for each of range(count)."""
        kernel = self.kernel(name)
        items = min(GROUP, kernel.most_items)
        self.launch(kernel, ceil_div(count, items), items, *arguments)
