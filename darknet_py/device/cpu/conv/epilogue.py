"""What a convolution does with its sums as it stores them: accumulate, or apply bias, activation and a residual."""

from typing import Any, NamedTuple

from llvmlite import ir

from darknet_py.device import RAMPS, Activation, BiasActivation, Epilogue
from darknet_py.device.cpu.codegen.jit import Floats, emits, inline
from darknet_py.device.cpu.codegen.simd import (
    F32,
    FUSE,
    I64,
    LANES,
    VEC,
    emit_fma,
    emit_load,
    emit_splat,
    emit_stores,
    load,
    store,
    where,
)
from darknet_py.device.cpu.ops.bias_activation import activate_rows
from darknet_py.device.numba_private import cast, fields, is_nonzero, offset, variable


class Store(NamedTuple):
    """An `Epilogue` for native code. Ramps and relu6 are applied in registers, and the rest by `activate_block`."""

    accumulate: int  # add to what the output holds
    mean: Floats  # these three are at the first channel that is stored
    gain: Floats
    bias: Floats
    is_ramp: int
    slope: float  # of the ramp
    is_capped: int  # the ramp ends at 6
    activation: int  # if it is no ramp, or else 0
    has_residual: int
    output: Floats  # a value's residual lies as far into `residual` as the value lies into `output`
    residual: Floats
    residual_slope: float


def make_store(y: Any = None, epilogue: Epilogue[Any] | None = None, accumulate: bool = False) -> Any:
    """The fields of a Store, for a launch."""
    f, residual, residual_activation, _ = epilogue or Epilogue()
    mean, gain, bias, activation = f or (None, None, None, 0)
    is_capped = activation == Activation.RELU6
    ramp = Activation.RELU if is_capped else activation
    is_ramp = ramp in RAMPS
    return Store(
        accumulate=accumulate,
        mean=mean,  # type: ignore[arg-type]
        gain=gain,  # type: ignore[arg-type]
        bias=bias,  # type: ignore[arg-type]
        is_ramp=is_ramp,
        slope=RAMPS[Activation(ramp)] if is_ramp else 0.0,
        is_capped=is_capped,
        activation=0 if is_ramp else activation,
        has_residual=residual is not None,
        output=y,
        residual=residual,  # type: ignore[arg-type]
        residual_slope=0.0 if residual is None else RAMPS[Activation(residual_activation)],
    )


@inline
def raw_store(s: Store, accumulate: int) -> Store:
    """For sums that are not final: they are only written, or added."""
    return Store(int(accumulate), s.mean, s.gain, s.bias, 0, 0.0, 0, 0, 0, s.output, s.residual, 0.0)


@inline
def store_from(s: Store, channel: int, accumulate: int) -> Store:
    """For the channels from this one on. With `accumulate`, the output holds a part of the sums already."""
    return Store(
        s.accumulate | accumulate, s.mean + channel, s.gain + channel, s.bias + channel, s.is_ramp, s.slope,
        s.is_capped, s.activation, s.has_residual, s.output, s.residual, s.residual_slope,
    )  # fmt: skip


@inline
def block_store(s: Store, channel: int, k: int, is_last: int) -> Store:
    """For the block of a product's depth that starts at k. Only the last block applies the epilogue."""
    return store_from(s, channel, k > 0) if is_last else raw_store(s, s.accumulate != 0 or k > 0)


class Cell(NamedTuple):
    """A vector of sums on its way to memory, as LLVM values."""

    pointer: Any
    value: Any
    channel: Any  # of its first lane, from the Store's first


def _emit_residual_pointer(b: ir.IRBuilder, pointer: Any, output: Any, residual: Any) -> Any:
    into_output = b.sub(b.ptrtoint(pointer, I64), b.ptrtoint(output, I64))
    return cast(b, offset(b, residual, into_output, ir.IntType(8)), F32)


@emits(_emit_residual_pointer)
def _residual_pointer(pointer: Floats, output: Floats, residual: Floats) -> Floats: ...


def _emit_ramp(b: ir.IRBuilder, z: Any, slope: Any) -> Any:
    """max(z, slope * z), such that NaN stays NaN."""
    scaled = b.fmul(z, emit_splat(b, b.fptrunc(slope, F32)))
    return b.select(b.fcmp_ordered(">", scaled, z), scaled, z)


def emit_epilogue(b: ir.IRBuilder, record: Any, cells: list[Cell], lanes: Any) -> None:
    """Apply a Store to the cells, and write so many lanes of each, in order. Each branch serves all the cells."""
    s: Any = Store(*fields(b, record))
    sums = [variable(b, cell.value) for cell in cells]
    with b.if_then(is_nonzero(b, s.accumulate)):
        for cell, total in zip(cells, sums, strict=True):
            b.store(b.fadd(b.load(total), emit_load(b, cell.pointer)), total)
    with b.if_then(is_nonzero(b, s.is_ramp)):
        for cell, total in zip(cells, sums, strict=True):
            mean, gain, bias = (emit_load(b, offset(b, array, cell.channel)) for array in (s.mean, s.gain, s.bias))
            shift = b.fsub(bias, b.fmul(mean, gain, flags=FUSE), flags=FUSE)
            b.store(_emit_ramp(b, emit_fma(b, b.load(total), gain, shift), s.slope), total)
        with b.if_then(is_nonzero(b, s.is_capped)):
            for total in sums:
                b.store(b.select(b.fcmp_ordered("<", VEC(6.0), b.load(total)), VEC(6.0), b.load(total)), total)
        with b.if_then(is_nonzero(b, s.has_residual)):
            for cell, total in zip(cells, sums, strict=True):
                residual = emit_load(b, _emit_residual_pointer(b, cell.pointer, s.output, s.residual))
                b.store(_emit_ramp(b, b.fadd(b.load(total), residual), s.residual_slope), total)
    emit_stores(b, [(cell.pointer, b.load(total)) for cell, total in zip(cells, sums, strict=True)], lanes)


@inline
def activate_block(y: Floats, s: Store, rows: int, row_stride: int, columns: int) -> None:
    """The rest of an epilogue whose activation is no ramp, on a block of results that is still in the cache."""
    if not s.activation:
        return
    activate_rows(y, BiasActivation(s.mean, s.gain, s.bias, s.activation), y, rows, row_stride, columns)
    if s.has_residual:
        residual = _residual_pointer(y, s.output, s.residual)
        for row in range(0, rows * row_stride, row_stride):
            for c in range(0, columns, LANES):
                z = load(y + row + c) + load(residual + row + c)
                store(y + row + c, where(z > 0, z, z * s.residual_slope), columns - c)
