"""Finding OpenCL devices."""

import contextlib
import functools
from typing import NamedTuple

import pyopencl as cl

from darknet_py.device.opencl.pocl import name_unknown_cpu
from darknet_py.errors import DarknetError

INSTALL = """No OpenCL device was found. Install the OpenCL driver for your hardware:
  NVIDIA   the graphics driver (Debian: nvidia-opencl-icd)
  AMD      the graphics driver or ROCm; or Mesa (Debian: mesa-opencl-icd) with RUSTICL_ENABLE=radeonsi
  Intel    the graphics driver (Debian: intel-opencl-icd)
Without a GPU, leave out --gpu. To try OpenCL on the CPU:
  Linux    pocl-opencl-icd on Debian; or on x86-64, pip install pocl-binary-distribution
  Windows  Intel's CPU Runtime for OpenCL
On Linux, if clinfo shows a device that is missing here, set OCL_ICD_VENDORS to the folder with its .icd file."""


@functools.cache
def list_devices() -> list[cl.Device]:
    """In the drivers' order. A device's place in this list is its number."""
    devices = []
    with contextlib.suppress(cl.Error):  # no driver at all
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):  # a driver without its hardware
                devices += [device for device in platform.get_devices() if device.available]
    return devices


def kind(device: cl.Device) -> str:
    return "GPU" if device.type & cl.device_type.GPU else "CPU" if device.type & cl.device_type.CPU else "accelerator"


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} (OpenCL {kind(device)}, {device.platform.name} {device.driver_version})"


class Limits(NamedTuple):
    kind: str  # of kernels that suit it: CPU or GPU
    width: int  # floats in its best vector
    units: int
    items: int  # in a work-group
    local: int  # bytes, as are the rest
    buffer: int
    memory: int


def read_limits(device: cl.Device) -> Limits:
    style, width = ("CPU", min(16, max(4, device.native_vector_width_float))) if kind(device) == "CPU" else ("GPU", 4)
    items = min(device.max_work_group_size, device.max_work_item_sizes[0])
    sizes = device.local_mem_size, device.max_mem_alloc_size, device.global_mem_size
    return Limits(style, width, device.max_compute_units, items, *sizes)


def _rank(device: cl.Device) -> tuple[bool, bool, int]:
    """A GPU before a CPU, one with its own memory before a built-in one, and then the largest."""
    return kind(device) != "CPU", not device.host_unified_memory, device.max_compute_units * device.max_clock_frequency


def choose_device(index: int | None, local_rank: int = 0) -> cl.Device:
    """Without an index, the ranks on a host take turns at the best device and those like it."""
    if not (devices := list_devices()):
        raise DarknetError(INSTALL)
    if index is not None and not 0 <= index < len(devices):
        listed = "".join(f"\n  {i}  {describe(device)}" for i, device in enumerate(devices))
        raise DarknetError(f"there is no OpenCL device {index}. The devices are:{listed}")
    best = max(devices, key=_rank)
    alike = [
        d
        for d in sorted(devices, key=_rank, reverse=True)
        if (d.platform, _rank(d)[:2]) == (best.platform, _rank(best)[:2])
    ]
    device = alike[local_rank % len(alike)] if index is None else devices[index]
    name_unknown_cpu(device)
    return device
