"""Winograd's fast inner product (1968), which trades half of the multiplications for additions:

    a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1

Summed over the depth, the last two terms are one offset for each row of A and one for each column of B. AMD's cores
have two adders beside their two multiply-add units. To keep all four busy, the first third of the depth is paired with
the second in this way, and the last third is multiplied plainly.

Rounding errors are about twice those of a plain float32 product, provided that A and B are of one size. `scaled` sees
to that.
"""

from typing import Any

import numpy as np

from darknet_py.device.cpu.codegen.jit import FEATURES, Floats, routine
from darknet_py.device.cpu.codegen.simd import LANES, first_lanes, load, splat, store, sum_lanes
from darknet_py.device.cpu.conv.microkernel import FAST_TILE_ROWS, OFFSET, SCALE, Format, fast_tiles
from darknet_py.device.cpu.conv.scaled import ROW_NORM, column_scales, row_scale

# Only AMD's cores have clzero. With AVX2's 16 registers the tile is small, and on Zen 3 slower than a plain one.
AVAILABLE = "+clzero" in FEATURES and "+avx512f" in FEATURES
SPEEDUP = 1.2  # of the microkernel over the plain one


@routine()
def _scale_rows(x: Floats, x_stride: int, factors: Floats, y: Floats, y_stride: int, rows: int, depth: int) -> None:
    """Each step has a loop over the rows of its own, so that none waits for a square root or for a store."""
    whole = depth // LANES * LANES
    third = (depth + 2) // 3
    for i in range(rows):
        y[i * y_stride + 3 * third + SCALE] = row_scale(x + i * x_stride, factors, depth)
    for i in range(rows):
        row, target = x + i * x_stride, y + i * y_stride
        scale = target[3 * third + SCALE]
        inverse = splat(np.float32(1) / scale)
        for k in range(0, whole, LANES):
            store(target + k, load(row + k) * load(factors + k) * inverse, LANES)
        if whole < depth:
            tail = first_lanes(load(row + whole) * load(factors + whole), depth - whole)
            store(target + whole, tail * inverse, LANES)
        for k in range(depth, 3 * third):
            target[k] = 0
        target[3 * third + SCALE] = scale  # which the tail may have covered
    for i in range(rows):
        target = y + i * y_stride
        offset = splat(0.0)
        for k in range(0, third, LANES):
            offset -= first_lanes(load(target + k) * load(target + third + k), third - k)
        target[3 * third + OFFSET] = sum_lanes(offset)


@routine()
def _scale_panel(x: Floats, y: Floats, stride: int, depth: int, columns: int) -> None:
    third = (depth + 2) // 3
    for j in range(0, columns, LANES):
        scale = column_scales(x + j, stride, depth, ROW_NORM)
        inverse = 1 / scale
        for k in range(3 * third):
            store(y + k * stride + j, load(x + k * stride + j) * inverse if k < depth else splat(0.0), LANES)
        offset = splat(0.0)
        for k in range(third):
            offset -= load(y + k * stride + j) * load(y + (third + k) * stride + j)
        store(y + (3 * third + SCALE) * stride + j, scale, LANES)
        store(y + (3 * third + OFFSET) * stride + j, offset, LANES)


_ROUTINES: tuple[Any, Any, Any] = fast_tiles, _scale_rows, _scale_panel
FORMAT = Format(*_ROUTINES, FAST_TILE_ROWS, values=3, words=3, block_depth=513)
