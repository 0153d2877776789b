"""Any convolution as a matrix product: [pixels][cells of the window * channels] times the weights.

The left matrix never exists whole. A 1x1 convolution reads its input in place, and any other gathers the patches of a
block of pixels into a thread's cache just before it multiplies them.
"""

from typing import Any, NamedTuple

from darknet_py.arrays import Host, ceil_div
from darknet_py.device import POINT, Conv, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, LINE, load, store
from darknet_py.device.cpu.conv import fast_updates
from darknet_py.device.cpu.conv.epilogue import Store, activate_block, make_store, raw_store, store_from
from darknet_py.device.cpu.conv.gemm import (
    BLOCK_DEPTH,
    GEMM_SCRATCH,
    Columns,
    Operand,
    Product,
    Upcoming,
    multiply,
)
from darknet_py.device.cpu.conv.im2col import GATHER, SCATTER, move_patches, patch_floats, patch_stride
from darknet_py.device.cpu.conv.int16 import FORMAT as INT16
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, TILE_ROWS, TILE_VECTORS, Matrix
from darknet_py.device.cpu.conv.operands import (
    NO_OPERAND,
    WEIGHT_COST,
    best_format,
    delta_operand,
    packed_operand,
    plain_operand,
    sparse_operand,
)
from darknet_py.device.cpu.conv.problem import Forward, Layout
from darknet_py.device.cpu.conv.sparse import is_sparse, sparse_updates
from darknet_py.device.cpu.ops.blas import clear_floats, fill, sum_parts, transpose
from darknet_py.device.cpu.runtime.launch import Kernel, Task, span, workspace
from darknet_py.device.threads import get_threads

BLOCK = 32 * TILE_ROWS  # pixels multiplied at a time: enough to repay packing the weights
BLOCK_FLOATS = 1 << 15  # of patches and results together, where the weights are packed already
HUGE = 1 << 22  # weights of a connected layer that are not worth a second, packed copy
TASK_WORK = 1 << 17  # multiplications below which a task is not worth handing over
STORE_COST = 8  # of one output, in multiplications
MOST_TASKS = 4  # for each thread, in case one is held up
LONG_TASK = 32 * TASK_WORK  # only work that is longer is cut into several tasks for each thread


class Partition(NamedTuple):
    """Task `part` takes share part // slabs of the pixels, and slab part % slabs of the columns."""

    slabs: int
    block: int  # pixels at a time


@inline
def _is_pointwise(conv: Conv) -> bool:
    win = conv.window
    return win.size == win.stride_y == win.stride_x == 1 and win.pad == win.extra_width == win.extra_pad == 0


@inline
def _pixel_share(conv: Conv, task: Task, partition: Partition) -> tuple[int, int]:
    out = conv.output
    return span(out.n * out.h * out.w, task.part // partition.slabs, task.parts // partition.slabs)


@inline
def _slab(columns: int, task: Task, partition: Partition) -> Columns:
    first, last = span((columns + PANEL - 1) // PANEL, task.part % partition.slabs, partition.slabs)
    return Columns(first * PANEL, min(last * PANEL, columns))


@inline
def _patches(x: Floats, pitch: int, conv: Conv, group: int, first: int, count: int, buffer: Floats) -> Matrix:
    x = x + group * (conv.input.c // conv.groups)
    if _is_pointwise(conv):
        return Matrix(x + first * pitch, pitch, 1)
    move_patches(x, pitch, buffer, conv, first, count, GATHER, 0, conv.input.n * conv.input.h)
    return Matrix(buffer, patch_stride(conv), 1)


@inline
def _gated(a: Matrix, gates: Floats, conv: Conv, first: int, count: int, buffer: Floats) -> Matrix:
    """Each pixel times its image's gates, as squeeze-and-excitation asks."""
    channels, image_pixels, stride = conv.input.c, conv.input.h * conv.input.w, patch_stride(conv)
    image, pixel = divmod(first, image_pixels)
    for i in range(count):
        for c in range(0, channels, LANES):
            value = load(a.data + i * a.row_stride + c) * load(gates + image * channels + c)
            store(buffer + i * stride + c, value, LANES)
        image, pixel = (image, pixel + 1) if pixel + 1 < image_pixels else (image + 1, 0)
    return Matrix(buffer, stride, 1)


@inline
def _group(b: Operand, group: int, depth: int) -> Operand:
    matrix = Matrix(b.matrix.data + group * b.group_stride, b.matrix.row_stride, b.matrix.column_stride)
    return Operand(b.gemm, matrix, b.group_stride, b.format, b.factors + group * depth)


@Kernel
def _forward(
    task: Task, x: Floats, gates: Floats, is_gated: int, dense: Operand, sparse: Operand, y: Floats, conv: Conv,
    partition: Partition, s: Store, layout: Layout,
) -> None:  # fmt: skip
    """A block of the input that is mostly zeros meets the `sparse` weights, if there are any."""
    depth, filters = patch_floats(conv), conv.output.c // conv.groups
    first, last = _pixel_share(conv, task, partition)
    columns = _slab(filters, task, partition)
    buffer = task.scratch + GEMM_SCRATCH
    blocks = (last - first + partition.block - 1) // partition.block
    for block in range(blocks):
        start, end = span(last - first, block, blocks)
        start, rows = first + start, end - start
        reads_on = _is_pointwise(conv) and layout.x_pitch <= 2 * depth  # most of what follows is the next block
        next_rows = min(rows, last - start - rows) if reads_on else 0
        upcoming = Upcoming(x + (start + rows) * layout.x_pitch, next_rows * layout.x_pitch)
        for group in range(conv.groups):
            a = _patches(x, layout.x_pitch, conv, group, start, rows, buffer)
            if is_gated:
                a = _gated(a, gates, conv, start, rows, buffer)
            b = sparse if sparse.gemm and is_sparse(a.data, rows, depth) else dense
            c = y + start * layout.y_pitch + group * filters
            group_store = store_from(s, group * filters, 0)
            b = _group(b, group, depth)
            multiply(Product(a, b, c, layout.y_pitch, rows, columns, depth, group_store, upcoming), task.scratch)
            slab_store = store_from(group_store, columns.start, 0)
            activate_block(c + columns.start, slab_store, rows, layout.y_pitch, columns.end - columns.start)


@Kernel
def _backward_pointwise(
    task: Task, delta: Floats, b: Operand, x_delta: Floats, conv: Conv, partition: Partition, s: Store
) -> None:
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    first, last = _pixel_share(conv, task, partition)
    columns = _slab(channels, task, partition)
    for start in range(first, last, partition.block):
        rows = min(partition.block, last - start)
        next_rows = min(rows, last - start - rows) if conv.groups == 1 else 0
        upcoming = Upcoming(delta + (start + rows) * filters, next_rows * filters)
        for group in range(conv.groups):
            a = Matrix(delta + start * conv.output.c + group * filters, conv.output.c, 1)
            c = x_delta + start * conv.input.c + group * channels
            weights = _group(b, group, filters)
            multiply(Product(a, weights, c, conv.input.c, rows, columns, filters, s, upcoming), task.scratch)


@inline
def _first_line_reaching(conv: Conv, line: int, reach: int) -> int:
    """The first line of the output whose window, moved down by `reach`, starts at or below this line of the input.

    A line is a row of pixels, counted through the whole batch.
    """
    n, y = divmod(line, conv.input.h)
    if y == 0:  # no window reaches from one image into another
        return n * conv.output.h
    row = (y + conv.window.pad - reach + conv.window.stride_y - 1) // conv.window.stride_y
    return n * conv.output.h + min(max(row, 0), conv.output.h)


@Kernel
def _backward(task: Task, delta: Floats, b: Operand, x_delta: Floats, conv: Conv, block: int, s: Store) -> None:
    """col2im. Windows overlap, so a task owns some lines of the input's delta, and works out all the patches that
    reach them."""
    images, h, w, c = conv.input
    out, win = conv.output, conv.window
    depth, filters = patch_floats(conv), out.c // conv.groups
    patches = task.scratch + GEMM_SCRATCH
    top, bottom = span(images * h, task.part, task.parts)
    first = _first_line_reaching(conv, top, (win.size - 1) * win.dilation) * out.w
    last = _first_line_reaching(conv, bottom, 0) * out.w
    cleared = bottom if s.accumulate else top
    for start in range(first, last, block):
        rows = min(block, last - start)
        # Lines are zeroed just ahead of the windows, so that they are still in the cache when those add to them.
        n, row = divmod((start + rows - 1) // out.w, out.h)
        reached = max(cleared, min(bottom, n * h + min(h, row * win.stride_y + win.size * win.dilation)))
        clear_floats(x_delta + cleared * w * c, (reached - cleared) * w * c)
        cleared = reached
        for group in range(conv.groups):
            a = Matrix(delta + start * out.c + group * filters, out.c, 1)
            product = Product(
                a, _group(b, group, filters), patches, patch_stride(conv), rows, Columns(0, depth), filters,
                raw_store(s, 0), Upcoming(delta, 0),
            )  # fmt: skip
            multiply(product, task.scratch)
            move_patches(x_delta + group * (c // conv.groups), c, patches, conv, start, rows, SCATTER, top, bottom)
    clear_floats(x_delta + cleared * w * c, (bottom - cleared) * w * c)


@Kernel
def _updates(
    task: Task, x: Floats, delta: Operand, sums: Floats, conv: Conv, partition: Partition, is_connected: int, s: Store
) -> None:
    """sums += transpose(patches) @ delta. Each share of the pixels has its own sums. A slab is some of their rows."""
    depth, filters, all_filters = patch_floats(conv), conv.output.c // conv.groups, conv.output.c
    first, last = _pixel_share(conv, task, partition)
    top, bottom = _slab(depth, task, partition)
    if task.parts > partition.slabs:
        sums = sums + task.part // partition.slabs * depth * all_filters
        clear_floats(sums + top * all_filters, (bottom - top) * all_filters)
    for start in range(first, last, partition.block):
        count = min(partition.block, last - start)
        # The wider of the two arrays is prefetched, if its next block has room in the cache.
        is_x_wider = _is_pointwise(conv) and conv.input.c > all_filters
        wider, pitch = (x, conv.input.c) if is_x_wider else (delta.matrix.data, all_filters)
        upcoming = Upcoming(wider + (start + count) * pitch, count * pitch if count * pitch <= 4 * BLOCK_FLOATS else 0)
        for group in range(conv.groups):
            patches = _patches(x, conv.input.c, conv, group, start, count, task.scratch + GEMM_SCRATCH)
            b = Matrix(delta.matrix.data + start * all_filters + group * filters, all_filters, 1)
            if is_connected and is_sparse(patches.data, count, depth):
                sparse_updates(patches.data, b.data, sums, count, depth, top, bottom, filters)
            else:
                a = Matrix(patches.data + top, 1, patches.row_stride)
                c = sums + top * all_filters + group * filters
                deltas = Operand(delta.gemm, b, 0, delta.format, delta.factors)
                multiply(
                    Product(a, deltas, c, all_filters, bottom - top, Columns(0, filters), count, s, upcoming),
                    task.scratch,
                )


def _is_connected(conv: Conv) -> bool:
    return conv.window == POINT and conv.input.h * conv.input.w * conv.groups == 1


def _scratch(conv: Conv, block: int, copies_input: bool) -> int:
    rows = min(block, conv.output.pixels) if copies_input else 0
    return GEMM_SCRATCH + rows * (conv.weights.pixels + 3 * LINE) + LINE


def _share_out(conv: Conv, columns: int, least_pixels: int) -> tuple[int, int]:
    """Into how many shares of at least so many pixels, and how many slabs of the columns, to cut the work."""
    threads, pixels = get_threads(), conv.output.pixels
    work = max(pixels, WEIGHT_COST // 2) * conv.output.c * (conv.weights.pixels + STORE_COST)
    tasks_per_thread = max(1, min(work // (LONG_TASK * threads), MOST_TASKS))
    tasks = max(1, min(work // TASK_WORK, threads * tasks_per_thread))
    busy_threads = min(tasks, threads)
    if pixels // least_pixels >= busy_threads:
        shares = min(tasks, pixels // least_pixels)
        if shares > threads:
            shares -= shares % threads  # the same number for every thread
        return shares, 1
    panels = ceil_div(columns, PANEL)

    def longest_task(slabs: int) -> int:
        return ceil_div(panels, slabs) * (ceil_div(pixels, busy_threads // slabs) + TILE_ROWS)

    slabs = min(range(min(panels, busy_threads), 0, -1), key=longest_task)
    return min(pixels, busy_threads // slabs), slabs


def _weights(weights: Any, conv: Conv, cache: WeightCache | None, transposed: bool, int16: bool) -> tuple[Operand, int]:
    """The operand, and the pixels to multiply by it at a time."""
    pixels = conv.output.pixels
    format = best_format(conv, cache is not None, int16, transposed)
    too_large = _is_connected(conv) and (pixels == 1 or (conv.weights.size > HUGE and format != INT16))
    used_too_little = cache is None and pixels <= BLOCK * get_threads() and format == FLOAT32
    if too_large or used_too_little:
        return plain_operand(weights, conv, transposed, pixels), BLOCK
    operand = packed_operand(weights, conv, cache, transposed, format)
    floats = operand.group_stride
    # Large weights come from far away, and are then worth more rows each time.
    if floats < 2 * BLOCK_FLOATS:
        least = 8 * TILE_ROWS
    elif floats < 16 * BLOCK_FLOATS:
        least = 16 * TILE_ROWS
    else:
        least = BLOCK
    fitting = BLOCK_FLOATS // (conv.weights.pixels + conv.output.c // conv.groups) // TILE_ROWS * TILE_ROWS
    return operand, max(least, min(4 * BLOCK, fitting))


def takes_layout(p: Forward) -> bool:
    return not p.layout.maxpool


def forward(p: Forward) -> None:
    conv, filters = p.conv, p.conv.output.c // p.conv.groups
    dense, block = _weights(p.weights, conv, p.cache, transposed=False, int16=p.int16)
    sparse = NO_OPERAND
    is_gated = p.factors is not None
    if _is_connected(conv) and p.layout.x_pitch == conv.input.c and not is_gated:
        one_row = conv.output.pixels == 1
        sparse = sparse_operand(p.weights, conv, p.cache, p.int16 and one_row and conv.weights.size > BLOCK_FLOATS)
        dense = NO_OPERAND if one_row else dense  # `is_sparse` is always true of one row
    shares, slabs = _share_out(conv, filters, min(BLOCK, ceil_div(filters, 4)))
    _forward(
        shares * slabs, p.x, p.factors, is_gated, dense, sparse, p.y, conv, Partition(slabs, block), p.store, p.layout,
        scratch=_scratch(conv, block, copies_input=is_gated or conv.window != POINT),
    )  # fmt: skip


def backward(delta: Host, weights: Any, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None) -> None:
    b, block = _weights(weights, conv, cache, transposed=True, int16=False)
    depth = conv.weights.pixels
    shares, slabs = _share_out(conv, depth, min(BLOCK, ceil_div(depth, 4)))
    s = make_store(accumulate=add)
    if conv.window == POINT:
        _backward_pointwise(shares * slabs, delta, b, x_delta, conv, Partition(slabs, block), s, scratch=GEMM_SCRATCH)
        return
    # Where tasks meet inside an image, both work out the patches between them.
    n, h = conv.input[:2]
    threads = get_threads()
    most = n if n % threads == 0 else max(n, min(threads, n * h // conv.window.size))
    tasks = min(shares * slabs, most)
    _backward(tasks, delta, b, x_delta, conv, block, s, scratch=_scratch(conv, block, copies_input=True))


def _tile_cost(rows: int, columns: int) -> float:
    """Of one step of the depth, in vectors multiplied. A tile of a single vector waits for its own sums."""
    vectors = ceil_div(columns, LANES)
    return rows * (vectors + (0.5 if vectors % TILE_VECTORS == 1 else 0))


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    channels, filters = conv.input.c, conv.output.c
    fills_tiles_better = _tile_cost(filters, channels) < 0.9 * _tile_cost(channels, filters)
    if fills_tiles_better and conv.window == POINT and conv.groups == 1 and conv.output.pixels > 4 * BLOCK_DEPTH:
        transposed = workspace(weight_updates.size)
        fill(transposed, transposed.size, 0.0)
        updates(delta, x, transposed, conv._replace(input=conv.output, output=conv.input))
        transpose(transposed, weight_updates, 1, filters, channels, add=True)
        return
    shares, slabs = _share_out(conv, conv.weights.pixels, 2 * BLOCK_DEPTH)
    sums = workspace(shares * weight_updates.size) if shares > 1 else weight_updates
    partition = Partition(slabs, BLOCK_DEPTH // 2)
    scratch = _scratch(conv, partition.block, copies_input=conv.window != POINT)
    b = delta_operand(delta, conv, conv.weights.pixels // slabs)
    if b.format != FLOAT32:
        scratch = fast_updates.scratch_floats(partition.block)
    s = make_store(accumulate=True)
    _updates(shares * slabs, x, b, sums, conv, partition, _is_connected(conv), s, scratch=scratch)
    if shares > 1:
        sum_parts(sums, weight_updates, shares, weight_updates.size, add=True)
