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


_count, _chosen = _usable_cores(), False


def get_threads() -> int:
    return _count


def set_threads(count: int) -> None:
    """Set the number of threads for every network in this process. The default is one per usable core."""
    global _count, _chosen
    if not 1 <= count <= MAX_THREADS:
        raise DarknetError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _count, _chosen = count, True


def share_cores(processes: int) -> None:
    """Leave room for the others that run on these cores, unless the user has set a number."""
    global _count
    _count = _count if _chosen else max(1, _usable_cores() // processes)
