"""What a convolution does with its sums as it stores them: accumulate, or apply the neurons and a shortcut."""

from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.arrays import Host
from darknet_py.device import Activation as Act
from darknet_py.device import BiasActivation, Conv
from darknet_py.device.cpu.codegen.jit import Floats, emits, inline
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
from darknet_py.device.numba_private import cast, fields, is_nonzero, offset, variable

# These activations are max(x, slope * x), which is done in registers. `finish_rows` does the others afterwards.
SLOPES = {Act.LINEAR: 1.0, Act.RELU: 0.0, Act.LEAKY: 0.1, Act.RELIE: 0.01}


class Epilogue(NamedTuple):
    add: int  # to what the output holds
    mean: Floats
    gain: Floats
    bias: Floats
    activation: int  # 0 if there are no neurons
    slope: float
    adds_other: int
    output: Floats
    residual: Floats
    other_slope: float


class Layout(NamedTuple):
    """Of a forward pass's arrays."""

    x_pitch: int  # floats from one pixel to the next
    y_pitch: int
    halved: int


def dense(conv: Conv) -> Layout:
    return Layout(conv.input.c, conv.output.c, False)


def make_finish(y: Host, add: bool = False, epilogue: Any = None) -> Any:
    f: Any = (epilogue and epilogue.f) or (None, None, None, 0)
    residual = epilogue.residual if epilogue else None
    slope = SLOPES[Act(epilogue.residual_activation)] if residual is not None else 0
    return add, *f, SLOPES.get(f[-1], 0), residual is not None, y, residual, slope


def _emit_residual(b: ir.IRBuilder, pointer: Any, output: Any, residual: Any) -> Any:
    distance = b.sub(b.ptrtoint(residual, I64), b.ptrtoint(output, I64))
    return offset(b, pointer, distance, ir.IntType(8))


@emits(lambda b, *args: cast(b, _emit_residual(b, *args), F32))
def _residual(pointer: Floats, output: Floats, residual: Floats) -> Floats: ...


@inline
def plain(f: Epilogue, add: int) -> Epilogue:
    return Epilogue(int(add), f.mean, f.gain, f.bias, 0, 0.0, 0, f.output, f.residual, 0.0)


@inline
def from_channel(f: Epilogue, c: int, add: int) -> Epilogue:
    return Epilogue(
        f.add | add,
        f.mean + c,
        f.gain + c,
        f.bias + c,
        f.activation,
        f.slope,
        f.adds_other,
        f.output,
        f.residual,
        f.other_slope,
    )


def emit_finish(b: ir.IRBuilder, finish: Any, cells: list[tuple[Any, Any, Any]], count: Any) -> None:
    """Finish and store the first `count` lanes of each (pointer, sum, channel), in order."""
    add, mean, gain, bias, activation, slope, other, output, residual, other_slope = fields(b, finish)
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
                b.store(
                    ramp(b.fadd(b.load(slot), emit_load(b, _emit_residual(b, pointer, output, residual))), other_slope),
                    slot,
                )
    emit_stores(b, [(pointer, b.load(slot)) for pointer, slot, _ in slots], count)


@inline
def finish_rows(y: Floats, f: Epilogue, rows: int, down: int, count: int) -> None:
    """What `emit_finish` has left undone, while the results are still in the cache."""
    if f.activation > Act.RELIE:
        activate_rows(y, BiasActivation(f.mean, f.gain, f.bias, f.activation), y, rows, down, count)
        for at in range(0, rows * down if f.adds_other else 0, down):
            for c in range(0, count, LANES):
                z = load(y + at + c) + load(_residual(y + at + c, f.output, f.residual))
                store(y + at + c, where(z > 0, z, z * f.other_slope), count - c)
