"""The weights' delta of a wide 1x1 convolution, transpose(x) @ delta, by the fast inner product.

The depth is some pixels, and both operands are [pixel][channel]. So both are converted by columns, as they are used.
Nothing evens out the pixels, so rounding errors go with the norms of the two columns.
"""

from darknet_py.device.cpu.codegen.jit import Floats, routine
from darknet_py.device.cpu.codegen.simd import LANES, LINE, load, magnitude, odd_lines, splat, sqrt, store, where
from darknet_py.device.cpu.conv.gemm import Product, block_depth, panel_prefetching
from darknet_py.device.cpu.conv.microkernel import OFFSET, PANEL, SCALE, TRAILER, Depth, Matrix, multiply_panel
from darknet_py.device.cpu.conv.scaled import TINY, words
from darknet_py.device.cpu.ops.blas import clear_floats

LEAST_SIDE = 192  # of a task's part of the weights. A smaller one does not repay the conversions
LEAST_DEPTH = 48
STRIP = 768  # rows of A that are converted at a time, so that they stay in the second-level cache


def scratch_floats(depth: int) -> int:
    return (depth + 2 + TRAILER) * (PANEL + odd_lines(STRIP)) + LINE


@routine()
def _scale_columns(x: Floats, x_stride: int, y: Floats, y_stride: int, depth: int, columns: int) -> None:
    """x[depth][columns] into y[words + TRAILER][columns].

    A column's scale is sqrt(sum * largest) of its magnitudes, which is near its norm and needs no squares that could
    leave the range of float32.
    """
    third = (depth + 2) // 3
    for k in range(depth):
        for j in range(0, columns, LANES):
            store(y + k * y_stride + j, load(x + k * x_stride + j), LANES)
    for k in range(depth, 3 * third):
        clear_floats(y + k * y_stride, columns)
    gap = third * y_stride
    for j in range(0, columns, LANES):
        total, largest = splat(TINY), splat(TINY)
        for at in range(j, j + gap, y_stride):
            three = magnitude(load(y + at)) + magnitude(load(y + at + gap)) + magnitude(load(y + at + 2 * gap))
            total += three
            largest = where(three > largest, three, largest)
        scale = sqrt(total) * sqrt(largest)
        inverse, offset = 1 / scale, splat(0.0)
        for at in range(j, j + gap, y_stride):
            first, second = load(y + at) * inverse, load(y + at + gap) * inverse
            store(y + at, first, LANES)
            store(y + at + gap, second, LANES)
            store(y + at + 2 * gap, load(y + at + 2 * gap) * inverse, LANES)
            offset -= first * second
        store(y + 3 * gap + SCALE * y_stride + j, scale, LANES)
        store(y + 3 * gap + OFFSET * y_stride + j, offset, LANES)


@routine()
def gemm_transposed(product: Product, scratch: Floats) -> None:
    """For a column-major A and a row-major B, with `scratch_floats` of scratch. The depth is one block."""
    a, operand, c, c_stride, rows, columns, depth, s, upcoming = product
    b, steps = operand.matrix, words(operand.format, depth)
    strip = block_depth(rows, STRIP)
    panel, strip_of_a = scratch, Matrix(scratch + (steps + TRAILER) * PANEL, 1, odd_lines(strip))
    all_steps = (columns.end - columns.start + PANEL - 1) // PANEL * ((rows + strip - 1) // strip) * steps
    steps_done = 0
    for top in range(0, rows, strip):
        height = min(strip, rows - top)
        _scale_columns(a.data + top, a.column_stride, strip_of_a.data, strip_of_a.column_stride, depth, height)
        for j in range(columns.start, columns.end, PANEL):
            width = min(PANEL, columns.end - j)
            _scale_columns(b.data + j, b.row_stride, panel, PANEL, depth, width)
            multiply_panel(
                operand.format, strip_of_a, panel_prefetching(panel, upcoming, steps_done, all_steps),
                c + top * c_stride + j, c_stride, height, width, Depth(steps, 1, 0), s,
            )  # fmt: skip
            steps_done += steps
