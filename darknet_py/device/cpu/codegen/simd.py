"""A vector type for numba, as wide as the CPU's registers, so that kernels read as ordinary Python.

Arithmetic on a Vec works lane by lane, and a number stands for a Vec with that value in every lane.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_cast, models, register_model

from darknet_py.device.cpu.codegen.jit import FEATURES, NATIVE, Emitter, Floats, Ints, emits, inline, jitable
from darknet_py.device.numba_private import SAFE_CONVERSION, call, cast, define, is_nonzero, offset, read, write

LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
REGISTERS = 32 if "+avx512f" in FEATURES or "+neon" in FEATURES else 16
LINE = 16  # floats in a cache line

F32, I16, I32, I64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
VEC, INT_VEC, MASK = (ir.VectorType(lane, LANES) for lane in (F32, I32, ir.IntType(1)))
ROUNDER = 1.5 * 2**23 + 127  # adding this rounds to a whole number, and leaves that plus 127 in the lowest bits
LOG2_E = math.log2(math.e)
FUSE = ["contract"]  # lets LLVM turn a * b + c into one instruction


@jitable
def odd_lines(floats: int) -> int:
    """A stride, rounded up to an odd number of cache lines. Rows a power of two apart would share a few cache sets."""
    return ((floats + LINE - 1) // LINE | 1) * LINE


class Mask: ...


class Vec:
    def __add__(self, other: "Vec | float") -> "Vec": ...
    def __lt__(self, other: "Vec | float") -> Mask: ...

    __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __add__
    __gt__ = __lt__


class _VectorType(types.Type):  # type: ignore[misc]
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return SAFE_CONVERSION if self is vec and isinstance(other, types.Number) else None


vec = NATIVE[Vec] = NATIVE[Vec | float] = _VectorType("Vec")
NATIVE[np.float32] = types.float32
mask = NATIVE[Mask] = _VectorType("Mask")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VEC if kind == vec else MASK))


def emit_splat(b: ir.IRBuilder, scalar: ir.Value) -> Any:
    one = b.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, I32(0))
    return b.shuffle_vector(one, one, INT_VEC(None))


def emit_load(b: ir.IRBuilder, pointer: ir.Value, kind: ir.Type = VEC) -> Any:
    return read(b, pointer, kind, align=4)


def emit_fma(b: ir.IRBuilder, x: ir.Value, y: ir.Value, total: ir.Value) -> Any:
    return b.fadd(b.fmul(x, y, flags=FUSE), total, flags=FUSE)


def _emit_first_lanes_mask(b: ir.IRBuilder, count: ir.Value) -> Any:
    return b.icmp_signed("<", INT_VEC(list(range(LANES))), emit_splat(b, b.trunc(count, I32)))


def _emit_masked_stores(b: ir.IRBuilder, cells: list[tuple[ir.Value, ir.Value]], count: ir.Value) -> None:
    lanes = _emit_first_lanes_mask(b, count)
    for pointer, value in cells:
        name = f"llvm.masked.store.v{LANES}{value.type.element.intrinsic_name}.p0"
        call(b, name, ir.VoidType(), value, cast(b, pointer, value.type), I32(4), lanes)


def _emit_piecewise_stores(b: ir.IRBuilder, cells: list[tuple[ir.Value, ir.Value]], count: ir.Value) -> None:
    """A piece for each bit of the count. Before AVX-512, a masked store takes some CPUs thirty cycles."""
    for width in (LANES >> shift for shift in range(1, LANES.bit_length())):
        taken = is_nonzero(b, b.and_(count, I64(width)))
        low, rest = ir.VectorType(I32, width)(list(range(width))), INT_VEC([i + width for i in range(LANES)])
        with b.if_then(taken):
            for pointer, value in cells:
                piece = b.shuffle_vector(value, value, low)
                write(b, offset(b, pointer, b.and_(count, I64(-2 * width))), piece, align=4)
        cells = [(pointer, b.select(taken, b.shuffle_vector(value, value, rest), value)) for pointer, value in cells]


def emit_stores(b: ir.IRBuilder, cells: list[tuple[ir.Value, ir.Value]], count: ir.Value) -> None:
    """Write the first `count` lanes of each (pointer, value), in order."""
    with b.if_else(b.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            for pointer, value in cells:
                write(b, pointer, value, align=4)
        with part:
            (_emit_masked_stores if "+avx512f" in FEATURES else _emit_piecewise_stores)(b, cells, count)


def emit_store(b: ir.IRBuilder, pointer: ir.Value, value: ir.Value, count: ir.Value) -> None:
    emit_stores(b, [(pointer, value)], count)


def emit_prefetch(b: ir.IRBuilder, pointer: ir.Value) -> None:
    """Ask for a line to be brought to the second-level cache. Any address is allowed."""
    call(b, "llvm.prefetch.p0", ir.VoidType(), cast(b, pointer, F32), I32(0), I32(2), I32(1))


def _operator(keys: list[Any], result: Any, emitter: Emitter) -> None:
    for key in keys:
        define(
            key,
            lambda *args: result(vec, vec) if vec in args else None,
            lambda _, b, __, args: emitter(b, *args),
            _VectorType,
            _VectorType,
        )


lower_cast(types.Number, _VectorType)(lambda ctx, b, old, _, x: emit_splat(b, ctx.cast(b, x, old, types.float32)))
_operator([operator.add, operator.iadd], vec, lambda b, x, y: b.fadd(x, y, flags=FUSE))
_operator([operator.sub, operator.isub], vec, lambda b, x, y: b.fsub(x, y, flags=FUSE))
_operator([operator.mul, operator.imul], vec, lambda b, x, y: b.fmul(x, y, flags=FUSE))
_operator([operator.truediv], vec, lambda b, x, y: b.fdiv(x, y))
_operator([operator.lt], mask, lambda b, x, y: b.fcmp_ordered("<", x, y))
_operator([operator.gt], mask, lambda b, x, y: b.fcmp_ordered(">", x, y))
define(
    operator.add,
    lambda *args: args[0](args[0], types.int64) if isinstance(args[0], types.CPointer) else None,
    lambda context, b, sig, args: offset(b, args[0], args[1], context.get_data_type(sig.return_type.dtype)),
    types.CPointer,
    types.int64,
)


@emits(lambda b, x: x)
def splat(x: Vec | float) -> Vec: ...


@emits(emit_load)
def load(pointer: Floats) -> Vec:
    """A whole vector, even at the end of a row: `arrays.zeros` leaves room for that."""


@emits(emit_prefetch)
def prefetch(pointer: Floats) -> None: ...


@emits(emit_store)
def store(pointer: Floats, value: Vec | float, count: int) -> None:
    """The first `count` lanes, which must not be negative; or all if there are fewer."""


@emits(lambda b, pointer, value, count: emit_store(b, pointer, b.fptosi(value, INT_VEC), count))
def store_ints(pointer: Ints, value: Vec, count: int) -> None: ...


@emits(lambda b, pointer: cast(b, pointer, I32))
def as_ints(pointer: Floats) -> Ints: ...


@emits(lambda b, *args: b.select(*args))
def where(condition: Mask, yes: Vec | float, no: Vec | float) -> Vec: ...


@emits(lambda b, x, count: b.select(_emit_first_lanes_mask(b, count), x, VEC(None)))
def first_lanes(x: Vec, count: int) -> Vec:
    """Zeros follow them."""


def _emit_sum(b: ir.IRBuilder, x: ir.Value) -> Any:
    for shift in range(1, LANES.bit_length()):
        x = b.fadd(x, b.shuffle_vector(x, x, INT_VEC([i ^ (LANES >> shift) for i in range(LANES)])))
    return b.extract_element(x, I32(0))


@emits(_emit_sum)
def sum_lanes(x: Vec) -> np.float32: ...


@emits(lambda b, x: call(b, f"llvm.sqrt.v{LANES}f32", VEC, x))
def sqrt(x: Vec) -> Vec: ...


@emits(lambda b, x: call(b, f"llvm.fabs.v{LANES}f32", VEC, x))
def magnitude(x: Vec) -> Vec: ...


@emits(lambda b, x: call(b, f"llvm.floor.v{LANES}f32", VEC, x))
def floor(x: Vec) -> Vec: ...


@inline
def clip(x: Vec, low: float, high: float) -> Vec:
    """NaN stays NaN."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


@emits(lambda b, x: b.bitcast(b.shl(b.bitcast(x, INT_VEC), INT_VEC(23)), VEC))
def _low_bits_as_exponent(x: Vec) -> Vec: ...


@inline
def _exp_near_zero(r: Vec, unit: float) -> Vec:
    """exp(r * unit) by a fitted polynomial, up to ln(2) / 2 on either side."""
    square = unit * unit
    high = 0.16668118 * square * unit + r * (0.0418991 * square * square + r * (0.0082615 * square * square * unit))
    return 1 + r * (0.99999953 * unit + r * (0.49999138 * square + r * high))


@inline
def exp(x: Vec) -> Vec:
    """2**n times the exp of the remainder. Saturates instead of overflowing."""
    x = clip(x, -87.0, 87.0)
    biased = x * LOG2_E + ROUNDER
    n = biased - ROUNDER
    r = x - n * 0.693359375 + n * 2.12194440e-4  # ln(2) in two parts, the first exact in float32
    return _exp_near_zero(r, 1.0) * _low_bits_as_exponent(biased)


@inline
def rough_exp(x: Vec, factor: float) -> Vec:
    """exp(factor * x) in fewer steps, for a constant factor. Its relative error grows by 1e-7 with each unit of the
    exponent, which does no harm in a function that has levelled off by then."""
    x = clip(x, -87.0 / abs(factor), 87.0 / abs(factor))
    biased = x * (factor * LOG2_E) + ROUNDER
    r = x * (factor * LOG2_E) + (ROUNDER - biased)
    return _exp_near_zero(r, 1 / LOG2_E) * _low_bits_as_exponent(biased)


@emits(lambda b, x: b.sitofp(b.sub(b.ashr(b.bitcast(x, INT_VEC), INT_VEC(23)), INT_VEC(127)), VEC))
def _exponent(x: Vec) -> Vec: ...


@inline
def log(x: Vec) -> Vec:
    """n * ln(2) plus the series of 2 * atanh for a remainder near 1. NaN unless x is above 0."""
    n = clip(_exponent(x * 1.414213562), -126.0, 126.0)
    r = x * _low_bits_as_exponent(ROUNDER - n)
    s = (r - 1) / (r + 1)
    series = s * (2 + s * s * (2 / 3 + s * s * (2 / 5 + s * s * (2 / 7 + s * s * (2 / 9)))))
    return where(x > 0, n * 0.693147181 + series, math.nan)


def _emit_transpose(b: ir.IRBuilder, x: Any, x_row: Any, y: Any, y_row: Any, rows: Any, columns: Any) -> None:
    lines = []
    for i in range(LANES):  # rows past the last one repeat the first, and are not stored
        start = b.select(b.icmp_signed("<", I64(i), rows), b.mul(x_row, I64(i)), I64(0))
        lines.append(emit_load(b, offset(b, x, start)))
    half = LANES // 2
    for _ in range(half.bit_length()):  # log2(LANES) perfect shuffles transpose a square
        lines = [
            b.shuffle_vector(lines[i], lines[i + half], INT_VEC([base + j // 2 + j % 2 * LANES for j in range(LANES)]))
            for i in range(half)
            for base in (0, half)
        ]
    for i, line in enumerate(lines):
        with b.if_then(b.icmp_signed("<", I64(i), columns), likely=True):
            emit_store(b, offset(b, y, b.mul(y_row, I64(i))), line, rows)


@emits(_emit_transpose)
def transpose_square(x: Floats, x_row: int, y: Floats, y_row: int, rows: int, columns: int) -> None:
    """y[j][i] = x[i][j] for up to LANES rows and columns."""
