"""Kernels: functions whose tasks run on all threads. Their launches can be recorded, and linked into one program."""

import functools
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import types

from darknet_py.arrays import Host, zeros
from darknet_py.device.backend import Program
from darknet_py.device.cpu.codegen.jit import Floats, inline, load, routine_address, signature
from darknet_py.device.cpu.runtime.thread_pool import address, run_jobs
from darknet_py.device.recording import Recorder
from darknet_py.device.tensor import Tensor
from darknet_py.device.threads import get_threads

GRAIN = 1 << 13  # floats; a smaller task costs more to hand over than to do


_recorder = Recorder(zeros)
record = _recorder.record
workspace = _recorder.workspace
packed_weights = _recorder.packed_weights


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


@dataclass
class Offset:
    """As an argument of a kernel: a pointer to so many floats past an array's start."""

    array: Any
    floats: int


def _flatten(values: Iterable[Any], words: list[Any], storage: Callable[[Tensor], Host]) -> list[Any]:
    for value in values:
        kind = type(value)
        if kind is int:
            words.append(value)
        elif kind is Tensor:
            words.append(address(storage(value)))
        elif isinstance(value, tuple):
            _flatten(value, words, storage)
        elif kind is Offset:
            _flatten([value.array], words, storage)
            words[-1] += 4 * value.floats
        elif isinstance(value, np.ndarray):
            words.append(address(value))
        elif callable(value):
            words.append(routine_address(value))
        else:
            words.append(value or 0)
    return words


def _layout(kind: Any) -> str:
    if isinstance(kind, types.BaseTuple | tuple):
        return "".join(map(_layout, kind))
    return "d" if kind == types.float64 else "q"


class Launch(NamedTuple):
    kernel: "Kernel"
    parts: int
    arguments: tuple[Any, ...]
    scratch: int


class Kernel:
    """Decorates f(task, ...). Calling the result with (parts, ...) runs f once for each part, in parallel.

    Arrays and routines become addresses, and None a null pointer. Each task gets `scratch` floats of its own.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    @functools.cached_property
    def native(self) -> tuple[int, struct.Struct]:
        layout = struct.Struct("3q" + _layout(signature(self.function).args[1:]))
        return load(self.function, headed=True).address, layout

    def __call__(self, parts: int, *arguments: Any, scratch: int = 0) -> None:
        launch = Launch(self, parts, arguments, scratch)
        if _recorder.recording is None:
            link([launch], operator.attrgetter("storage"))()
        else:
            _recorder.recording.launches.append(launch)


def link(launches: Sequence[Launch], storage: Callable[[Tensor], Host]) -> Program:
    """Each launch becomes a job for the thread pool: a row of words with its function, its parts and its arguments."""
    arrays = []  # which must outlive the pointers to them

    def hold(tensor: Tensor) -> Host:
        arrays.append(storage(tensor))
        return arrays[-1]

    jobs = []
    for kernel, parts, arguments, _ in launches:
        function, layout = kernel.native
        jobs.append(layout.pack(*_flatten(arguments, [function, parts, layout.size // 8], hold)))
    scratch = max((launch.scratch for launch in launches), default=0)
    return functools.partial(_run, b"".join(jobs), scratch, (arrays, launches))


def _run(jobs: bytes, scratch: int, referents: object) -> None:
    run_jobs(jobs, scratch)
