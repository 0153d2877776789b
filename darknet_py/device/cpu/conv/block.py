"""An inverted residual block in one pass: a 1x1 convolution that expands, a depthwise one, and a 1x1 one that projects.

The wide arrays between them never reach memory. A task goes down its rows of the output a strip at a time, and keeps
just the expanded rows that the next windows need, in a ring. Either 1x1 convolution may be missing. Before
squeeze-and-excitation the projection must wait, and the block then leaves the mean of each row of its output.
"""

from typing import Any, NamedTuple

from darknet_py.arrays import ceil_div
from darknet_py.device import Conv, Epilogue, Slices, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, LINE, store
from darknet_py.device.cpu.conv import depthwise
from darknet_py.device.cpu.conv.depthwise import depthwise_row
from darknet_py.device.cpu.conv.epilogue import Store, activate_block, make_store
from darknet_py.device.cpu.conv.gemm import GEMM_SCRATCH, Columns, Operand, Product, Upcoming, multiply
from darknet_py.device.cpu.conv.microkernel import Matrix
from darknet_py.device.cpu.conv.operands import NO_OPERAND, best_format, packed_operand
from darknet_py.device.cpu.ops.pooling import sum_pixels
from darknet_py.device.cpu.runtime.launch import Kernel, Offset, Task, span
from darknet_py.device.threads import get_threads

STRIP_PIXELS = 96  # at least, so that the products have enough rows to repay reading their weights
MAX_WEIGHTS = 1 << 16  # of the 1x1 convolutions, which are read again for each strip
MIN_ROWS = 4  # of the output for each thread. Where two threads meet, both expand the rows between them


class Pointwise(NamedTuple):
    weights: Operand  # whose `gemm` is 0 if this convolution is missing
    channels: int
    filters: int
    pitch: int  # of the block's input if it expands, or of the block's output if it projects
    store: Store


@inline
def _multiply(
    p: Pointwise, x: Floats, x_pitch: int, y: Floats, y_pitch: int, pixels: int, scratch: Floats, upcoming: Upcoming
) -> None:
    a = Matrix(x, x_pitch, 1)
    multiply(Product(a, p.weights, y, y_pitch, pixels, Columns(0, p.filters), p.channels, p.store, upcoming), scratch)
    activate_block(y, p.store, pixels, y_pitch, p.filters)


@inline
def _row_mean(row: Floats, mean: Floats, pixels: int, channels: int) -> None:
    for c in range(0, channels, LANES):
        store(mean + c, sum_pixels(row + c, pixels, channels) / pixels, channels - c)


@Kernel
def _block(
    task: Task, x: Floats, expand: Pointwise, weights: Floats, conv: Conv, s: Store, project: Pointwise, y: Floats,
    row_means: Floats, takes_means: int, strip: int, ring_rows: int,
) -> None:  # fmt: skip
    """`weights`, `conv` and `s` are the depthwise convolution's.

    Expanded row r lies in slot r % ring_rows, and the ring has room for the windows of one strip. Rows before
    `next_row` have been expanded.
    """
    _, h, w, c = conv.input
    out, win = conv.output, conv.window
    ring = task.scratch + GEMM_SCRATCH
    filtered = ring + (ring_rows * w * c + LINE - 1) // LINE * LINE  # a strip of the depthwise output
    first, last = span(out.n * out.h, task.part, task.parts)
    line, next_row = first, 0
    while line < last:
        n, top = divmod(line, out.h)
        rows = min(strip, last - line, out.h - top)
        source, source_rows = x + n * h * w * c, h
        if expand.weights.gemm:
            source, source_rows = ring, ring_rows
            if line == first or top == 0:
                next_row = max(0, top * win.stride_y - win.pad)
            needed = min(h, (top + rows - 1) * win.stride_y - win.pad + win.size)
            while next_row < needed:
                slot = next_row % ring_rows
                count = min(needed - next_row, ring_rows - slot)
                x_rows = x + (n * h + next_row) * w * expand.pitch
                floats = count * w * expand.pitch
                upcoming = Upcoming(x_rows + floats, floats if line + rows < last else 0)
                _multiply(expand, x_rows, expand.pitch, ring + slot * w * c, c, count * w, task.scratch, upcoming)
                next_row += count
        target = filtered if project.weights.gemm else y + line * out.w * c
        for i in range(rows):
            row = target + i * out.w * c
            depthwise_row(source, source_rows, weights, row, conv.input, out.w, top + i, win, 0, s)
            if takes_means:
                _row_mean(row, row_means + (line + i) * c, out.w, c)
        if project.weights.gemm:
            projected = y + line * out.w * project.pitch
            _multiply(project, filtered, c, projected, project.pitch, rows * out.w, task.scratch, Upcoming(x, 0))
        line += rows


def is_worth_fusing(convs: list[Conv]) -> bool:
    conv = next(conv for conv in convs if conv.depthwise)
    win = conv.window
    fits_ring = depthwise.suits(conv) and win.dilation == 1 and win.pad < win.size and win.stride_y <= win.size
    weights = sum(other.weights.size for other in convs if other is not conv)
    return fits_ring and weights <= MAX_WEIGHTS and conv.output.n * conv.output.h >= MIN_ROWS * get_threads()


def convolve_block(
    x: Any, weights: list[Any], y: Any, row_means: Any, convs: list[Conv], epilogues: list[Epilogue[Any] | None],
    slices: Slices, int16: bool = False, cache: list[WeightCache | None] | None = None,
) -> None:  # fmt: skip
    middle = next(i for i, conv in enumerate(convs) if conv.depthwise)
    conv = convs[middle]
    y = Offset(y, slices.y_start)

    def pointwise(i: int, pitch: int) -> Pointwise:
        if not 0 <= i < len(convs):
            return Pointwise(NO_OPERAND, 0, 0, 0, make_store())
        own_cache = cache[i] if cache else None
        format = best_format(convs[i], own_cache is not None, int16)
        operand = packed_operand(weights[i], convs[i], own_cache, format=format)
        return Pointwise(operand, convs[i].input.c, convs[i].output.c, pitch, make_store(y, epilogues[i]))

    expand, project = pointwise(middle - 1, slices.x_pitch), pointwise(middle + 1, slices.y_pitch)
    strip = min(conv.output.h, ceil_div(STRIP_PIXELS, conv.output.w))
    ring_rows = (strip - 1) * conv.window.stride_y + conv.window.size
    scratch = GEMM_SCRATCH + (ring_rows * conv.input.w + strip * conv.output.w) * conv.input.c + 2 * LINE
    threads = get_threads()
    tasks = threads * max(1, min(4, conv.output.n * conv.output.h // (16 * MIN_ROWS * threads)))
    _block(
        tasks, Offset(x, slices.x_start), expand, weights[middle], conv, make_store(y, epilogues[middle]), project, y,
        row_means, row_means is not None, strip, ring_rows, scratch=scratch,
    )  # fmt: skip
