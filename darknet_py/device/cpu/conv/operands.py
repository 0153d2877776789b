"""Choosing the kind of matrix product for a convolution's weights, and packing them for it."""

import functools
import math
from typing import Any

from darknet_py.device import POINT, Conv, WeightCache
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.conv import fast_inner_product, fast_updates, gemm, int16, scaled, sparse
from darknet_py.device.cpu.conv.gemm import Operand
from darknet_py.device.cpu.conv.microkernel import FLOAT32, TILE_ROWS, Format, Matrix
from darknet_py.device.cpu.runtime.launch import Offset, packed_weights

# Measured, in float32 multiplications:
WEIGHT_COST = 5 * LANES // 4  # for fetching a word of B from memory
CONVERT_COST = 10  # for each value of A that takes a scaled format
ROW_COST = 350  # for the norm of each of its rows
RESCALE_COST = 3  # for each sum whose scales come off
PACK_COST = 60  # for each weight that takes a scaled format anew in each pass
SPEEDUPS = {FLOAT32: 1.0, fast_inner_product.FORMAT: fast_inner_product.SPEEDUP, int16.FORMAT: int16.SPEEDUP}


def _operand(routine: Any, data: Any, row_stride: int, column_stride: int, group_stride: int) -> Operand:
    return Operand(routine, Matrix(data, row_stride, column_stride), group_stride, FLOAT32, factors=data)


NO_OPERAND = _operand(0, None, 0, 0, 0)


def _formats(use_int16: bool) -> list[Format]:
    """Those that a product may take."""
    allowed = {FLOAT32: True, fast_inner_product.FORMAT: fast_inner_product.AVAILABLE, int16.FORMAT: use_int16}
    return [format for format in allowed if allowed[format]]


def product_cost(rows: int, depth: int, columns: int, format: Format, cached: bool = True) -> float:
    """In float32 multiplications. Fetching B overlaps with using it, the better the more one of them outweighs the
    other. `cached` says whether a packed B outlasts the pass."""
    fetching = WEIGHT_COST * format.words / format.values
    cost = depth * columns * math.hypot(rows / SPEEDUPS[format], fetching)
    if format == FLOAT32:
        return cost
    packing = 0 if cached else PACK_COST * depth * columns
    return cost + packing + rows * (CONVERT_COST * depth + ROW_COST + RESCALE_COST * columns)


def _sizes(conv: Conv, transposed: bool) -> tuple[int, int]:
    """The depth and the columns of one group's B."""
    patch, filters = conv.weights.pixels, conv.output.c // conv.groups
    return (filters, patch) if transposed else (patch, filters)


def best_format(conv: Conv, cached: bool, use_int16: bool, transposed: bool = False) -> Format:
    sizes = conv.output.pixels, *_sizes(conv, transposed)
    return min(_formats(use_int16), key=lambda format: product_cost(*sizes, format, cached))


def plain_operand(weights: Any, conv: Conv, transposed: bool, rows: int) -> Operand:
    """The weights as they are, or their transpose, for products of up to so many rows."""
    filters = conv.output.c // conv.groups
    if transposed:
        return _operand(gemm.gemm_plain, weights, 1, conv.output.c, filters)
    return _operand(gemm.gemm_few_rows if rows <= TILE_ROWS else gemm.gemm_plain, weights, conv.output.c, 1, filters)


def packed_operand(
    weights: Any, conv: Conv, cache: WeightCache | None, transposed: bool = False, format: Format = FLOAT32
) -> Operand:
    depth, columns = _sizes(conv, transposed)
    plain = plain_operand(weights, conv, transposed, rows=0)  # only its strides are used
    sizes = depth, columns, conv.groups, plain.group_stride
    kind = "transposed panels" if transposed else "panels"
    key = kind, conv.groups, format  # groups are merged at some sizes only
    width = gemm.packed_width(columns)
    if format == FLOAT32:
        packed = packed_weights(cache, key, conv.groups * depth * width, lambda y: gemm.pack(plain.matrix, y, *sizes))
        return _operand(gemm.gemm_packed, packed, width, 1, depth * width)

    group_floats = scaled.packed_floats(format, depth, columns)
    floats = conv.groups * group_floats  # the factors follow

    def pack(packed: Any) -> None:
        scaled.pack(format, plain.matrix, Offset(packed, floats), packed, *sizes)

    packed = packed_weights(cache, key, floats + conv.groups * depth, pack)
    factors: Any = Offset(packed, floats)
    return _operand(scaled.gemm_scaled, packed, width, 1, group_floats)._replace(format=format, factors=factors)


def delta_operand(delta: Any, conv: Conv, rows: int) -> Operand:
    """The output's delta, as B of the products that give so many rows of the weights' delta."""
    filters = conv.output.c // conv.groups
    is_large = min(rows, filters) >= fast_updates.LEAST_SIDE and conv.output.pixels >= fast_updates.LEAST_DEPTH
    if fast_inner_product.AVAILABLE and is_large and conv.window == POINT:
        operand = _operand(fast_updates.gemm_transposed, delta, conv.output.c, 1, filters)
        return operand._replace(format=fast_inner_product.FORMAT)
    return _operand(gemm.gemm_plain, delta, conv.output.c, 1, filters)


def sparse_operand(weights: Any, conv: Conv, cache: WeightCache | None, use_int16: bool) -> Operand:
    depth, columns = _sizes(conv, transposed=False)
    if not use_int16:
        return _operand(sparse.gemm_sparse, weights, columns, 1, 0)
    stride = sparse.int16_row_stride(columns)
    fill = functools.partial(sparse.pack_int16, weights, depth=depth, columns=columns)
    packed = packed_weights(cache, ("int16 rows",), (depth + 2) * stride, fill)
    return _operand(sparse.gemm_sparse_int16, packed, stride, 1, 0)
