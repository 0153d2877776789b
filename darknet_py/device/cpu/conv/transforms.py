"""Winograd's tile transforms, emitted from their matrices. A vector spans channels."""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from darknet_py.arrays import Host
from darknet_py.device.cpu.codegen.jit import Floats, call, emit_loop, routine
from darknet_py.device.cpu.codegen.simd import F32, FUSE, I64, LANES, VEC, emit_load, emit_splat, emit_stores
from darknet_py.device.cpu.conv.epilogue import Epilogue, emit_finish
from darknet_py.device.numba_private import fields, offset, read, stack_array
from darknet_py.device.toom_cook import polyphase

# Each F(m, r) on offer, and its stride. All are compiled together, so that a resize never waits for the compiler.
VARIANTS = (2, 3, 1), (4, 3, 1), (5, 3, 1), (6, 3, 1), (7, 3, 1), (5, 4, 1), (2, 5, 1), (4, 5, 1), (4, 3, 2)
INPUT, WEIGHTS, OUTPUT, DELTA, UPDATES = range(5)


def first_matrix(m: int, r: int, stride: int) -> int:
    """Add INPUT, WEIGHTS and so on to this for the number of a matrix."""
    return 5 * VARIANTS.index((m, r, stride))


class Tile(NamedTuple):
    """A square of pixels from `at`. Those outside rows top..bottom and columns left..right are not touched."""

    at: Floats
    down: int
    across: int
    top: int
    bottom: int
    left: int
    right: int


def _product(b: ir.IRBuilder, matrix: Host, values: list[Any]) -> list[Any]:
    """matrix @ values. Points come in pairs p and -p, whose rows (or columns) share their even and odd halves."""

    def dot(weights: Host, terms: list[Any]) -> Any:
        total = None
        for j in sorted(np.flatnonzero(weights), key=lambda j: weights[j] != 1):
            term = b.fmul(VEC(float(np.float32(weights[j]))), terms[j], flags=FUSE)
            total = term if total is None else b.fadd(total, term, flags=FUSE)
        return total or VEC(None)

    def mirrored(lines: Host) -> list[int]:
        return [i for i in range(1, len(lines) - 2, 2) if np.allclose(abs(lines[i]), abs(lines[i + 1]))]

    matrix, values = matrix.copy(), list(values)
    if len(matrix) < len(values):
        for j in mirrored(matrix.T):
            values[j : j + 2] = b.fadd(*values[j : j + 2]), b.fsub(*values[j : j + 2])
            matrix[:, j : j + 2] = (matrix[:, j : j + 2] @ [[0.5, 0.5], [0.5, -0.5]]).round(12)
        return [dot(row, values) for row in matrix]
    pairs = mirrored(matrix)
    for i in pairs:
        matrix[i : i + 2] = ([[0.5, 0.5], [0.5, -0.5]] @ matrix[i : i + 2]).round(12)
    results = [dot(row, values) for row in matrix]
    for i in pairs:
        results[i : i + 2] = b.fadd(*results[i : i + 2], flags=FUSE), b.fsub(*results[i : i + 2], flags=FUSE)
    return results


def _emit_transform(
    b: ir.IRBuilder, matrix: Host, half: Any, finishes: bool, source: Any, target: Any, channels: Any, finish: Any
) -> None:
    outs, ins = matrix.shape
    x, x_down, x_across, top, bottom, left, right = fields(b, source)
    y, y_down, y_across, _, height, _, width = fields(b, target)

    def clamp(i: int, low: Any, end: Any) -> Any:
        return call(b, "llvm.smin.i64", I64, call(b, "llvm.smax.i64", I64, I64(i), low), b.sub(end, I64(1)))

    def between(row: Any, column: Any) -> Any:
        return offset(b, half, b.add(b.mul(row, I64(ins)), column), VEC)

    # Edges cost no branches. A missing row reads the nearest one, times zero; and a missing
    # column is written to the last one, before the value that belongs there.
    rows = [clamp(i, top, bottom) for i in range(ins)]
    present = [emit_splat(b, b.uitofp(b.icmp_signed("==", row, I64(i)), F32)) for i, row in enumerate(rows)]
    columns = [b.mul(clamp(j, I64(0), width), y_across) for j in range(outs)]
    for i, j in np.ndindex(outs, ins):
        b.store(VEC(None), between(I64(i), I64(j)))
    first, last = clamp(0, left, right), clamp(ins - 1, left, right)
    with emit_loop(b, channels, step=LANES) as c:
        with emit_loop(b, b.add(last, I64(1)), start=first) as loop:  # down each column
            start = offset(b, x, b.add(b.mul(loop, x_across), c))
            values = [
                b.fmul(emit_load(b, offset(b, start, b.mul(row, x_down))), k)
                for row, k in zip(rows, present, strict=True)
            ]
            for i, value in enumerate(_product(b, matrix, values)):
                b.store(value, between(I64(i), loop))
        with emit_loop(b, b.add(clamp(outs - 1, I64(0), height), I64(1))) as loop:  # then along each row
            start = offset(b, y, b.add(b.mul(loop, y_down), c))
            values = _product(b, matrix, [read(b, between(loop, I64(j)), VEC) for j in range(ins)])
            cells = [(offset(b, start, at), value, c) for at, value in zip(columns, values, strict=True)][::-1]
            if finishes:
                emit_finish(b, finish, cells, b.sub(channels, c))
            else:
                emit_stores(b, [cell[:2] for cell in cells], b.sub(channels, c))


def _emit_transforms(kinds: tuple[int, ...], b: ir.IRBuilder, which: Any, *args: Any) -> None:
    matrices = [matrix for a, g, bt in (polyphase(*variant) for variant in VARIANTS) for matrix in (bt, g, a.T, a, g.T)]
    half = stack_array(b, VEC, max(matrix.size for matrix in matrices))
    for i, matrix in enumerate(matrices):
        if i % 5 in kinds:
            with b.if_then(b.icmp_signed("==", which, I64(i))):
                _emit_transform(b, matrix, half, i % 5 in (OUTPUT, UPDATES), *args)


@routine(functools.partial(_emit_transforms, (INPUT, WEIGHTS, OUTPUT)))
def transform(which: int, source: Tile, target: Tile, channels: int, finish: Epilogue) -> None:
    """target = M @ source @ M.T for each channel, for matrix `which`. What the source leaves out is zero.

    Only OUTPUT and UPDATES heed `finish`.
    """


@routine(functools.partial(_emit_transforms, (DELTA, UPDATES)))
def transform_gradient(which: int, source: Tile, target: Tile, channels: int, finish: Epilogue) -> None:
    """The same for the matrices that only training needs compiled."""
