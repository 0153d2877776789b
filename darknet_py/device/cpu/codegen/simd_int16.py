"""Vectors of int16, on x86. They travel as the bits of a Vec, and in arrays of floats, two to a word."""

from typing import Any

from llvmlite import ir

from darknet_py.device.cpu.codegen.jit import FEATURES, Floats, emits
from darknet_py.device.cpu.codegen.simd import I16, INT_VEC, LANES, VEC, Vec, emit_load
from darknet_py.device.numba_private import call, write

HALF_VEC, PAIRS = ir.VectorType(I16, LANES), ir.VectorType(I16, 2 * LANES)
HAS_VNNI = ("+avx512vnni" if LANES == 16 else "+avxvnni") in FEATURES


def emit_dot_pairs(b: ir.IRBuilder, x: ir.Value, y: ir.Value, total: ir.Value) -> Any:
    """To each int32 of the total, add the dot product of the two int16 in that word of x and of y."""
    pairs = b.bitcast(x, PAIRS), b.bitcast(y, PAIRS)
    if HAS_VNNI:  # by name, because LLVM would split it into the two instructions below
        words = b.bitcast(x, INT_VEC), b.bitcast(y, INT_VEC)  # LLVM 20 takes only these, and later ones convert them
        return call(b, f"llvm.x86.avx512.vpdpwssd.{32 * LANES}", INT_VEC, total, *words)
    name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    return b.add(total, call(b, name, INT_VEC, *pairs))


def _emit_round(b: ir.IRBuilder, x: ir.Value) -> Any:
    """To the nearest integer, in the low 16 bits of each lane: adding 1.5 * 2**23 leaves it there."""
    return b.bitcast(b.fadd(x, VEC(1.5 * 2**23), flags=["contract"]), INT_VEC)


@emits(lambda b, pointer, x: write(b, pointer, b.trunc(_emit_round(b, x), HALF_VEC), align=2))
def store_int16(pointer: Floats, x: Vec) -> None:
    """Rounded, into LANES / 2 words."""


@emits(lambda b, pointer: b.sitofp(emit_load(b, pointer, HALF_VEC), VEC))
def load_int16(pointer: Floats) -> Vec: ...


def _emit_pairs(b: ir.IRBuilder, first: ir.Value, second: ir.Value) -> Any:
    low = b.and_(_emit_round(b, first), INT_VEC(0xFFFF))
    return b.bitcast(b.or_(low, b.shl(_emit_round(b, second), INT_VEC(16))), VEC)


@emits(_emit_pairs)
def int16_pairs(first: Vec, second: Vec) -> Vec:
    """Rounded, and side by side in each word."""
