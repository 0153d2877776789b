"""Any convolution as a matrix product: [pixels][window cells * channels] times the weights.

The left matrix never exists whole. A 1x1 convolution reads its input in place, and any other
gathers the patches of a block of pixels into a thread's cache just before it multiplies them.
"""

from typing import NamedTuple

from darknet_py.arrays import Host, ceil_div
from darknet_py.device import POINT, Conv, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.conv.epilogue import Epilogue, Layout, finish_rows, from_channel, make_finish, plain
from darknet_py.device.cpu.conv.gemm import DEPTH, GEMM_SCRATCH, LINE, PANEL, ROWS, Matrix, gemm, pack, packed_width
from darknet_py.device.cpu.conv.im2col import GATHER, SCATTER, move_patches, patch_floats, patch_step
from darknet_py.device.cpu.conv.sparse import is_sparse, sparse_product, sparse_updates
from darknet_py.device.cpu.ops.blas import clear_floats, sum_parts
from darknet_py.device.cpu.runtime.launch import Kernel, Task, packed_weights, span, workspace
from darknet_py.device.threads import get_threads

BLOCK = 32 * ROWS  # pixels multiplied at a time: enough to repay packing the weights
BLOCK_FLOATS = 1 << 15  # of patches or of results, where the weights are packed already
HUGE = 1 << 22  # weights of a connected layer that are not worth a second, packed copy
TASK_WORK = 1 << 17  # multiplications below which a task is not worth handing over


class Cut(NamedTuple):
    """Tasks share out the pixels, and then slabs of the columns."""

    slabs: int
    block: int


@inline
def _sizes(conv: Conv) -> tuple[int, int, int]:
    """Of one group's product: pixels, floats in a patch, filters."""
    out = conv.output
    return out.n * out.h * out.w, patch_floats(conv), out.c // conv.groups


@inline
def _in_place(conv: Conv) -> bool:
    win = conv.window
    return (
        win.size == 1 and win.stride_y == 1 and win.stride_x == 1 and win.pad == win.extra_width == win.extra_pad == 0
    )


@inline
def _flat(conv: Conv) -> bool:
    return _in_place(conv) and conv.input.h * conv.input.w * conv.groups == 1


@inline
def _slab(columns: int, task: Task, cut: Cut) -> tuple[int, int]:
    """The start and end of a task's share of the columns, cut at whole panels."""
    first, last = span((columns + PANEL - 1) // PANEL, task.part % cut.slabs, cut.slabs)
    return first * PANEL, min(last * PANEL, columns)


@inline
def _patches(x: Floats, pitch: int, conv: Conv, group: int, first: int, count: int, scratch: Floats) -> Matrix:
    x = x + group * (conv.input.c // conv.groups)
    if _in_place(conv):
        return Matrix(x + first * pitch, pitch, 1)
    move_patches(x, pitch, scratch + GEMM_SCRATCH, conv, first, count, GATHER)
    return Matrix(scratch + GEMM_SCRATCH, patch_step(conv), 1)


@Kernel
def _forward(
    task: Task,
    x: Floats,
    weights: Floats,
    b: Matrix,
    group_step: int,
    y: Floats,
    conv: Conv,
    cut: Cut,
    f: Epilogue,
    layout: Layout,
) -> None:
    pixels, depth, filters = _sizes(conv)
    first, last = span(pixels, task.part // cut.slabs, task.parts // cut.slabs)
    (j0, j1), blocks, down = _slab(filters, task, cut), (last - first + cut.block - 1) // cut.block, layout.y_pitch
    for block in range(blocks):
        start, end = span(last - first, block, blocks)
        for group in range(conv.groups):
            rows, out = end - start, y + (first + start) * down + group * filters
            a, finish = (
                _patches(x, layout.x_pitch, conv, group, first + start, rows, task.scratch),
                from_channel(f, group * filters, 0),
            )
            if _flat(conv) and a.down == depth and down == filters and is_sparse(a.at, rows, depth):
                sparse_product(a.at, weights + j0, out + j0, down, rows, j1 - j0, depth, from_channel(f, j0, 0))
            else:
                own = Matrix(b.at + group * group_step, b.down, b.across)
                gemm(a, own, out, down, rows, j0, j1, depth, finish, task.scratch)
            finish_rows(out + j0, from_channel(finish, j0, 0), rows, down, j1 - j0)


@Kernel
def _backward(
    task: Task, delta: Floats, b: Matrix, group_step: int, x_delta: Floats, conv: Conv, cut: Cut, f: Epilogue
) -> None:
    pixels, depth, filters = _sizes(conv)
    (images, h, w, c), down, patches = conv.input, conv.output.c, task.scratch + GEMM_SCRATCH
    first, last = span(pixels, task.part // cut.slabs, task.parts // cut.slabs)
    (j0, j1), cleared = _slab(depth, task, cut), 0
    if not _in_place(conv):  # windows overlap, so a task takes whole images
        first, last = span(images, task.part, task.parts)
        first, last, cleared = first * pixels // images, last * pixels // images, first * h
    for start in range(first, last, cut.block):
        rows = min(cut.block, last - start)
        if not _in_place(conv) and not f.add:  # zero the rows just ahead of the windows, so that they stay in the cache
            (n, row), win = divmod((start + rows - 1) // conv.output.w, conv.output.h), conv.window
            reach = n * h + (h if start + rows == last else min(h, row * win.stride_y + win.size * win.dilation))
            clear_floats(x_delta + cleared * w * c, (reach - cleared) * w * c)
            cleared = reach
        for group in range(conv.groups):
            a, target = Matrix(delta + start * down + group * filters, down, 1), x_delta + group * (c // conv.groups)
            own = Matrix(b.at + group * group_step, b.down, b.across)
            if _in_place(conv):
                gemm(a, own, target + start * c, c, rows, j0, j1, filters, f, task.scratch)
            else:
                gemm(a, own, patches, patch_step(conv), rows, 0, depth, filters, plain(f, 0), task.scratch)
                move_patches(target, c, patches, conv, start, rows, SCATTER)


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, sums: Floats, conv: Conv, cut: Cut, f: Epilogue) -> None:
    """Each share of the pixels has its own sums. The slabs are of the weights' rows."""
    pixels, depth, filters = _sizes(conv)
    share, shares, down = task.part // cut.slabs, task.parts // cut.slabs, conv.output.c
    (first, last), (i0, i1), sums = span(pixels, share, shares), _slab(depth, task, cut), sums + share * depth * down
    clear_floats(sums + i0 * down, (i1 - i0) * down if shares > 1 else 0)
    for start in range(first, last, cut.block):
        count = min(cut.block, last - start)
        for group in range(conv.groups):
            patches, b = (
                _patches(x, conv.input.c, conv, group, start, count, task.scratch),
                delta + start * down + group * filters,
            )
            if _flat(conv) and is_sparse(patches.at, count, depth):
                sparse_updates(patches.at, b, sums, count, depth, i0, i1, filters)
            else:
                a, target = Matrix(patches.at + i0, 1, patches.down), sums + i0 * down + group * filters
                gemm(a, Matrix(b, down, 1), target, down, i1 - i0, 0, filters, count, f, task.scratch)


def _depth(conv: Conv) -> int:
    return conv.window.size * (conv.window.size + conv.window.extra_width) * conv.input.c // conv.groups


def _scratch(conv: Conv, cut: Cut) -> int:
    patches = 0 if conv.window == POINT else min(cut.block, conv.output.pixels) * (_depth(conv) + 3 * LINE)
    return GEMM_SCRATCH + patches + LINE


def _cut(conv: Conv, columns: int, share: int) -> tuple[int, int]:
    """Into how many shares of at least `share` pixels, and slabs of the columns, to cut the work."""
    threads, pixels, panels = get_threads(), conv.output.pixels, ceil_div(columns, PANEL)
    work = max(pixels, 10) * conv.output.c * (_depth(conv) + 8) // TASK_WORK
    tasks = max(1, min(work, threads * max(1, min(work // (32 * threads), 4))))
    if pixels // share >= min(tasks, threads):
        shares = min(tasks, pixels // share)
        return shares // threads * threads or shares, 1
    slabs = min(panels, tasks, threads)
    return min(pixels, min(tasks, threads) // slabs), slabs


def right_matrix(
    weights: Host, conv: Conv, turned: bool, cache: WeightCache | None, always: bool = False
) -> tuple[tuple[Host, int, int], int, int]:
    """The weights, or their transpose, as a B for `gemm`; the step between its groups; and the block that suits it."""
    filters, name, pixels = conv.output.c // conv.groups, f"packed{turned}", conv.output.pixels
    depth, columns = (filters, _depth(conv)) if turned else (_depth(conv), filters)
    b = (weights, 1, conv.output.c) if turned else (weights, conv.output.c, 1)
    flat = conv.input.h * conv.input.w == 1
    if (flat and (weights.size > HUGE or pixels == 1)) or (
        cache is None and not always and pixels <= BLOCK * get_threads()
    ):
        return b, filters, BLOCK
    size = depth * packed_width(columns)
    packed = packed_weights(
        cache, (name,), conv.groups * size, lambda y: pack(b, y, depth, columns, conv.groups, filters)
    )
    # Large weights come from far away, and are then worth more rows each time.
    least = 8 * ROWS if size < 2 * BLOCK_FLOATS else 16 * ROWS if size < 16 * BLOCK_FLOATS else BLOCK
    return (
        (packed, packed_width(columns), 0),
        size,
        max(least, min(4 * BLOCK, BLOCK_FLOATS // (depth + columns) // ROWS * ROWS)),
    )


def takes(conv: Conv, layout: Layout) -> bool:
    return not layout.halved


def forward(
    x: Host, weights: Host, y: Host, conv: Conv, finish: Epilogue, layout: Layout, cache: WeightCache | None
) -> None:
    filters, (b, group_step, block) = conv.output.c // conv.groups, right_matrix(weights, conv, False, cache)
    shares, slabs = _cut(conv, filters, min(BLOCK, ceil_div(filters, 4)))
    cut = Cut(slabs, block)
    _forward(shares * slabs, x, weights, b, group_step, y, conv, cut, finish, layout, scratch=_scratch(conv, cut))


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None) -> None:
    b, group_step, block = right_matrix(weights, conv, True, cache)
    shares, slabs = _cut(conv, _depth(conv), min(BLOCK, ceil_div(_depth(conv), 4)))
    if conv.window != POINT:
        shares, slabs = min(shares * slabs, conv.input.n), 1
    cut, finish = Cut(slabs, block), make_finish(x_delta, add)
    _backward(shares * slabs, delta, b, group_step, x_delta, conv, cut, finish, scratch=_scratch(conv, cut))


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    shares, slabs = _cut(conv, _depth(conv), 2 * DEPTH)
    sums = workspace(shares * weight_updates.size) if shares > 1 else weight_updates
    cut = Cut(slabs, DEPTH // 2)
    _updates(shares * slabs, x, delta, sums, conv, cut, make_finish(sums, add=True), scratch=_scratch(conv, cut))
    if shares > 1:
        sum_parts(sums, weight_updates, shares, weight_updates.size, add=True)
