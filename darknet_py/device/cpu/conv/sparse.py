"""Products whose left matrix is mostly zeros, as after a ReLU or in one-hot text. A zero's row of B is never read.

These are bound by reading B, so with `precision=16` it is kept as int16, with a scale for each column. The arithmetic
stays float32.
"""

from darknet_py.arrays import Host, ceil_div
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, LINE, Vec, load, magnitude, splat, store, where
from darknet_py.device.cpu.codegen.simd_int16 import load_int16, store_int16
from darknet_py.device.cpu.conv.epilogue import store_from
from darknet_py.device.cpu.conv.gemm import Product
from darknet_py.device.cpu.conv.int16 import LARGEST
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, Depth, Panel, multiply_panel
from darknet_py.device.cpu.conv.scaled import TINY
from darknet_py.device.cpu.ops.blas import clear_floats, vector_span
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for

SLOWER = 8  # than a dense product, for each multiplication


@inline
def is_sparse(x: Floats, rows: int, depth: int) -> bool:
    """Whether skipping the zeros reads fewer weights than a dense product would, or at least takes less time."""
    if rows == 1:
        return True
    count, limit = 0, max(depth, rows * depth // SLOWER)
    for row in range(rows):
        for k in range(row * depth, (row + 1) * depth):
            count += x[k] != 0
        if count > limit:
            return False
    return True


@inline
def _next_nonzero(x: Floats, k: int, depth: int) -> int:
    while k < depth and x[k] == 0:
        k += 1
    return k


@inline
def _weights(row: Floats, j: int, int16: int) -> Vec:
    return load_int16(row + j // 2) if int16 else load(row + j)


@inline
def _multiply(product: Product, int16: int) -> None:
    a, operand, c, c_stride, rows, columns, depth, s, _ = product
    b = operand.matrix
    for i in range(rows):
        x, y = a.data + i * a.row_stride, c + i * c_stride
        clear_floats(y + columns.start, columns.end - columns.start)
        k0 = _next_nonzero(x, 0, depth)
        while k0 < depth:  # four rows of B at a time keep memory busy. Past the last, the first is read again times 0
            k1 = _next_nonzero(x, k0 + 1, depth)
            k2 = _next_nonzero(x, k1 + 1, depth)
            k3 = _next_nonzero(x, k2 + 1, depth)
            x0, row0 = splat(x[k0]), b.data + k0 * b.row_stride
            x1, row1 = (splat(x[k1]), b.data + k1 * b.row_stride) if k1 < depth else (splat(0.0), row0)
            x2, row2 = (splat(x[k2]), b.data + k2 * b.row_stride) if k2 < depth else (splat(0.0), row0)
            x3, row3 = (splat(x[k3]), b.data + k3 * b.row_stride) if k3 < depth else (splat(0.0), row0)
            for j in range(columns.start, columns.end, LANES):
                total = x0 * _weights(row0, j, int16) + x1 * _weights(row1, j, int16)
                total = total + x2 * _weights(row2, j, int16) + x3 * _weights(row3, j, int16)
                store(y + j, load(y + j) + total, columns.end - j)
            k0 = _next_nonzero(x, k3 + 1, depth)
        if int16:
            scales = b.data + depth * b.row_stride
            for j in range(columns.start, columns.end, LANES):
                store(y + j, load(y + j) * load(scales + j), columns.end - j)
    for j in range(columns.start, columns.end, PANEL):  # a product of no depth only applies the epilogue
        width = min(PANEL, columns.end - j)
        multiply_panel(FLOAT32, a, Panel(c, 0, c, 0), c + j, c_stride, rows, width, Depth(0, 1, 0), store_from(s, j, 1))


@routine()
def gemm_sparse(product: Product, scratch: Floats) -> None:
    """For a row-major B."""
    _multiply(product, 0)


@routine()
def gemm_sparse_int16(product: Product, scratch: Floats) -> None:
    """For a B from `pack_int16`."""
    _multiply(product, 1)


@Kernel
def _pack_int16(task: Task, weights: Floats, packed: Floats, depth: int, columns: int, row_stride: int) -> None:
    first, last = vector_span(columns, task)
    scales = packed + depth * row_stride
    for j in range(first, last, LANES):
        store(scales + j, TINY, LANES)
    for k in range(depth):
        for j in range(first, last, LANES):
            unit = magnitude(load(weights + k * columns + j)) / LARGEST
            store(scales + j, where(unit > load(scales + j), unit, load(scales + j)), LANES)
    for k in range(depth):
        for j in range(first, last, LANES):
            store_int16(packed + k * row_stride + j // 2, load(weights + k * columns + j) / load(scales + j))


def int16_row_stride(columns: int) -> int:
    return ceil_div(columns, 2 * LINE) * LINE


def pack_int16(weights: Host, packed: Host, depth: int, columns: int) -> None:
    """As `depth` rows of int16, and then the float32 scales, which take two more."""
    _pack_int16(parts_for(weights.size), weights, packed, depth, columns, int16_row_stride(columns))


@routine()
def sparse_updates(
    x: Floats, delta: Floats, sums: Floats, rows: int, depth: int, first: int, last: int, columns: int
) -> None:
    """Rows `first` to `last` of sums[depth][columns] += transpose(x[rows][depth]) @ delta[rows][columns]."""
    for row in range(rows):
        k = _next_nonzero(x + row * depth, first, last)
        while k < last:
            value, total = splat(x[row * depth + k]), sums + k * columns
            for j in range(0, columns, LANES):
                store(total + j, load(total + j) + value * load(delta + row * columns + j), columns - j)
            k = _next_nonzero(x + row * depth, k + 1, last)
