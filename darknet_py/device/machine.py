"""The cores and the memory that this process may use."""

import ctypes
import math
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

SYSFS = Path("/sys")
OWN_CGROUPS = Path("/proc/self/cgroup")
EFFICIENCY_CORE = 0.4  # of a performance core's speed: most have half its vector units, at a lower clock


def _read(path: Path) -> str:
    """Empty on a system that has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Those of this process's control group and of the groups above it, all of whose limits apply."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 has one tree for all
            group = PurePosixPath(name.lstrip("/"))
            for ancestor in (group, *group.parents):  # a container sees its own group as the root
                yield SYSFS / "fs/cgroup" / controllers / ancestor


def _cpu_quotas() -> Iterator[int]:
    """In cores, rounded up."""
    for folder in _cgroup_folders("cpu"):
        version_1 = _read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")
        quota, period = _read(folder / "cpu.max").split() or version_1
        if quota.isdigit():  # no limit is "max", or -1
            yield math.ceil(int(quota) / int(period))


def usable_memory() -> int:
    """The machine's memory in bytes, or less if a container, a job scheduler or `ulimit -v` says so."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            limits.append(int(limit))
    if hasattr(psutil, "RLIMIT_AS"):
        address_space, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if address_space > 0:
            limits.append(max(0, address_space - psutil.Process().memory_info().vms))
    return min(limits)


def _cpu_list(text: str) -> set[int]:
    """Linux's way to write a set: 0-3,8."""
    ranges = [part.split("-") for part in text.split(",") if part]
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _linux_speeds(allowed: set[int]) -> list[float]:
    efficient = _cpu_list(_read(SYSFS / "devices/cpu_atom/cpus"))  # Intel's
    speeds = {}
    for cpu in allowed:
        folder = SYSFS / f"devices/system/cpu/cpu{cpu}"
        core = _read(folder / "topology/thread_siblings_list") or str(cpu)
        if efficient:
            speeds[core] = EFFICIENCY_CORE if cpu in efficient else 1
        else:
            speeds[core] = int(_read(folder / "cpu_capacity") or 1024) / 1024  # ARM's big and little cores
    return list(speeds.values())


def _macos_speeds(libc: ctypes.CDLL) -> list[float]:
    def count(name: bytes) -> int:
        value = ctypes.c_int(0)  # which stays 0 if there is no such name
        libc.sysctlbyname(name, ctypes.byref(value), ctypes.byref(ctypes.c_size_t(4)), None, ctypes.c_size_t(0))
        return value.value

    performance = count(b"hw.perflevel0.physicalcpu") or count(b"hw.physicalcpu")
    return [1.0] * performance + [EFFICIENCY_CORE] * count(b"hw.perflevel1.physicalcpu")


def _windows_speeds(kernel32: ctypes.CDLL) -> list[float]:
    length = ctypes.c_ulong(0)
    kernel32.GetSystemCpuSetInformation(None, 0, ctypes.byref(length), None, 0)
    records = ctypes.create_string_buffer(length.value)
    kernel32.GetSystemCpuSetInformation(records, length, ctypes.byref(length), None, 0)
    classes = {}  # of each core. A higher one is faster
    start = 0
    while start < length.value:  # a SYSTEM_CPU_SET_INFORMATION for each logical processor
        size, group, core, efficiency_class = struct.unpack_from("<I8xHxB2xB", records, start)
        classes[group, core] = efficiency_class
        start += size
    return [1 if number == max(classes.values()) else EFFICIENCY_CORE for number in classes.values()]


def core_speeds() -> list[float]:
    """One for each physical core, relative to the fastest kind."""
    if sys.platform == "linux":
        return _linux_speeds(os.sched_getaffinity(0))
    if sys.platform == "darwin":
        return _macos_speeds(ctypes.CDLL(None))
    if sys.platform == "win32":
        return _windows_speeds(ctypes.windll.kernel32)
    return []


def best_thread_count() -> int:
    """One thread for each physical core, since one can keep a core's vector units busy.

    A kernel is cut into equal tasks and ends with its slowest, so slow cores join only if there are enough of them.
    """
    speeds = sorted(core_speeds(), reverse=True) or [1.0] * (os.cpu_count() or 1)
    best = max(range(1, len(speeds) + 1), key=lambda count: count * speeds[count - 1])
    return min([best, *_cpu_quotas()])
