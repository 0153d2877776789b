"""How many threads the process computes with."""

import functools

from darknet_py.device.machine import best_thread_count
from darknet_py.errors import DarknetError
from darknet_py.scalars import plain_numbers

MAX_THREADS = 1024
_count = 0  # the user's choice, or 0 for none
_processes = 1  # that share these cores


@functools.cache
def _machine_threads() -> int:
    return min(best_thread_count(), MAX_THREADS)


def get_threads() -> int:
    return _count or max(1, _machine_threads() // _processes)


def concurrent_passes() -> int:
    """How many passes, of networks in different Python threads, the cores have room for at once."""
    return max(1, _machine_threads() // _processes // get_threads())


@plain_numbers
def set_threads(count: int) -> None:
    """Set the number of threads for every network in this process. The default is one for each physical core."""
    global _count
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise DarknetError(f"the number of threads must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    _count = count


def share_cores(processes: int) -> None:
    """Leave room for the others that run on these cores, unless the user has set a number."""
    global _processes
    _processes = processes
    _machine_threads.cache_clear()  # the affinity mask may have changed
