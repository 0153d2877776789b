"""Runs a kernel's tasks on all threads.

numba's own threading layers each fail somewhere (concurrent callers, a fork, a missing library)
and add seconds of compiling to every kernel. Here workers poll a shared counter in native code,
and go to sleep in Python once the calls stop. The caller works too, so it never waits for one to wake.
"""

import atexit
import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknet_py.arrays import Host, ceil_div, zeros
from darknet_py.cpu.jit import Floats, Words, call, emits, inline, load, signature
from darknet_py.cpu.simd import FEATURES, I32, I64
from darknet_py.threads import get_threads

TODO, DONE, JOB, STOP = 0, 16, 32, 48  # words of the shared board, each on its own cache line
FUNCTION, TASKS, SCRATCH, SCRATCH_BYTES, ARGUMENTS = range(5)  # words of a job
PATIENCE = 2000  # yields before a worker sleeps: about a millisecond, longer than Python takes between kernels
GRAIN = 1 << 14  # floats; a smaller task costs more to hand over than to do
FLUSH_DENORMALS = 0x8040  # bits of x86's MXCSR; denormal arithmetic can be a hundred times slower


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
    """How many tasks to cut a pass over memory into. Several per thread, in case one thread is held up."""
    return max(1, min(floats // GRAIN, 4 * get_threads(), most))


@emits(lambda b, pointer: b.load_atomic(pointer, "acquire", 8))
def _peek(pointer: Words) -> int: ...


@emits(lambda b, pointer, value: b.atomic_rmw("xchg", pointer, value, "seq_cst"))
def _swap(pointer: Words, value: int) -> int: ...


@emits(lambda b, pointer, value: b.atomic_rmw("add", pointer, value, "seq_cst"))
def _fetch_add(pointer: Words, value: int) -> int: ...


@emits(lambda b, address: b.inttoptr(address, I64.as_pointer()))
def _words(address: int) -> Words: ...


if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("darknet_py_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


@emits(lambda b: call(b, "darknet_py_yield", ir.VoidType()) and None)
def _let_others_run() -> None: ...


def _emit_run_task(b: ir.IRBuilder, function: Any, arguments: Any, *task: Any) -> None:
    head = b.bitcast(cgutils.alloca_once_value(b, cgutils.pack_array(b, task)), arguments.type)
    function = b.inttoptr(function, ir.FunctionType(ir.VoidType(), [arguments.type] * 2).as_pointer())
    if "+sse2" not in FEATURES:
        b.call(function, [arguments, head])
        return
    old, new = cgutils.alloca_once(b, I32), cgutils.alloca_once(b, I32)
    call(b, "llvm.x86.sse.stmxcsr", ir.VoidType(), old)
    b.store(b.or_(b.load(old), I32(FLUSH_DENORMALS)), new)
    call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), new)
    b.call(function, [arguments, head])
    call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), old)


@emits(_emit_run_task)
def _run_task(function: int, arguments: Words, part: int, parts: int, scratch: int) -> None: ...


def _work(board: Words, thread: int, job: int) -> None:
    """Thread 0 posts a job and returns when it is done. The others return when no job has come for a while."""
    if thread == 0:
        board[JOB], board[DONE] = job, 0
        _swap(board + TODO, _words(job)[TASKS])
    idle = 0
    while True:
        left = _fetch_add(board + TODO, -1) if _peek(board + TODO) > 0 else 0
        if left > 0:  # the job cannot end before this task does, so it is safe to read
            posted = _words(board[JOB])
            scratch = posted[SCRATCH] + thread * posted[SCRATCH_BYTES]
            _run_task(posted[FUNCTION], posted + ARGUMENTS, posted[TASKS] - left, posted[TASKS], scratch)
            _fetch_add(board + DONE, 1)
            idle = 0
        elif _peek(board + DONE) == _words(job)[TASKS] if thread == 0 else idle > PATIENCE or _peek(board + STOP):
            return
        else:
            idle += 1
            _let_others_run()


def _address(array: Host) -> int:
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


class _Pool:
    def __init__(self, threads: int) -> None:
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)(load(_work).address)
        self.threads = threads
        self.board = zeros((STOP + 1,), np.int64)
        self.address = _address(self.board)
        self.scratch = zeros((threads, 0))
        self.awake = threading.Event()
        self.workers = [threading.Thread(target=self.serve, args=[i], daemon=True) for i in range(1, threads)]
        for worker in self.workers:
            worker.start()

    def serve(self, thread: int) -> None:
        while not self.board[STOP]:
            self.awake.clear()
            if not self.board[STOP]:
                self.awake.wait()
            self.work(struct.pack("3q", self.address, thread, 0), None)

    def run(self, function: int, tasks: int, arguments: bytes, scratch: int) -> None:
        if scratch > self.scratch.shape[1]:
            self.scratch = zeros((self.threads, ceil_div(scratch, 1024) * 1024))
        if tasks > 1 and not self.awake.is_set():
            self.awake.set()
        job = struct.pack("4q", function, tasks, _address(self.scratch), self.scratch.strides[0]) + arguments
        start = ctypes.cast(job, ctypes.c_void_p).value  # type: ignore[arg-type]
        self.work(struct.pack("3q", self.address, 0, start), None)

    def close(self) -> None:
        self.board[STOP] = 1
        for worker in self.workers:
            while worker.is_alive():
                self.awake.set()
                worker.join(0.001)


_pool: _Pool | None = None
_lock = threading.Lock()  # one job at a time: each already uses every thread


def _forget_pool() -> None:
    global _pool, _lock
    _pool, _lock = None, threading.Lock()


def _close_pool() -> None:
    if _pool:
        _pool.close()


atexit.register(_close_pool)  # no worker may be in machine code that Python is about to free
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)


def _flatten(values: Iterable[Any], words: list[Any]) -> list[Any]:
    for value in values:
        if type(value) is int:
            words.append(value)
        elif isinstance(value, np.ndarray):
            words.append(_address(value))
        elif isinstance(value, tuple):
            _flatten(value, words)
        else:
            words.append(value or 0)
    return words


def _layout(kind: Any) -> str:
    if isinstance(kind, types.BaseTuple | tuple):
        return "".join(map(_layout, kind))
    return "d" if kind == types.float64 else "q"


class Kernel:
    """Decorates f(task, ...). Calling the result with (parts, ...) runs f once for each part, in parallel.

    Arrays become pointers and None a null pointer. Each task gets `scratch` floats of its own.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    @functools.cached_property
    def native(self) -> tuple[int, struct.Struct]:
        return load(self.function, headed=True).address, struct.Struct(_layout(signature(self.function).args[1:]))

    def __call__(self, parts: int, *arguments: Any, scratch: int = 0) -> None:
        global _pool
        function, layout = self.native
        packed = layout.pack(*_flatten(arguments, []))
        with _lock:
            if _pool is None or _pool.threads != get_threads():
                _close_pool()
                _pool = _Pool(get_threads())
            _pool.run(function, parts, packed, scratch)


_local = threading.local()


def workspace(name: str, floats: int) -> Host:
    """A reused buffer for results that pass between kernels. Each calling thread has its own."""
    buffer: Host | None = getattr(_local, name, None)
    if buffer is None or len(buffer) < floats:
        buffer = zeros((floats,))
        setattr(_local, name, buffer)
    return buffer[:floats]
