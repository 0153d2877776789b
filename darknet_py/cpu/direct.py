"""Any convolution as a matrix product: [pixels][window cells * channels] times the weights.

The left matrix never exists whole. A 1x1 convolution reads its input in place, and any other
gathers the patches of a block of pixels into a thread's cache just before it multiplies them.
"""

from darknet_py.arrays import Host, ceil_div
from darknet_py.cpu.activations import activate_rows
from darknet_py.cpu.blas import clear_floats, sum_parts
from darknet_py.cpu.gemm import DEPTH, GEMM_SCRATCH, PANEL, ROWS, Matrix, gemm
from darknet_py.cpu.jit import Floats, inline, routine
from darknet_py.cpu.parallel import Kernel, Task, span, workspace
from darknet_py.cpu.simd import LANES, load, splat, store
from darknet_py.device import POINT, Conv, Neurons
from darknet_py.threads import get_threads

BLOCK = 32 * ROWS  # pixels multiplied at a time: enough to repay packing the weights
TASK_WORK = 1 << 19  # multiplications below which a task is not worth handing over


@inline
def _sizes(conv: Conv) -> tuple[int, int, int]:
    """Of one group's product: pixels, floats in a patch, filters."""
    out = conv.output
    return out.n * out.h * out.w, conv.window.size**2 * conv.input.c // conv.groups, out.c // conv.groups


@inline
def _in_place(conv: Conv) -> bool:
    win = conv.window
    return win.size == 1 and win.stride_y == 1 and win.stride_x == 1 and win.pad == 0


@inline
def _panels(columns: int, part: int, parts: int) -> tuple[int, int]:
    """The start and length of a share of the columns, cut at whole panels."""
    first, last = span((columns + PANEL - 1) // PANEL, part, parts)
    return first * PANEL, min(last * PANEL, columns) - first * PANEL


@routine()
def _move_patches(x: Floats, patches: Floats, conv: Conv, first: int, count: int, scatter: int) -> None:
    """Gather one group's patches for `count` output pixels, or with `scatter` add them back into x."""
    (_, h, w, c), out, win = conv.input, conv.output, conv.window
    channels = c // conv.groups
    n, row, column = first // (out.h * out.w), first // out.w % out.h, first % out.w
    for _ in range(count):
        top, left = row * win.stride_y - win.pad, column * win.stride_x - win.pad
        whole = conv.groups == 1 and win.dilation == 1 and left >= 0 and left + win.size <= w
        runs, length = (1, win.size * c) if whole else (win.size, channels)  # a window's row is often one run
        for ky in range(win.size):
            for kx in range(runs):
                y, at = top + ky * win.dilation, left + kx * win.dilation
                inside, cell = 0 <= y < h and 0 <= at < w, x + ((n * h + y) * w + at) * c
                for i in range(0, length, LANES):
                    if not scatter:  # what spills past the run is overwritten by the next
                        store(patches + i, load(cell + i) if inside else splat(0.0), LANES)
                    elif inside:
                        store(cell + i, load(cell + i) + load(patches + i), length - i)
                patches = patches + length
        column += 1
        if column == out.w:
            n, row, column = (n, row + 1, 0) if row + 1 < out.h else (n + 1, 0, 0)


@inline
def _patches(x: Floats, conv: Conv, group: int, first: int, count: int, scratch: Floats) -> Matrix:
    x = x + group * (conv.input.c // conv.groups)
    if _in_place(conv):
        return Matrix(x + first * conv.input.c, conv.input.c, 1)
    _move_patches(x, scratch + GEMM_SCRATCH, conv, first, count, False)
    return Matrix(scratch + GEMM_SCRATCH, _sizes(conv)[1], 1)


@Kernel
def _forward(task: Task, x: Floats, weights: Floats, y: Floats, conv: Conv, f: Neurons[Floats], slabs: int) -> None:
    pixels, depth, filters = _sizes(conv)
    first, last = span(pixels, task.part // slabs, task.parts // slabs)
    j, columns = _panels(filters, task.part % slabs, slabs)
    blocks, down = (last - first + BLOCK - 1) // BLOCK, conv.output.c
    for block in range(blocks):
        start, end = span(last - first, block, blocks)
        rows, out = end - start, y + (first + start) * down
        for group in range(conv.groups):
            patches, at = _patches(x, conv, group, first + start, rows, task.scratch), group * filters + j
            gemm(patches, Matrix(weights + at, down, 1), out + at, down, rows, columns, depth, False, task.scratch)
            activate_rows(out, f, out, rows, down, at, columns)


@Kernel
def _backward(task: Task, delta: Floats, weights: Floats, x_delta: Floats, conv: Conv, slabs: int, add: int) -> None:
    pixels, depth, filters = _sizes(conv)
    (images, h, w, c), down = conv.input, conv.output.c
    first, last = span(pixels, task.part // slabs, task.parts // slabs)
    j, columns = _panels(depth, task.part % slabs, slabs)
    if not _in_place(conv):  # windows overlap, so a task takes whole images
        first, last = span(images, task.part, task.parts)
        clear_floats(x_delta + first * h * w * c, 0 if add else (last - first) * h * w * c)
        first, last = first * pixels // images, last * pixels // images
    for start in range(first, last, BLOCK):
        rows = min(BLOCK, last - start)
        for group in range(conv.groups):
            a = Matrix(delta + start * down + group * filters, down, 1)
            b, target = Matrix(weights + j * down + group * filters, 1, down), x_delta + group * (c // conv.groups)
            if _in_place(conv):
                gemm(a, b, target + start * c + j, c, rows, columns, filters, add, task.scratch)
            else:
                gemm(a, b, task.scratch + GEMM_SCRATCH, depth, rows, depth, filters, False, task.scratch)
                _move_patches(target, task.scratch + GEMM_SCRATCH, conv, start, rows, True)


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, sums: Floats, conv: Conv, slabs: int) -> None:
    """Tasks share out the pixels, each share with its own sums, and the rows of the weights."""
    pixels, depth, filters = _sizes(conv)
    share, shares, down = task.part // slabs, task.parts // slabs, conv.output.c
    first, last = span(pixels, share, shares)
    i, rows = _panels(depth, task.part % slabs, slabs)
    for start in range(first, last, DEPTH):
        count, add = min(DEPTH, last - start), shares == 1 or start > first
        for group in range(conv.groups):
            patches = _patches(x, conv, group, start, count, task.scratch)
            a, b = Matrix(patches.at + i, 1, patches.down), Matrix(delta + start * down + group * filters, down, 1)
            gemm(
                a, b, sums + (share * depth + i) * down + group * filters, down, rows, filters, count, add, task.scratch
            )


def _depth(conv: Conv) -> int:
    return conv.window.size**2 * conv.input.c // conv.groups


def _scratch(conv: Conv) -> int:
    patches = 0 if conv.window == POINT else min(max(BLOCK, DEPTH), conv.output.pixels) * _depth(conv)
    return GEMM_SCRATCH + patches + LANES


def _cut(conv: Conv, columns: int, share: int) -> tuple[int, int]:
    """Into how many shares of at least `share` pixels, and slabs of the columns, to cut the work."""
    threads = get_threads()
    tasks = max(1, min(4 * threads, conv.output.size * _depth(conv) // TASK_WORK))
    shares = max(1, min(tasks, conv.output.pixels // share))
    if shares > threads:
        return shares // threads * threads, 1
    return shares, min(ceil_div(columns, PANEL), min(tasks, threads if shares == threads else 2 * threads) // shares)


def forward(x: Host, weights: Host, y: Host, conv: Conv, neurons: Neurons[Host] | Neurons[None]) -> None:
    filters = conv.output.c // conv.groups
    shares, slabs = _cut(conv, filters, min(BLOCK, filters))
    _forward(shares * slabs, x, weights, y, conv, neurons, slabs, scratch=_scratch(conv))


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool) -> None:
    shares, slabs = _cut(conv, _depth(conv), min(BLOCK, _depth(conv)))
    if conv.window != POINT:
        shares, slabs = min(shares * slabs, conv.input.n), 1
    _backward(shares * slabs, delta, weights, x_delta, conv, slabs, add, scratch=_scratch(conv))


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    shares, slabs = _cut(conv, _depth(conv), 2 * DEPTH)
    sums = workspace("partial", shares * weight_updates.size) if shares > 1 else weight_updates
    _updates(shares * slabs, x, delta, sums, conv, slabs, scratch=_scratch(conv))
    if shares > 1:
        sum_parts(sums, weight_updates, shares, weight_updates.size, add=True)
