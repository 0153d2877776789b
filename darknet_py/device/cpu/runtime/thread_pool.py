"""The threads that run kernels.

numba's own threading layers each fail somewhere (concurrent callers, a fork, a missing library)
and add seconds of compiling to every kernel. Here workers poll counters in native code, and go
to sleep in Python once the calls stop. The caller works too, so it never waits for one to wake.

Each thread has its own queue of a job's tasks, so that it gets the same part of an image from one
layer to the next, and finds it in its cache. When that is empty it helps with the others'.
"""

import atexit
import contextlib
import ctypes
import itertools
import os
import struct
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir

from darknet_py.arrays import Host, ceil_div, zeros
from darknet_py.device.cpu.codegen.jit import Words, emits, inline, load
from darknet_py.device.cpu.codegen.simd import I32, I64
from darknet_py.device.numba_private import (
    architecture,
    call,
    call_address,
    pointer_from,
    read_acquire,
    stack_record,
    variable,
)
from darknet_py.device.threads import concurrent_passes, get_threads

# A pool's control block is an array of these words. Those that different threads write lie on different cache lines.
LINE = 16  # words, for CPUs that fetch lines in pairs
THREADS, SCRATCH, SCRATCH_BYTES, STOP = range(4)  # settings: the last three are an address, its stride, and a flag
BUSY = LINE  # a caller is posting jobs, so no worker may sleep
JOB = 2 * LINE  # the address of the current job
DONE = 3 * LINE  # how many of its tasks have ended
QUEUES = 4 * LINE  # for each thread, a line that starts with the number of tasks left in its queue
FUNCTION, TASKS, LENGTH, ARGUMENTS = range(4)  # words of a job, whose LENGTH counts all of them
SPINS = 300  # some microseconds of polling, after which a waiting thread lets others have its core
PATIENCE = 3000  # polls before a worker sleeps: about a millisecond, longer than Python takes between kernels
MXCSR_FLUSH = 0x8040  # x86's flush-to-zero and denormals-are-zero bits
FPCR_FLUSH = 1 << 24  # ARM's one bit for both
YIELD_HINT = 1  # ARM's `yield` instruction, which is its `pause`


@emits(read_acquire)
def _load_acquire(pointer: Words) -> int: ...


@emits(lambda b, pointer, value: b.atomic_rmw("xchg", pointer, value, "seq_cst"))
def _swap(pointer: Words, value: int) -> int: ...


@emits(lambda b, pointer, value: b.atomic_rmw("add", pointer, value, "seq_cst"))
def _fetch_add(pointer: Words, value: int) -> int: ...


@emits(lambda b, address: pointer_from(b, address, I64))
def _words(address: int) -> Words: ...


if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("darknet_py_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


@emits(lambda b: call(b, "darknet_py_yield", ir.VoidType()) and None)
def _let_others_run() -> None: ...


@contextlib.contextmanager
def _emit_flushing_denormals(b: ir.IRBuilder) -> Iterator[None]:
    """Denormal arithmetic can be a hundred times slower. The thread's own mode is put back afterwards."""
    if architecture() == "x86_64":
        old = variable(b, I32(0))
        call(b, "llvm.x86.sse.stmxcsr", ir.VoidType(), old)
        call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), variable(b, b.or_(b.load(old), I32(MXCSR_FLUSH))))
        yield
        call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), old)
    elif architecture() == "aarch64":
        old = call(b, "llvm.aarch64.get.fpcr", I64)
        call(b, "llvm.aarch64.set.fpcr", ir.VoidType(), b.or_(old, I64(FPCR_FLUSH)))
        yield
        call(b, "llvm.aarch64.set.fpcr", ir.VoidType(), old)
    else:
        yield


def _emit_run_task(b: ir.IRBuilder, function: Any, arguments: Any, *task: Any) -> None:
    with _emit_flushing_denormals(b):
        call_address(b, function, arguments, stack_record(b, task))


@emits(_emit_run_task)
def _run_task(function: int, arguments: Words, part: int, parts: int, scratch: int) -> None: ...


def _emit_pause(b: ir.IRBuilder) -> None:
    if architecture() == "x86_64":
        call(b, "llvm.x86.sse2.pause", ir.VoidType())
    elif architecture() == "aarch64":
        call(b, "llvm.aarch64.hint", ir.VoidType(), I32(YIELD_HINT))


@emits(_emit_pause)
def _pause() -> None: ...


@inline
def _wait(polls: int) -> int:
    if polls < SPINS:
        _pause()
    else:
        _let_others_run()
    return polls + 1


@inline
def _run_tasks(control: Words, thread: int) -> None:
    """Run tasks until every queue is empty: first the thread's own, and then it steals from the others."""
    threads = control[THREADS]
    for i in range(threads):
        queue = (thread + i) % threads
        while _load_acquire(control + QUEUES + queue * LINE) > 0:
            left = _fetch_add(control + QUEUES + queue * LINE, -1)
            if left > 0:  # the job cannot end before this task does, so it is safe to read
                job, scratch = _words(control[JOB]), control[SCRATCH] + thread * control[SCRATCH_BYTES]
                part = _tasks_before(job[TASKS], queue + 1, threads) - left
                _run_task(job[FUNCTION], job + ARGUMENTS, part, job[TASKS], scratch)
                _fetch_add(control + DONE, 1)


@inline
def _tasks_before(tasks: int, queues: int, threads: int) -> int:
    """The tasks in the first so many queues. A lone task is the caller's."""
    return (tasks * queues + threads - 1) // threads


@inline
def _run_job(control: Words, job: int) -> None:
    """Fill the queues, take part, and wait for the last task."""
    tasks, threads = _words(job)[TASKS], control[THREADS]
    control[JOB] = job
    control[DONE] = 0
    for queue in range(threads):
        count = _tasks_before(tasks, queue + 1, threads) - _tasks_before(tasks, queue, threads)
        if count:
            _swap(control + QUEUES + queue * LINE, count)
    _run_tasks(control, 0)
    polls = 0
    while _load_acquire(control + DONE) < tasks:
        polls = _wait(polls)


def _work(control: Words, thread: int, job: int, end: int) -> None:
    """Thread 0, the caller, runs the jobs from address `job` to `end`. A worker returns when none has come for a while.

    Both are one function, because compiling takes time for each.
    """
    if thread == 0:
        while job < end:
            _run_job(control, job)
            job += 8 * _words(job)[LENGTH]
        return
    polls = 0
    while not _load_acquire(control + STOP) and (polls < PATIENCE or _load_acquire(control + BUSY)):
        polls = _wait(polls)
        if _load_acquire(control + QUEUES + thread * LINE) > 0:
            _run_tasks(control, thread)
            polls = 0


def address(array: Host) -> int:
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


class _Pool:
    def __init__(self, threads: int) -> None:
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)(load(_work).address)
        self.threads = threads
        control = zeros((QUEUES + threads * LINE,), np.int64)
        self.address = address(control)
        self.control = control.data  # whose items are quicker to set than an array's
        self.control[THREADS] = threads
        self.scratch = zeros((threads, 0))
        self.awake = threading.Event()
        self.workers = [threading.Thread(target=self.serve, args=[i], daemon=True) for i in range(1, threads)]
        for worker in self.workers:
            worker.start()

    def serve(self, thread: int) -> None:
        while not self.control[STOP]:
            self.awake.clear()
            if not self.control[STOP] and not self.control[BUSY]:
                self.awake.wait()
            self.work(struct.pack("4q", self.address, thread, 0, 0), None)

    def run(self, jobs: bytes, scratch: int) -> None:
        if scratch > self.scratch.shape[1]:
            self.scratch = zeros((self.threads, ceil_div(scratch, 1024) * 1024))
            self.control[SCRATCH], self.control[SCRATCH_BYTES] = address(self.scratch), self.scratch.strides[0]
        start: int = ctypes.cast(jobs, ctypes.c_void_p).value  # type: ignore[arg-type, assignment]
        try:
            self.control[BUSY] = 1
            if not self.awake.is_set():
                self.awake.set()
            self.work(struct.pack("4q", self.address, 0, start, start + len(jobs)), None)
        finally:
            self.control[BUSY] = 0

    def close(self) -> None:
        self.control[STOP] = 1
        for worker in self.workers:
            while worker.is_alive():
                self.awake.set()
                worker.join(0.001)


@dataclass
class _Slot:
    """Room for one pass at a time. Its pool starts when it is first needed."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    pool: _Pool | None = None


_slots = defaultdict[int, _Slot](_Slot)
_turns = itertools.count()


def _close_pools() -> None:
    for slot in list(_slots.values()):
        if slot.pool:
            slot.pool.close()


atexit.register(_close_pools)  # no worker may be in machine code that Python is about to free
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_slots.clear)  # a child has none of the threads


def _choose_slot() -> _Slot:
    """An idle one if the cores have room for another pass. Otherwise the caller waits its turn at any."""
    if not _slots[0].lock.locked():
        return _slots[0]
    count = concurrent_passes()
    idle = (index for index in range(count) if not _slots[index].lock.locked())
    return _slots[next(idle, next(_turns) % count)]


def run_jobs(jobs: bytes, scratch: int) -> None:
    """Run these jobs one after another, giving each task `scratch` floats."""
    slot = _choose_slot()
    with slot.lock:
        pool = slot.pool
        if pool is None or pool.threads != get_threads():
            if pool:
                pool.close()
            pool = slot.pool = _Pool(get_threads())
        pool.run(jobs, scratch)
