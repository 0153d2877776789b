"""The only reader of the GPU flag."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from darknet_py.arrays import Host
from darknet_py.cfg import Section
from darknet_py.device import Device
from darknet_py.errors import DarknetError

SOLVER_MODES = {"cpu": False, "gpu": True, "0": False, "1": True}


def read_gpu_options(net: Section) -> tuple[bool, int | None, int]:
    index = net.integer("device_id", 0) if net.word("device_id") else None
    return net.choice("solver_mode", "cpu", SOLVER_MODES), index, net.integer("workspace_images", 0)


def open_device(net: Section, gpu: bool | None, index: int | None, local_rank: int = 0) -> Device[Any]:
    """The caller's choice wins over the cfg's. Each device's libraries are imported only if it is used."""
    if gpu is False and index is not None:
        raise DarknetError("an OpenCL device was named for a network on the CPU")
    cfg_gpu, cfg_index, workspace_images = read_gpu_options(net)
    if gpu or (gpu is None and (cfg_gpu or index is not None)):
        from darknet_py.device.opencl import open_gpu

        index = cfg_index if index is None else index
        try:
            return open_gpu(index, workspace_images, local_rank)
        except DarknetError as error:
            hint = f"\n{net.where('solver_mode')} asks for a GPU. --cpu overrides that." * (cfg_gpu and not gpu)
            raise DarknetError(f"{error}{hint}") from None
    dev: Device[Any] = host()
    return dev


def host() -> Any:
    """The CPU device. Besides the table it has the routines on boxes, which run there whatever the flag says."""
    from darknet_py.device import cpu

    return cpu


class Tally:
    """Stands in for a device where only shapes matter. It counts bytes, and its arrays take no memory."""

    def __init__(self) -> None:
        self.bytes = self.largest = 0

    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> tuple[Host, None]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self.bytes, self.largest = self.bytes + size, max(self.largest, size)
        return np.ndarray(shape, dtype, bytes(8), strides=[0] * len(shape)), None

    def constant(self, values: Host) -> tuple[Host, None]:
        return self.mirror(values.shape, values.dtype)
