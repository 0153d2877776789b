"""Kernels: functions whose tasks run on all threads. Their launches can be recorded, and linked into one program."""

import functools
import operator
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types

from darknet_py.arrays import Host, zeros
from darknet_py.device import WeightCache
from darknet_py.device.backend import Program, Recording
from darknet_py.device.cpu.codegen.jit import Floats, inline, load, signature
from darknet_py.device.cpu.runtime.thread_pool import address, run_jobs
from darknet_py.device.tensor import Tensor
from darknet_py.device.threads import get_threads

GRAIN = 1 << 13  # floats; a smaller task costs more to hand over than to do


class _Local(threading.local):
    recording: Recording | None = None


_local = _Local()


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

    Arrays become pointers and None a null pointer. Each task gets `scratch` floats of its own.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    @functools.cached_property
    def native(self) -> tuple[int, struct.Struct]:
        layout = struct.Struct("3q" + _layout(signature(self.function).args[1:]))
        return load(self.function, headed=True).address, layout

    def __call__(self, parts: int, *arguments: Any, scratch: int = 0) -> None:
        launch = Launch(self, parts, arguments, scratch)
        if _local.recording is None:
            link([launch], operator.attrgetter("storage"))()
        else:
            _local.recording.launches.append(launch)


def record(work: Callable[[], None]) -> Recording:
    outer, recording = _local.recording, Recording()
    try:
        _local.recording = recording
        work()
        _local.recording = outer  # not in a `finally`, which Ctrl-C could cut short
    except BaseException:
        _local.recording = outer
        raise
    return recording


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


def workspace(floats: int) -> Host:
    """An array for results that pass between the launches of one operation. It starts with any values."""
    if _local.recording is None:
        return zeros((floats,))
    tensor = Tensor(None, (floats,), transient=True)
    _local.recording.workspaces.append(tensor)
    return cast(Host, tensor)  # launchers only pass it on


def packed_weights(cache: WeightCache | None, key: tuple[Any, ...], floats: int, pack: Callable[[Any], None]) -> Any:
    """From the cache if there is one, or else packed anew in every pass."""
    packed = cache(key, floats, pack) if cache else None
    if packed is None:
        packed = workspace(floats)
        pack(packed)
    return packed
