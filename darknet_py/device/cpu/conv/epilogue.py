"""What a convolution does with its sums as it stores them: accumulate, or apply the neurons and a shortcut."""

from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.arrays import Host
from darknet_py.device import Activation as Act
from darknet_py.device import BiasActivation, Conv, Residual
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import (
    F32,
    FUSE,
    I64,
    LANES,
    emit_load,
    emit_splat,
    emit_stores,
    load,
    store,
    where,
)
from darknet_py.device.cpu.ops.bias_activation import activate_rows
from darknet_py.device.cpu.runtime.thread_pool import address
from darknet_py.device.numba_private import fields, is_nonzero, offset, variable

# These activations are max(x, slope * x), which is done in registers. `finish_rows` does the others afterwards.
SLOPES = {Act.LINEAR: 1.0, Act.RELU: 0.0, Act.LEAKY: 0.1, Act.RELIE: 0.01}


class Epilogue(NamedTuple):
    add: int  # to what the output holds
    mean: Floats
    gain: Floats
    bias: Floats
    activation: int  # 0 if there are no neurons
    slope: float
    other: int  # how far the shortcut's array lies from the output, in floats; or 0
    other_slope: float


class Layout(NamedTuple):
    """Of a forward pass's arrays."""

    x_pitch: int  # floats from one pixel to the next
    y_pitch: int
    halved: int


def dense(conv: Conv) -> Layout:
    return Layout(conv.input.c, conv.output.c, False)


def make_finish(
    y: Host,
    add: bool = False,
    bias_activation: BiasActivation[Host] | None = None,
    shortcut: Residual[Host] | None = None,
) -> Any:
    f: Any = bias_activation or (None, None, None, 0)
    other = ((address(shortcut.x) - address(y)) // 4, SLOPES[Act(shortcut.activation)]) if shortcut else (0, 0)
    return add, *f, SLOPES.get(f[-1], 0), *other


@inline
def plain(f: Epilogue, add: int) -> Epilogue:
    return Epilogue(int(add), f.mean, f.gain, f.bias, 0, 0.0, 0, 0.0)


@inline
def from_channel(f: Epilogue, c: int, add: int) -> Epilogue:
    return Epilogue(f.add | add, f.mean + c, f.gain + c, f.bias + c, f.activation, f.slope, f.other, f.other_slope)


def emit_finish(b: ir.IRBuilder, finish: Any, cells: list[tuple[Any, Any, Any]], count: Any) -> None:
    """Finish and store the first `count` lanes of each (pointer, sum, channel), in order."""
    add, mean, gain, bias, activation, slope, other, other_slope = fields(b, finish)
    slots = [(pointer, variable(b, total), c) for pointer, total, c in cells]

    def ramp(z: Any, slope: Any) -> Any:
        low = b.fmul(z, emit_splat(b, b.fptrunc(slope, F32)))
        return b.select(b.fcmp_ordered(">", low, z), low, z)

    with b.if_then(is_nonzero(b, add)):
        for pointer, slot, _ in slots:
            b.store(b.fadd(b.load(slot), emit_load(b, pointer)), slot)
    with b.if_then(b.icmp_unsigned("<", b.sub(activation, I64(1)), I64(len(SLOPES)))):
        for _, slot, c in slots:
            centre, factor, shift = (emit_load(b, offset(b, array, c)) for array in (mean, gain, bias))
            shift = b.fsub(shift, b.fmul(centre, factor, flags=FUSE), flags=FUSE)
            b.store(ramp(b.fadd(b.fmul(b.load(slot), factor, flags=FUSE), shift, flags=FUSE), slope), slot)
        with b.if_then(is_nonzero(b, other)):
            for pointer, slot, _ in slots:
                b.store(ramp(b.fadd(b.load(slot), emit_load(b, offset(b, pointer, other))), other_slope), slot)
    emit_stores(b, [(pointer, b.load(slot)) for pointer, slot, _ in slots], count)


@inline
def finish_rows(y: Floats, f: Epilogue, rows: int, down: int, count: int) -> None:
    """What `emit_finish` has left undone, while the results are still in the cache."""
    if f.activation > Act.RELIE:
        activate_rows(y, BiasActivation(f.mean, f.gain, f.bias, f.activation), y, rows, down, count)
        for at in range(0, rows * down if f.other else 0, down):
            for c in range(0, count, LANES):
                z = load(y + at + c) + load(y + at + c + f.other)
                store(y + at + c, where(z > 0, z, z * f.other_slope), count - c)
