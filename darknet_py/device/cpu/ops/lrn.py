"""Local response normalisation, as Darknet computes it."""

from darknet_py.arrays import Host, Shape
from darknet_py.device import Lrn
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.codegen.simd import LANES, exp, load, log, splat, store
from darknet_py.device.cpu.ops.blas import clear_floats
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


@Kernel
def _lrn(task: Task, x: Floats, values: Floats, y: Floats, rows: int, channels: int, lrn: Lrn, add: int) -> None:
    squares = task.scratch + (lrn.size - 1) // 2  # with zeros on both sides
    clear_floats(task.scratch, channels + lrn.size + LANES)
    first, last = span(rows, task.part, task.parts)
    for at in range(first * channels, last * channels, channels):
        for c in range(0, channels, LANES):
            store(squares + c, load(x + at + c) * load(x + at + c), channels - c)
        for c in range(0, channels, LANES):
            total = splat(-squares[lrn.size // 2])  # Darknet's running sum starts one channel short
            for j in range(lrn.size):
                total += load(task.scratch + c + j)
            value = load(values + at + c) * exp(log(total * lrn.alpha + lrn.kappa) * -lrn.beta)
            store(y + at + c, value + load(y + at + c) if add else value, channels - c)


def lrn(x: Host, values: Host, y: Host, shape: Shape, lrn: Lrn, add: bool) -> None:
    parts = parts_for(shape.size, shape.pixels)
    _lrn(parts, x, values, y, shape.pixels, shape.c, lrn, add, scratch=shape.c + lrn.size + LANES)
