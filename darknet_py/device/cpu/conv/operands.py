"""Choosing the kind of matrix product for a convolution's weights, and packing them for it."""

import functools
from typing import Any, NamedTuple

from darknet_py.device import Conv, WeightCache
from darknet_py.device.cpu.conv import gemm, int16, sparse
from darknet_py.device.cpu.conv.microkernel import TILE_ROWS, Matrix
from darknet_py.device.cpu.runtime.launch import packed_weights

# Measured, in float32 multiplications:
QUANTIZE_COST = 10  # for each value of A that becomes int16
ROW_COST = 350  # for the norm of each of its rows
RESCALE_COST = 3  # for each int32 sum that becomes a float
WEIGHT_COST = 10  # for fetching a float of B from memory, as far as that does not overlap with using it
INT16_WEIGHT_COST = 6.5


class Operand(NamedTuple):
    """B of a product, with the routine that multiplies by it."""

    gemm: int  # the routine's address, or 0 for no operand
    matrix: Matrix
    group_stride: int


def _operand(routine: Any, data: Any, row_stride: int, column_stride: int, group_stride: int) -> Operand:
    return Operand(routine, Matrix(data, row_stride, column_stride), group_stride)


NO_OPERAND = _operand(0, None, 0, 0, 0)


def product_cost(rows: int, depth: int, columns: int, use_int16: bool) -> float:
    """In float32 multiplications."""
    if not use_int16:
        return depth * columns * (rows + WEIGHT_COST)
    conversions = rows * (QUANTIZE_COST * depth + ROW_COST + RESCALE_COST * columns)
    return depth * columns * (rows / int16.SPEEDUP + INT16_WEIGHT_COST) + conversions


def _sizes(conv: Conv, transposed: bool) -> tuple[int, int]:
    """The depth and the columns of one group's B."""
    patch, filters = conv.weights.pixels, conv.output.c // conv.groups
    return (filters, patch) if transposed else (patch, filters)


def prefers_int16(conv: Conv) -> bool:
    sizes = conv.output.pixels, *_sizes(conv, transposed=False)
    return product_cost(*sizes, use_int16=True) < product_cost(*sizes, use_int16=False)


def plain_operand(weights: Any, conv: Conv, transposed: bool, rows: int) -> Operand:
    """The weights as they are, or their transpose, for products of up to so many rows."""
    filters = conv.output.c // conv.groups
    if transposed:
        return _operand(gemm.gemm_plain, weights, 1, conv.output.c, filters)
    return _operand(gemm.gemm_few_rows if rows <= TILE_ROWS else gemm.gemm_plain, weights, conv.output.c, 1, filters)


def packed_operand(
    weights: Any, conv: Conv, cache: WeightCache | None, transposed: bool = False, use_int16: bool = False
) -> Operand:
    depth, columns = _sizes(conv, transposed)
    plain = plain_operand(weights, conv, transposed, rows=0)  # only its strides are used
    if use_int16:
        routine, pack, group_floats = int16.gemm_int16, int16.pack, int16.packed_floats(depth, columns)
    else:
        routine, pack, group_floats = gemm.gemm_packed, gemm.pack, depth * gemm.packed_width(columns)

    def fill(packed: Any) -> None:
        pack(plain.matrix, packed, depth, columns, conv.groups, plain.group_stride)

    kind = "transposed panels" if transposed else "panels"
    key = kind, conv.groups, use_int16  # groups are merged at some sizes only
    packed = packed_weights(cache, key, conv.groups * group_floats, fill)
    return _operand(routine, packed, gemm.packed_width(columns), 1, group_floats)


def sparse_operand(weights: Any, conv: Conv, cache: WeightCache | None, use_int16: bool) -> Operand:
    depth, columns = _sizes(conv, transposed=False)
    if not use_int16:
        return _operand(sparse.gemm_sparse, weights, columns, 1, 0)
    stride = sparse.int16_row_stride(columns)
    fill = functools.partial(sparse.pack_int16, weights, depth=depth, columns=columns)
    packed = packed_weights(cache, ("int16 rows",), (depth + 2) * stride, fill)
    return _operand(sparse.gemm_sparse_int16, packed, stride, 1, 0)
