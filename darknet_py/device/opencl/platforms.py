"""Finding OpenCL devices."""

import contextlib
import functools
import re
from typing import NamedTuple

import pyopencl as cl

from darknet_py.errors import DarknetError

INSTALL = """No OpenCL device was found. Install the OpenCL driver for your hardware:
  NVIDIA   the graphics driver (Debian: nvidia-opencl-icd)
  AMD      the graphics driver or ROCm; or Mesa (Debian: mesa-opencl-icd) with RUSTICL_ENABLE=radeonsi
  Intel    the graphics driver (Debian: intel-opencl-icd)
Without a GPU, leave out --gpu. To try OpenCL on the CPU:
  Linux    pocl-opencl-icd on Debian; or on x86-64, pip install pocl-binary-distribution
  Windows  Intel's CPU Runtime for OpenCL
On Linux, if clinfo shows a device that is missing here, set OCL_ICD_VENDORS to the folder with its .icd file."""
VENDORS = {0x10DE: "NVIDIA", 0x1002: "AMD", 0x8086: "Intel"}  # by PCI's numbers
SUB_GROUP_EXTENSIONS = {"cl_intel_subgroups", "cl_intel_required_subgroup_size"}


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
    if device.type & cl.device_type.GPU:
        return "GPU"
    return "CPU" if device.type & cl.device_type.CPU else "accelerator"


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} (OpenCL {kind(device)}, {device.platform.name} {device.driver_version})"


class Limits(NamedTuple):
    """All that the choice of kernels depends on, so that tests and benchmarks can pose as another device."""

    kind: str  # of kernels that suit it: CPU or GPU
    width: int  # floats in its best vector
    units: int  # that each run whole work-groups: cores, NVIDIA's SMs, AMD's CUs or Intel's subslices
    items: int  # in a work-group
    local: int  # bytes of local memory
    buffer: int  # bytes in one buffer
    memory: int  # bytes
    vendor: str = ""  # of a GPU, if it has its own row in tiles.TILES
    sub_groups: bool = False  # a kernel can ask for their size
    calibrates: bool = False  # its tiles are timed at first use, and checked for spills


def _subslices(execution_units: int) -> int:
    """Intel reports EUs. A subslice has 16 of them from Xe on, and 8 in the smaller GPUs before."""
    if execution_units >= 32 and execution_units % 16 == 0:
        return execution_units // 16
    return max(1, execution_units // 8)


def read_limits(device: cl.Device) -> Limits:
    limits = Limits(
        kind="GPU",
        width=4,
        units=device.max_compute_units,
        items=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local=device.local_mem_size,
        buffer=device.max_mem_alloc_size,
        memory=device.global_mem_size,
        sub_groups=SUB_GROUP_EXTENSIONS.issubset(device.extensions.split()),
    )
    if kind(device) == "CPU":
        return limits._replace(kind="CPU", width=min(16, max(4, device.native_vector_width_float)))
    vendor = VENDORS.get(device.vendor_id, "")
    if vendor == "AMD" and re.match(r"gfx1\d{3}", device.name):
        vendor = "AMD RDNA"  # whose SIMDs have twice the registers of GCN's, for waves half as wide
    units = _subslices(limits.units) if vendor == "Intel" else limits.units
    return limits._replace(vendor=vendor, units=units, calibrates=True)


def _rank(device: cl.Device) -> tuple[bool, bool, int]:
    """A GPU before a CPU, one with its own memory before a built-in one, and then the largest."""
    size = device.max_compute_units * device.max_clock_frequency
    return kind(device) != "CPU", not device.host_unified_memory, size


def choose_device(index: int | None, local_rank: int = 0) -> cl.Device:
    """Without an index, the ranks on a host take turns at the best device and those like it."""
    devices = list_devices()
    if not devices:
        raise DarknetError(INSTALL)
    if index is None:
        best, *rest = sorted(devices, key=_rank, reverse=True)
        alike = [best] + [d for d in rest if d.platform == best.platform and _rank(d)[:2] == _rank(best)[:2]]
        return alike[local_rank % len(alike)]
    if not 0 <= index < len(devices):
        listed = "".join(f"\n  {i}  {describe(device)}" for i, device in enumerate(devices))
        raise DarknetError(f"there is no OpenCL device {index}. The devices are:{listed}")
    return devices[index]
