"""Kernels: functions whose tasks run on all threads. Their launches can be recorded, and replayed without Python."""

import functools
import struct
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from darknet_py.arrays import Host, zeros
from darknet_py.device.cpu.codegen.jit import Floats, inline, load, signature
from darknet_py.device.cpu.runtime.thread_pool import address, run_jobs
from darknet_py.device.threads import get_threads

GRAIN = 1 << 13  # floats; a smaller task costs more to hand over than to do
_local = threading.local()


class Task(NamedTuple):
    """The first argument of a kernel. Results must depend on `part` alone, never on which thread runs it."""

    part: int
    parts: int
    scratch: Floats


@inline
def span(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and end of one of `parts` even shares of range(count)."""
    return count * part // parts, count * (part + 1) // parts


def parts_for(floats: int, most: int = sys.maxsize) -> int:
    """How many tasks to cut a pass over memory into. A long one gets several per thread, in case one is held up."""
    threads, grains = get_threads(), floats // GRAIN
    return max(1, min(grains, threads * max(1, min(grains // (8 * threads), 4)), most))


def _flatten(values: Iterable[Any], words: list[Any]) -> list[Any]:
    for value in values:
        if type(value) is int:
            words.append(value)
        elif isinstance(value, np.ndarray):
            words.append(address(value))
        elif isinstance(value, tuple):
            _flatten(value, words)
        else:
            words.append(value or 0)
    return words


def _layout(kind: Any) -> str:
    if isinstance(kind, types.BaseTuple | tuple):
        return "".join(map(_layout, kind))
    return "d" if kind == types.float64 else "q"


class Launch(NamedTuple):
    job: bytes
    scratch: int
    arguments: tuple[Any, ...]  # which must outlive the job's pointers


class Kernel:
    """Decorates f(task, ...). Calling the result with (parts, ...) runs f once for each part, in parallel.

    Arrays become pointers and None a null pointer. Each task gets `scratch` floats of its own.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    @functools.cached_property
    def native(self) -> tuple[int, struct.Struct]:
        layout = struct.Struct("3q" + _layout(signature(self.function).args[1:]))
        return load(self.function, headed=True).address, layout

    def __call__(self, parts: int, *arguments: Any, scratch: int = 0) -> None:
        function, layout = self.native
        job = layout.pack(*_flatten(arguments, [function, parts, layout.size // 8]))
        run_jobs(job, scratch)
        if (tape := getattr(_local, "tape", None)) is not None:
            tape.append(Launch(job, scratch, arguments))


def record(work: Callable[[], None]) -> Callable[[], None]:
    tape = _local.tape = list[Launch]()
    try:
        work()
    finally:
        _local.tape = None
    jobs, scratch = b"".join(launch.job for launch in tape), max((launch.scratch for launch in tape), default=0)
    return lambda _=tape: run_jobs(jobs, scratch)  # type: ignore[misc]


def workspace(name: str, floats: int) -> Host:
    """A reused buffer for results that pass between kernels. Each calling thread has its own."""
    buffer: Host | None = getattr(_local, name, None)
    if buffer is None or len(buffer) < floats:
        buffer = zeros((floats,))
        setattr(_local, name, buffer)
    return buffer[:floats]
