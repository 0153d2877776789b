"""Products of int16 operands with int32 sums, for `precision=16`. x86 does two for the cost of one in float32.

No calibration is needed. Each row of A is scaled to the norm `scaled.ROW_NORM`, and each column of B to at most
COLUMN_NORM. By the Cauchy-Schwarz inequality no sum can then overflow: rounding adds at most
sqrt(MAX_DEPTH) / 2 to each norm, and (32700 + 32) * (65000 + 32) < 2**31.
"""

from typing import Any

import numpy as np

from darknet_py.device.cpu.codegen.jit import FEATURES, Floats, routine
from darknet_py.device.cpu.codegen.simd import LANES, first_lanes, load, splat, store
from darknet_py.device.cpu.codegen.simd_int16 import HAS_VNNI, int16_pairs, store_int16
from darknet_py.device.cpu.conv.microkernel import FLOAT32, SCALE, TILE_ROWS, Format, int16_tiles
from darknet_py.device.cpu.conv.scaled import column_scales, row_scale

COLUMN_NORM = 65000.0
LARGEST = 32767.0
MAX_DEPTH = 4096  # of one sum


def _speedup() -> float:
    """Of the microkernel over float32's."""
    if HAS_VNNI:
        return 2.0  # one instruction multiplies and adds
    if "+avx2" in FEATURES and "+avx512f" not in FEATURES:
        return 1.5  # two do, but the additions have a port of their own
    return 1.0  # not so with AVX-512. Only memory traffic is saved


SPEEDUP = _speedup()
AVAILABLE = "+avx2" in FEATURES  # NEON has no product of pairs


@routine()
def _quantize_rows(x: Floats, x_stride: int, factors: Floats, y: Floats, y_stride: int, rows: int, depth: int) -> None:
    """The scales come first, in a loop of their own, so that no row waits for its square root."""
    whole = depth // LANES * LANES
    trailer = (depth + 1) // 2
    for i in range(rows):
        y[i * y_stride + trailer + SCALE] = row_scale(x + i * x_stride, factors, depth)
    for i in range(rows):
        row, target = x + i * x_stride, y + i * y_stride
        scale = target[trailer + SCALE]
        inverse = splat(np.float32(1) / scale)
        for k in range(0, whole, LANES):
            store_int16(target + k // 2, load(row + k) * load(factors + k) * inverse)
        if whole < depth:  # this store may cover the scale
            tail = first_lanes(load(row + whole) * load(factors + whole), depth - whole)
            store_int16(target + whole // 2, tail * inverse)
            target[trailer + SCALE] = scale


@routine()
def _quantize_panel(x: Floats, y: Floats, stride: int, depth: int, columns: int) -> None:
    trailer = (depth + 1) // 2
    for j in range(0, columns, LANES):
        scale = column_scales(x + j, stride, depth, COLUMN_NORM)
        inverse = 1 / scale
        for k in range(0, depth, 2):
            second = load(x + (k + 1) * stride + j) if k + 1 < depth else splat(0.0)
            store(y + k // 2 * stride + j, int16_pairs(load(x + k * stride + j) * inverse, second * inverse), LANES)
        store(y + (trailer + SCALE) * stride + j, scale, LANES)


_ROUTINES: tuple[Any, Any, Any] = int16_tiles, _quantize_rows, _quantize_panel
FORMAT = Format(*_ROUTINES, TILE_ROWS, values=2, words=1, block_depth=2 * FLOAT32.block_depth)
