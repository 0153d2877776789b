"""Arithmetic that touches no memory, to measure the CPU's peak."""

from typing import Any

from llvmlite import ir

from darknet_py.arrays import Host
from darknet_py.device.cpu.codegen.jit import Floats, emit_loop, emits
from darknet_py.device.cpu.codegen.simd import FUSE, I64, LANES, REGISTERS, VEC, emit_load, emit_store
from darknet_py.device.cpu.runtime.launch import Kernel, Task
from darknet_py.device.numba_private import offset, variable
from darknet_py.device.threads import get_threads

CHAINS, ROUNDS = REGISTERS * 3 // 4, 1 << 20


def _emit_chains(b: ir.IRBuilder, x: Any, y: Any) -> None:
    factor, totals = emit_load(b, x), [variable(b, VEC(float(i))) for i in range(CHAINS)]
    with emit_loop(b, I64(ROUNDS)):
        for total in totals:
            b.store(b.fadd(b.fmul(b.load(total), factor, flags=FUSE), factor, flags=FUSE), total)
    for i, total in enumerate(totals):
        emit_store(b, offset(b, y, I64(i * LANES)), b.load(total), I64(LANES))


@emits(_emit_chains)
def _chains(x: Floats, y: Floats) -> None: ...


@Kernel
def _spin(task: Task, x: Floats) -> None:
    _chains(x, task.scratch)


def spin(x: Host) -> int:
    _spin(get_threads(), x, scratch=CHAINS * LANES)
    return get_threads() * ROUNDS * CHAINS * LANES
