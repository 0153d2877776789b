"""How many threads the process computes with."""

import contextlib
import math
import os
from pathlib import Path

from darknet_py.errors import DarknetError

MAX_THREADS = 1024


def _usable_cores() -> int:
    """os.cpu_count ignores both the affinity mask and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


_count = _usable_cores()


def get_threads() -> int:
    return _count


def set_threads(count: int) -> None:
    """Set the number of threads for every network in this process. The default is one per usable core."""
    global _count
    if not 1 <= count <= MAX_THREADS:
        raise DarknetError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _count = count
