"""The weights' delta in int16: a product whose depth is the pixels, and whose operands are both new in each pass.

Both are converted as they are used, a block of the depth at a time. Each column of a block is scaled by its largest
value, which is quicker to find than its norm. Values are kept under sqrt(2**31 / depth), so no sum can overflow.
"""

import math

from darknet_py.arrays import ceil_div
from darknet_py.device.cpu.codegen.jit import Floats, routine
from darknet_py.device.cpu.codegen.simd import LANES, load, odd_lines, splat, store
from darknet_py.device.cpu.codegen.simd_int16 import int16_pairs, largest_magnitude
from darknet_py.device.cpu.conv import int16
from darknet_py.device.cpu.conv.epilogue import block_store
from darknet_py.device.cpu.conv.gemm import GEMM_SCRATCH, Product, block_depth, panel_prefetching
from darknet_py.device.cpu.conv.microkernel import (
    OFFSET,
    PANEL,
    SCALE,
    TRAILER,
    Depth,
    Matrix,
    multiply_panel,
)

BLOCK_PIXELS = 128  # which leaves each value 13 bits
STRIP = 448  # rows of A, and columns of B, at a time
STRIP_FLOATS = (BLOCK_PIXELS // 2 + TRAILER) * odd_lines(STRIP)
LEAST_MAGNITUDE = 1e-30  # which a column of zeros is scaled by
# Measured, in float32 multiplications:
QUANTIZE_COST = 8  # for each value of an operand
BLOCK_SUM_COST = 6  # for each sum of a block

assert 2 * STRIP_FLOATS <= GEMM_SCRATCH


def cost(rows: int, depth: int, columns: int) -> float:
    """In float32 multiplications."""
    converted = depth * (rows * ceil_div(columns, STRIP) + columns * ceil_div(rows, STRIP))
    sums = rows * columns * ceil_div(depth, BLOCK_PIXELS)
    return rows * depth * columns / int16.SPEEDUP + QUANTIZE_COST * converted + BLOCK_SUM_COST * sums


@routine()
def _quantize(x: Floats, x_stride: int, y: Floats, y_stride: int, depth: int, columns: int) -> None:
    """x[depth][columns] into y[words + TRAILER][columns]. x is read along its rows, as memory prefers."""
    words = (depth + 1) // 2
    scales = y + (words + SCALE) * y_stride
    inverses = y + (words + OFFSET) * y_stride  # a row that the microkernel does not read in int16
    limit = min(int16.LARGEST, math.sqrt(2**31 / depth) - 1)
    for j in range(0, columns, LANES):
        store(scales + j, LEAST_MAGNITUDE, LANES)
    for k in range(0, depth, 2):
        first, second = x + k * x_stride, x + min(k + 1, depth - 1) * x_stride
        for j in range(0, columns, LANES):
            largest = largest_magnitude(load(first + j), load(second + j))
            store(scales + j, largest_magnitude(largest, load(scales + j)), LANES)
    for j in range(0, columns, LANES):
        scale = load(scales + j) / limit
        store(scales + j, scale, LANES)
        store(inverses + j, 1 / scale, LANES)
    for k in range(0, depth, 2):
        first, target = x + k * x_stride, y + k // 2 * y_stride
        for j in range(0, columns, LANES):
            inverse = load(inverses + j)
            following = load(first + x_stride + j) if k + 1 < depth else splat(0.0)
            store(target + j, int16_pairs(load(first + j) * inverse, following * inverse), LANES)


@routine()
def gemm_int16_updates(product: Product, scratch: Floats) -> None:
    """For a column-major A and a row-major B."""
    a, operand, c, c_stride, rows, columns, depth, s, upcoming = product
    b = operand.matrix
    converted_a, converted_b = scratch, scratch + STRIP_FLOATS
    block_steps = block_depth(depth, BLOCK_PIXELS)
    panels = (columns.end - columns.start + PANEL - 1) // PANEL
    all_words = panels * ((rows + STRIP - 1) // STRIP) * ((depth + 1) // 2)
    words_done = 0
    for left in range(columns.start, columns.end, STRIP):
        width = min(STRIP, columns.end - left)
        b_stride = odd_lines(width)
        for k in range(0, depth, block_steps):
            steps = min(block_steps, depth - k)
            words = (steps + 1) // 2
            _quantize(b.data + k * b.row_stride + left, b.row_stride, converted_b, b_stride, steps, width)
            for top in range(0, rows, STRIP):
                height = min(STRIP, rows - top)
                a_block = Matrix(converted_a, 1, odd_lines(height))
                source = a.data + k * a.column_stride + top
                _quantize(source, a.column_stride, converted_a, a_block.column_stride, steps, height)
                for j in range(0, width, PANEL):
                    panel = panel_prefetching(converted_b + j, b_stride, upcoming, words_done, all_words)
                    words_done += words
                    multiply_panel(
                        operand.format, a_block, panel, c + top * c_stride + left + j, c_stride, height,
                        min(PANEL, width - j), Depth(words, 1, 0), block_store(s, left + j, k, k + steps == depth),
                    )  # fmt: skip
