"""Convolution by Winograd's algorithm, in up to five times fewer multiplications.

The output is cut into tiles. Transformed, a tile is n x n points, and at each point the convolution is a plain matrix
product. In the letters of Lavin and Gray's paper:

    V[point][tile][channel]    the transformed input
    U[point][channel][filter]  the transformed weights
    M[point][tile][filter]     V @ U, which is transformed back into the output

A task takes a block of tiles through all three steps while they are in its cache. With few tiles, tasks take some of
the filters each, and share one V. `winograd_weights` makes U ahead of time; `winograd_on_the_fly` does without it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from darknet_py.arrays import Host, ceil_div
from darknet_py.device import Conv, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, routine
from darknet_py.device.cpu.codegen.simd import LANES, LINE, odd_lines
from darknet_py.device.cpu.conv import batched, scaled, winograd_on_the_fly
from darknet_py.device.cpu.conv.batched import Batch, Matrices, multiply_by
from darknet_py.device.cpu.conv.epilogue import Store, make_store, store_from
from darknet_py.device.cpu.conv.gemm import Upcoming
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, Format
from darknet_py.device.cpu.conv.problem import Forward, Layout, dense
from darknet_py.device.cpu.conv.scaled import convert_rows, words
from darknet_py.device.cpu.conv.transforms import Tile, transform_input
from darknet_py.device.cpu.conv.winograd_choice import MAX_TILES, Choice, choose
from darknet_py.device.cpu.conv.winograd_tiles import (
    Tiling,
    input_tile,
    make_tiling,
    pixels_ahead,
    store_tile,
    whole_tile,
)
from darknet_py.device.cpu.conv.winograd_weights import Weights, cells_at, plain_taps, prepare_weights
from darknet_py.device.cpu.ops.blas import transpose
from darknet_py.device.cpu.runtime.launch import Kernel, Offset, Task, span, workspace
from darknet_py.device.threads import get_threads

CACHED_FLOATS = 1 << 22  # of input and output. Prefetching fewer than these costs more than it saves


class Products(NamedTuple):
    multiply: int  # the address of one of batched.ROUTINES
    format: Format
    factors: Floats  # of a scaled format, [group][channel]
    depth: int  # words in a row of V


class Blocking(NamedTuple):
    """Task `part` takes one block of tiles, one slab of the groups and one slab of the filters."""

    group_slabs: int
    filter_slabs: int
    # Its scratch has a slot for each point, and one more. V[point] lies in slot point + 1, unless it is shared,
    # and M[point] overwrites V[point - 1], which is still in the cache. A spare array follows.
    slot: int
    v_tile_stride: int
    m_tile_stride: int
    prefetches: int  # its products fetch the input and the output of later tiles


@routine()
def _transform_tile(
    source: Tile, v: Floats, point_stride: int, spare: Floats, tiling: Tiling, products: Products, group: int,
    channels: int,
) -> None:  # fmt: skip
    """Into a row of each point of V. A scaled format goes by way of the scratch `spare`."""
    if products.format.row_converter:
        transform_input(tiling.variant, source, whole_tile(spare, tiling.n, channels + LINE, 0), channels)
        factors = products.factors + group * channels
        convert_rows(products.format, spare, channels + LINE, factors, v, point_stride, tiling.n * tiling.n, channels)
    else:
        transform_input(tiling.variant, source, whole_tile(v, tiling.n, point_stride, 0), channels)


@Kernel
def _transform_inputs(
    task: Task, x: Floats, pitch: int, v: Matrices, conv: Conv, tiling: Tiling, products: Products
) -> None:
    """A V for all the tasks of `_convolve`. Its points are counted through all groups."""
    channels = conv.input.c // conv.groups
    first, last = span(conv.groups * tiling.tiles, task.part, task.parts)
    for i in range(first, last):
        group, tile = divmod(i, tiling.tiles)
        source = input_tile(x + group * channels, pitch, conv, tiling, tile)
        row = v.data + group * tiling.n * tiling.n * v.point_stride + tile * v.row_stride
        _transform_tile(source, row, v.point_stride, task.scratch, tiling, products, group, channels)


@Kernel
def _convolve(
    task: Task, x: Floats, shared: Matrices, weights: Weights, y: Floats, conv: Conv, tiling: Tiling,
    products: Products, blocking: Blocking, s: Store, layout: Layout,
) -> None:  # fmt: skip
    """If `shared` has strides, it is V. Otherwise each task transforms its own part of x."""
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    points = tiling.n * tiling.n
    rest, filter_slab = divmod(task.part, blocking.filter_slabs)
    block, group_slab = divmod(rest, blocking.group_slabs)
    first_tile, end_tile = span(tiling.tiles, block, task.parts // (blocking.group_slabs * blocking.filter_slabs))
    first_group, end_group = span(conv.groups, group_slab, blocking.group_slabs)
    first_panel, end_panel = span((filters + PANEL - 1) // PANEL, filter_slab, blocking.filter_slabs)
    tiles = end_tile - first_tile
    width = min(filters, end_panel * PANEL) - first_panel * PANEL
    slots = task.scratch
    spare = slots + (points + 1) * blocking.slot  # a tile before it is converted or pooled
    next_x, next_y = Upcoming(x, 0), Upcoming(y, 0)
    if blocking.prefetches:
        step = tiling.m * conv.window.stride_x
        next_x = pixels_ahead(x, conv.input, conv, tiling, step, end_tile, tiles)
    if blocking.prefetches and not layout.maxpool:
        next_y = pixels_ahead(y, conv.output, conv, tiling, tiling.m, first_tile, tiles)

    for group in range(first_group, end_group):
        if shared.point_stride:
            start = group * points * shared.point_stride + first_tile * shared.row_stride
            v = Matrices(shared.data + start, shared.point_stride, shared.row_stride, 0)
        else:
            v = Matrices(slots + blocking.slot, blocking.slot, blocking.v_tile_stride, 0)
            for t in range(tiles):
                source = input_tile(x + group * channels, layout.x_pitch, conv, tiling, first_tile + t)
                row = v.data + t * v.row_stride
                _transform_tile(source, row, v.point_stride, spare, tiling, products, group, channels)

        slab = cells_at(weights, group, first_panel, 0)
        u = Matrices(slab.data, slab.cell_stride, slab.channel_stride, weights.panel_stride)
        m = Matrices(slots, blocking.slot, blocking.m_tile_stride, PANEL)
        batch = Batch(products.format, v, u, m, points, tiles, width, products.depth, next_x, next_y)
        multiply_by(products.multiply, batch)

        first_filter = group * filters + first_panel * PANEL
        slab_store = store_from(s, first_filter, 0)
        for t in range(tiles):
            source = whole_tile(slots + t * blocking.m_tile_stride, tiling.n, blocking.slot, 0)
            store_tile(source, y + first_filter, spare, conv, tiling, first_tile + t, width, slab_store, layout)


def _share_out(conv: Conv, tiling: Tiling, format: Format) -> tuple[int, int, int]:
    """The numbers of blocks of tiles, of slabs of groups and of slabs of filters."""
    threads = get_threads()
    panels = ceil_div(conv.output.c // conv.groups, PANEL)
    # Speed is flat around these sizes. Smaller blocks read the weights too often, and larger ones leave the cache.
    if conv.input.c // conv.groups <= 64:
        most = MAX_TILES * 2 // 3
    else:
        most = MAX_TILES if format == FLOAT32 else MAX_TILES * 3 // 2  # a faster product needs its weights sooner
    blocks = ceil_div(tiling.tiles, most)
    # With too few blocks to go round, threads share out the groups, and then the filters too.
    group_slabs = min(conv.groups, max(1, threads // blocks))
    filter_slabs = min(panels, max(1, threads // (blocks * group_slabs)))
    filter_slabs = ceil_div(panels, ceil_div(panels, filter_slabs))  # the fewest that are no wider
    slabs = group_slabs * filter_slabs
    blocks = min(ceil_div(blocks * slabs, threads) * threads // slabs, tiling.tiles)  # the same for every thread
    return blocks, group_slabs, filter_slabs


def _row_stride(floats: int) -> int:
    """Rows of a vector or more start on whole vectors. Rows a power of two apart would share a few cache sets."""
    if floats % 256 == 0:
        return odd_lines(floats)
    return floats if floats < LANES else ceil_div(floats, LANES) * LANES


def _shared_inputs(p: Forward, tiling: Tiling, products: Products, tile_stride: int, scratch: int) -> Matrices:
    point_stride = odd_lines(tiling.tiles * tile_stride)
    v = Matrices(workspace(p.conv.groups * tiling.n**2 * point_stride), point_stride, tile_stride, 0)
    tasks = min(get_threads(), p.conv.groups * tiling.tiles)
    _transform_inputs(tasks, p.x, p.layout.x_pitch, v, p.conv, tiling, products, scratch=scratch)
    return v


def convolve(p: Forward, taps: Callable[[], Weights], choice: Choice) -> None:
    assert choice.variant
    conv, channels = p.conv, p.conv.input.c // p.conv.groups
    if choice.on_the_fly:
        winograd_on_the_fly.forward(p, lambda: taps().data)
        return
    tiling = make_tiling(conv, choice.variant)
    weights, factors = prepare_weights(taps, conv, tiling, choice, p.cache)
    blocks, group_slabs, filter_slabs = _share_out(conv, tiling, choice.format)
    tiles = ceil_div(tiling.tiles, blocks)
    products = Products(batched.ROUTINES[choice.format], choice.format, factors, words(choice.format, channels))
    filters = conv.output.c // conv.groups
    width = min(filters, ceil_div(ceil_div(filters, PANEL), filter_slabs) * PANEL)
    v_tile_stride = _row_stride(channels) if choice.format == FLOAT32 else scaled.row_words(choice.format, channels)
    m_tile_stride = _row_stride(max(width, LANES))
    spare = tiling.n**2 * max(channels + LINE, width) + LINE
    if filter_slabs > 1:  # each would repeat the input's transform
        shared = _shared_inputs(p, tiling, products, v_tile_stride, spare)
        slot = odd_lines(tiles * m_tile_stride)
    else:
        shared = Matrices(None, 0, 0, 0)  # type: ignore[arg-type]
        slot = odd_lines(tiles * max(v_tile_stride, m_tile_stride))
    is_dense = (p.layout.x_pitch, p.layout.y_pitch) == (conv.input.c, conv.output.c)
    takes_whole_pixels = is_dense and conv.groups == filter_slabs == 1
    prefetches = takes_whole_pixels and conv.input.size + conv.output.size > CACHED_FLOATS
    blocking = Blocking(group_slabs, filter_slabs, slot, v_tile_stride, m_tile_stride, prefetches)
    scratch = (tiling.n**2 + 1) * slot + spare
    tasks = blocks * group_slabs * filter_slabs
    _convolve(tasks, p.x, shared, weights, p.y, conv, tiling, products, blocking, p.store, p.layout, scratch=scratch)


def forward_choice(p: Forward) -> Choice:
    return choose(p.conv, cached=p.cache is not None, use_int16=p.int16)


def suits(p: Forward) -> bool:
    return forward_choice(p).variant is not None


def takes_layout(p: Forward) -> bool:
    """Pooling needs tiles with even sides."""
    variant = forward_choice(p).variant
    return not p.layout.maxpool or (variant is not None and variant.m % 2 == 0)


def forward(p: Forward) -> None:
    convolve(p, lambda: plain_taps(p.weights, p.conv), forward_choice(p))


def _transposed(conv: Conv) -> Conv:
    """The input's delta is itself a convolution: of the output's delta, with the window turned round."""
    return Conv(conv.output, conv.input, conv.window._replace(pad=conv.window.size - 1 - conv.window.pad), conv.groups)


def _backward_choice(conv: Conv) -> Choice:
    return choose(_transposed(conv), cached=False, gradient=True)


def suits_backward(conv: Conv) -> bool:
    return conv.window.stride_x == 1 and _backward_choice(conv).variant is not None


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None) -> None:
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    cells, tap_stride = conv.window.size**2, channels * conv.output.c

    def taps() -> Weights:
        swapped = workspace(weights.size)  # [tap][filter][channel], to be read from the last tap to the first
        transpose(weights, swapped, cells, channels, conv.output.c)
        last_tap: Any = Offset(swapped, (cells - 1) * tap_stride)
        return Weights(last_tap, filters * channels, PANEL, -tap_stride, channels)

    transposed = _transposed(conv)
    problem = Forward(delta, None, x_delta, transposed, make_store(accumulate=add), dense(transposed))
    choice = _backward_choice(conv)
    if choice.on_the_fly:
        winograd_on_the_fly.backward(problem, weights)
    else:
        convolve(problem, taps, choice)
