"""A network's memory on an OpenCL device, and the copies to and from it."""

import contextlib
import math
import os
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from darknet_py.arrays import CACHE_LINE, Gpu, Host, ceil_div
from darknet_py.device.backend import MemoryLimits
from darknet_py.device.opencl.platforms import Limits, describe
from darknet_py.device.opencl.programs import context
from darknet_py.errors import DarknetError

SMALL = 1 << 22  # bytes that are sooner copied aside than waited for
OWNER = os.getpid()  # of the process that started the driver
ADVICE = "Raise subdivisions in the cfg, or lower the batch or the size"
# Drivers give OUT_OF_RESOURCES both when memory runs out and after the system has reset a card that seemed to hang.
RESET = "or was reset because a kernel ran for too long, as can happen on a card that drives a display"


class Buffer(cl.Buffer):
    """pyopencl's own takes no weak reference."""


class Buffers:
    def __init__(self, device: cl.Device, limits: Limits, workspace_images: int) -> None:
        self.device = device
        self.limits = limits
        self.workspace_images = workspace_images
        with self.reporting():
            self.queue = cl.CommandQueue(context(device))
            self.upload_queue = cl.CommandQueue(context(device))
        self.reused: dict[str, Gpu] = {}
        self.uploads = deque[cl.Event](maxlen=32)  # each holds its array, and dropping one waits for it
        self.staging_free: list[cl.Event] = []

    def describe(self) -> str:
        return describe(self.device)

    def memory_limits(self) -> MemoryLimits:
        """An eighth of the memory is left to the driver and the display."""
        memory = self.limits.memory
        return MemoryLimits(total=memory * 7 // 8, buffer=self.limits.buffer - 2 * CACHE_LINE, cache=memory // 8)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Drivers may allocate at first use, so any call can run out of memory."""
        if os.getpid() != OWNER:
            raise DarknetError("OpenCL does not survive a fork. Start the process with `spawn`, or use the CPU in it")
        try:
            yield
        except cl.Error as error:
            if error.code == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
                raise DarknetError(f"{self.describe()} is out of memory. {ADVICE} ({error})") from None
            if error.code == cl.status_code.OUT_OF_RESOURCES:
                raise DarknetError(f"{self.describe()} is out of memory, {RESET}. {ADVICE} ({error})") from None
            raise DarknetError(f"{self.describe()} failed: {error}. `selftest` checks the driver") from None

    def clear(self, buffer: Gpu) -> None:
        """Queue a kernel that zeroes it, even while launches are being recorded."""
        raise NotImplementedError

    def _allocate(self, size: int) -> Gpu:
        """Zeros, with room for kernels to read a vector past the end."""
        if size > self.memory_limits().buffer:  # some drivers do not check
            raise DarknetError(f"{self.describe()} has no buffer over {self.limits.buffer >> 20} MB. {ADVICE}")
        if size > SMALL:
            self.finish()  # a driver frees a released buffer only once the work queued on it is done
        with self.reporting():
            buffer = Buffer(self.queue.context, cl.mem_flags.READ_WRITE, (ceil_div(size, CACHE_LINE) + 1) * CACHE_LINE)
        self.clear(buffer)
        return buffer

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Gpu:
        return self._allocate(math.prod(shape) * np.dtype(dtype).itemsize)

    def sub_buffer(self, buffer: Gpu, start: int, floats: int) -> Gpu:
        """For a slot of an arena."""
        with self.reporting():
            return buffer.get_sub_region(4 * start, 4 * floats + CACHE_LINE)

    def constant(self, values: Host) -> Gpu:
        """It too has room for a vector past the end."""
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return Buffer(self.queue.context, flags, hostbuf=values.tobytes() + bytes(CACHE_LINE))

    def reuse(self, name: str, floats: int) -> Gpu:
        """A buffer of the device's own, which grows as needed and starts as zeros."""
        if name not in self.reused or self.reused[name].size < 4 * floats + CACHE_LINE:
            self.reused.pop(name, None)  # freed before the larger one is allocated
            buffer = self._allocate(4 * floats)
            self.finish()  # the other queue must not write it before it is cleared
            self.reused[name] = buffer
        return self.reused[name]

    def upload(self, values: Host, storage: Gpu) -> None:
        with self.reporting():
            if values.nbytes > SMALL:
                cl.enqueue_copy(self.queue, storage, np.ascontiguousarray(values))
            elif values.size:
                self.uploads.append(cl.enqueue_copy(self.queue, storage, values.copy(order="C"), is_blocking=False))

    @contextlib.contextmanager
    def staged(self, host: Host) -> Iterator[Gpu]:
        """Upload an array on the second queue, while the first computes. It lasts for the kernels launched within."""
        staging = self.reuse("staging", ceil_div(host.nbytes, 4))
        with self.reporting():
            self.queue.flush()  # or the event that the upload waits for might never come
            cl.enqueue_copy(self.upload_queue, staging, host, wait_for=self.staging_free)
            self.upload_queue.finish()
            yield staging
            self.staging_free = [cl.enqueue_marker(self.queue)]

    def download(self, storage: Gpu, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Callable[[], Host]:
        host = np.empty(shape, dtype)
        with self.reporting():
            events = [cl.enqueue_copy(self.queue, host, storage, is_blocking=False)] if host.size else []

        def wait() -> Host:
            with self.reporting():
                for event in events:
                    event.wait()
            return host

        return wait

    def finish(self) -> None:
        with self.reporting():
            self.queue.finish()
