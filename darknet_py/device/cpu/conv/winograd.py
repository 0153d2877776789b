"""Convolution by Winograd's algorithm, in up to five times fewer multiplications.

The output is cut into tiles. Transformed, a tile is n x n points, and at each point the convolution is a plain matrix
product. In the letters of Lavin and Gray's paper:

    V[point][tile][channel]    the transformed input
    U[point][channel][filter]  the transformed weights
    M[point][tile][filter]     V @ U, which is transformed back into the output

A task takes a block of tiles through all three steps while they are in its cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import Conv, View, WeightCache, view
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, LINE, odd_lines
from darknet_py.device.cpu.conv import scaled
from darknet_py.device.cpu.conv.epilogue import Store, activate_block, make_store, raw_store, store_from
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, TRAILER, Depth, Format, Matrix, Panel, multiply_panel
from darknet_py.device.cpu.conv.problem import Forward, Layout, dense
from darknet_py.device.cpu.conv.scaled import convert_panel, convert_rows, words
from darknet_py.device.cpu.conv.transforms import Cells, Tile, transform_input, transform_output, transform_weights
from darknet_py.device.cpu.conv.winograd_choice import CHUNK, MAX_TILES, Choice, choose
from darknet_py.device.cpu.conv.winograd_tiles import Tiling, image_tile, make_tiling, whole_tile
from darknet_py.device.cpu.ops.blas import copy, transpose
from darknet_py.device.cpu.ops.pooling import maxpool_2x2
from darknet_py.device.cpu.runtime.launch import Kernel, Offset, Task, packed_weights, parts_for, span, workspace
from darknet_py.device.threads import get_threads

M_PANELS = max(1, 64 // PANEL)  # that are multiplied before their part of M is transformed back
M_WIDTH = M_PANELS * PANEL


class Weights(NamedTuple):
    """An array [group][panel of filters][cell][channel][filter], where the cells are taps or points."""

    data: Floats
    group_stride: int
    panel_stride: int
    cell_stride: int
    channel_stride: int


class Products(NamedTuple):
    format: Format
    factors: Floats  # of a scaled format, [group][channel]
    on_the_fly: int
    depth: int  # words in a row of V


class Blocking(NamedTuple):
    """Task `part` takes one block of tiles, one slab of the groups and one slab of the filters."""

    group_slabs: int
    filter_slabs: int
    # Its scratch holds V, then M, then a spare array, each with the points as its first axis.
    v_point_stride: int
    v_tile_stride: int
    m_point_stride: int
    chunk_point_stride: int  # of the spare array when that is a chunk of U


@inline
def _cells(weights: Weights, group: int, panel: int, channel: int) -> Cells:
    start = group * weights.group_stride + panel * weights.panel_stride + channel * weights.channel_stride
    return Cells(weights.data + start, weights.cell_stride, weights.channel_stride)


@inline
def _multiply(
    v: Floats, u: Floats, m: Floats, weights: Weights, points: int, tiles: int, filters: int, products: Products,
    blocking: Blocking, s: Store,
) -> None:  # fmt: skip
    """M = V @ U for up to M_WIDTH filters, whose transformed weights start at u."""
    for point in range(points):
        a = Matrix(v + point * blocking.v_point_stride, blocking.v_tile_stride, 1)
        for j in range(0, filters, PANEL):
            panel = u + j // PANEL * weights.panel_stride + point * weights.cell_stride
            if j + PANEL < filters:
                following = panel + weights.panel_stride
            elif point + 1 < points:
                following = u + (point + 1) * weights.cell_stride
            else:
                following = u + M_PANELS * weights.panel_stride
            b = Panel(panel, weights.channel_stride, following, weights.channel_stride)
            c = m + point * blocking.m_point_stride + j
            width, depth = min(PANEL, filters - j), Depth(products.depth, 1, 0)
            multiply_panel(products.format, a, b, c, M_WIDTH, tiles, width, depth, raw_store(s, 0))


@inline
def _multiply_on_the_fly(
    v: Floats, taps: Cells, u: Floats, m: Floats, tiling: Tiling, tiles: int, channels: int, filters: int,
    blocking: Blocking, s: Store,
) -> None:  # fmt: skip
    """M = V @ U for one panel, whose weights are transformed into the scratch u a chunk of channels at a time."""
    points = tiling.n * tiling.n
    # Each point's product prefetches its share of the next chunk's taps, if those lie together.
    share = (taps.channel_stride + points - 1) // points if taps.cell_stride == PANEL else 0
    for first in range(0, channels, CHUNK):
        count = min(CHUNK, channels - first)
        chunk = Cells(taps.data + first * taps.channel_stride, taps.cell_stride, taps.channel_stride)
        transform_weights(tiling.variant, chunk, Cells(u, blocking.chunk_point_stride, PANEL), count, filters)
        following = chunk.data + count * taps.channel_stride
        for point in range(points):
            a = Matrix(v + point * blocking.v_point_stride + first, blocking.v_tile_stride, 1)
            b = Panel(u + point * blocking.chunk_point_stride, PANEL, following + point * share * count, share)
            c = m + point * blocking.m_point_stride
            multiply_panel(FLOAT32, a, b, c, M_WIDTH, tiles, filters, Depth(count, 1, 0), raw_store(s, first > 0))


@inline
def _store_tile(
    source: Tile, target: Tile, spare: Floats, tiling: Tiling, filters: int, s: Store, maxpool: int
) -> None:
    """Transform back. With `maxpool`, the tile goes to the scratch `spare`, and is pooled from there."""
    whole = whole_tile(spare, tiling.m, M_WIDTH, 0) if maxpool else target
    transform_output(tiling.variant, source, whole, filters, s)
    if s.activation:
        for row in range(min(tiling.m, whole.bottom)):
            pixels = min(tiling.m, whole.right)
            activate_block(whole.corner + row * whole.row_stride, s, pixels, whole.column_stride, filters)
    if maxpool:
        for row in range(min(tiling.m // 2, target.bottom)):
            maxpool_2x2(
                spare + 2 * row * whole.row_stride, whole.row_stride, M_WIDTH, target.corner + row * target.row_stride,
                target.column_stride, min(tiling.m // 2, target.right), filters,
            )  # fmt: skip


@Kernel
def _convolve(
    task: Task, x: Floats, weights: Weights, y: Floats, conv: Conv, tiling: Tiling, products: Products,
    blocking: Blocking, s: Store, layout: Layout,
) -> None:  # fmt: skip
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    points = tiling.n * tiling.n
    rest, filter_slab = divmod(task.part, blocking.filter_slabs)
    block, group_slab = divmod(rest, blocking.group_slabs)
    first_tile, end_tile = span(tiling.tiles, block, task.parts // (blocking.group_slabs * blocking.filter_slabs))
    first_group, end_group = span(conv.groups, group_slab, blocking.group_slabs)
    first_panel, end_panel = span((filters + PANEL - 1) // PANEL, filter_slab, blocking.filter_slabs)
    tiles = end_tile - first_tile

    v = task.scratch
    m = v + points * blocking.v_point_stride
    spare = m + points * blocking.m_point_stride  # a tile before it is converted or pooled, or a chunk of U
    pool = 2 if layout.maxpool else 1
    x_shape = Shape(conv.input.n, conv.input.h, conv.input.w, layout.x_pitch)
    y_shape = Shape(conv.output.n, conv.output.h // pool, conv.output.w // pool, layout.y_pitch)

    for group in range(first_group, end_group):
        for t in range(tiles):
            step = tiling.m * conv.window.stride_x
            source = image_tile(x + group * channels, x_shape, conv, tiling.m, first_tile + t, step, conv.window.pad)
            row = v + t * blocking.v_tile_stride
            if products.format.row_converter:
                transform_input(tiling.variant, source, whole_tile(spare, tiling.n, channels + LINE, 0), channels)
                convert_rows(
                    products.format, spare, channels + LINE, products.factors + group * channels, row,
                    blocking.v_point_stride, points, channels,
                )  # fmt: skip
            else:
                target = whole_tile(row, tiling.n, blocking.v_point_stride, blocking.v_tile_stride)
                transform_input(tiling.variant, source, target, channels)

        for panel in range(first_panel, end_panel, M_PANELS):
            width = min(filters, min(panel + M_PANELS, end_panel) * PANEL) - panel * PANEL
            if products.on_the_fly:
                for j in range(0, width, PANEL):
                    taps = _cells(weights, group, panel + j // PANEL, 0)
                    count = min(PANEL, width - j)
                    _multiply_on_the_fly(v, taps, spare, m + j, tiling, tiles, channels, count, blocking, s)
            else:
                u = _cells(weights, group, panel, 0).data
                _multiply(v, u, m, weights, points, tiles, width, products, blocking, s)

            first_filter = group * filters + panel * PANEL
            for t in range(tiles):
                source = whole_tile(m + t * M_WIDTH, tiling.n, blocking.m_point_stride, 0)
                target = image_tile(y + first_filter, y_shape, conv, tiling.m, first_tile + t, tiling.m // pool, 0)
                _store_tile(source, target, spare, tiling, width, store_from(s, first_filter, 0), layout.maxpool)


@Kernel
def _transform_weights(
    task: Task, taps: Weights, u: Weights, variant: int, groups: int, channels: int, filters: int
) -> None:
    panels = (filters + PANEL - 1) // PANEL
    first, last = span(groups * panels * channels, task.part, task.parts)
    while first < last:
        group, panel, channel = first // channels // panels, first // channels % panels, first % channels
        count = min(channels - channel, last - first)
        source, target = _cells(taps, group, panel, channel), _cells(u, group, panel, channel)
        transform_weights(variant, source, target, count, min(PANEL, filters - panel * PANEL))
        first += count


@Kernel
def _convert_weights(
    task: Task, format: Format, u: Weights, factors: Floats, converted: Weights, groups: int, panels: int, points: int,
    channels: int,
) -> None:  # fmt: skip
    first, last = span(groups * panels * points, task.part, task.parts)
    for i in range(first, last):
        panel, point = divmod(i, points)  # the panel is counted through all groups
        source = u.data + panel * u.panel_stride + point * u.cell_stride
        target = converted.data + panel * converted.panel_stride + point * converted.cell_stride
        width = u.channel_stride
        convert_panel(format, source, factors + panel // panels * channels, target, width, channels, width)


def _u_layout(conv: Conv, tiling: Tiling, rows: int) -> Weights:
    """Of transformed weights with so many rows at each point, in the order in which the products read them."""
    filters = conv.output.c // conv.groups
    width = min(PANEL, ceil_div(filters, LANES) * LANES)  # a narrow group's panel would be mostly padding
    point_stride = odd_lines(rows * width)
    panel_stride = tiling.n**2 * point_stride
    return Weights(None, ceil_div(filters, PANEL) * panel_stride, panel_stride, point_stride, width)  # type: ignore[arg-type]


def _prepare_weights(
    taps: Callable[[], Weights], conv: Conv, tiling: Tiling, choice: Choice, cache: WeightCache | None
) -> tuple[Weights, Any]:
    """The weights and their factors. `taps` launches whatever it takes to get the plain weights, and is called only
    when they are needed."""
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    if choice.on_the_fly:
        streams = filters % PANEL == 0 and conv.groups == 1
        return _streaming_taps(taps, conv, cache) if cache and streams else taps(), None
    u = _u_layout(conv, tiling, channels)
    floats = conv.groups * u.group_stride
    key = "winograd", tiling.variant, conv.weights, choice.format

    def transform(plain: Weights, data: Any) -> None:
        _transform_weights(
            parts_for(floats), plain, u._replace(data=data), tiling.variant, conv.groups, channels, filters
        )

    if choice.format == FLOAT32:
        return u._replace(data=packed_weights(cache, key, floats, lambda data: transform(taps(), data))), None
    converted = _u_layout(conv, tiling, words(choice.format, channels) + TRAILER)
    end = conv.groups * converted.group_stride  # the factors follow

    def convert(data: Any) -> None:
        plain = taps()
        factors = Offset(data, end)
        scaled.find_factors(
            Matrix(plain.data, plain.channel_stride, 1), factors, channels, filters, conv.groups, plain.group_stride,
            conv.window.size**2, plain.cell_stride,
        )  # fmt: skip
        transformed: Any = workspace(floats)
        transform(plain, transformed)
        arrays = u._replace(data=transformed), factors, converted._replace(data=data)
        sizes = conv.groups, ceil_div(filters, PANEL), tiling.n**2, channels
        _convert_weights(parts_for(floats), choice.format, *arrays, *sizes)

    packed = packed_weights(cache, key, end + conv.input.c, convert)
    return converted._replace(data=packed), Offset(packed, end)


def _streaming_taps(taps: Callable[[], Weights], conv: Conv, cache: WeightCache) -> Weights:
    """The plain weights as [panel][channel][tap][PANEL], so that they are read from memory in one run."""
    block = Shape(conv.output.c // PANEL, conv.input.c, conv.window.size**2, PANEL)

    def pack(packed: Any) -> None:
        plain: Any = taps()
        copy(plain.data, packed, View(0, PANEL, plain.channel_stride, plain.cell_stride), view(block), block)

    packed = packed_weights(cache, ("taps", conv.weights), block.size, pack)
    return Weights(packed, 0, block.flat.c, PANEL, block.w * PANEL)


def _share_out(conv: Conv, tiling: Tiling, on_the_fly: bool) -> tuple[int, int, int]:
    """The numbers of blocks of tiles, of slabs of groups and of slabs of filters."""
    threads = get_threads()
    panels = ceil_div(conv.output.c // conv.groups, PANEL)
    # Speed is flat around these sizes. Smaller blocks read the weights too often, and larger ones leave the cache.
    few_channels = conv.input.c // conv.groups <= 64 and not on_the_fly
    blocks = ceil_div(tiling.tiles, MAX_TILES * 2 // 3 if few_channels else MAX_TILES)
    # With too few blocks to go round, threads share out the groups, and then the filters too.
    group_slabs = min(conv.groups, max(1, threads // blocks))
    filter_slabs = min(panels, max(1, threads // (blocks * group_slabs)))
    slabs = group_slabs * filter_slabs
    blocks = min(ceil_div(blocks * slabs, threads) * threads // slabs, tiling.tiles)  # the same for every thread
    return blocks, group_slabs, filter_slabs


def convolve(p: Forward, taps: Callable[[], Weights], choice: Choice) -> None:
    assert choice.variant
    conv, channels = p.conv, p.conv.input.c // p.conv.groups
    tiling = make_tiling(conv, choice.variant)
    weights, factors = _prepare_weights(taps, conv, tiling, choice, p.cache)
    blocks, group_slabs, filter_slabs = _share_out(conv, tiling, choice.on_the_fly)
    tiles = ceil_div(tiling.tiles, blocks)
    products = Products(choice.format, factors, choice.on_the_fly, words(choice.format, channels))
    if choice.format == FLOAT32:
        v_tile_stride = odd_lines(channels) if channels % 256 == 0 else channels
        spare_stride = odd_lines(CHUNK * PANEL) if choice.on_the_fly else M_WIDTH
    else:
        v_tile_stride = scaled.row_words(choice.format, channels)
        spare_stride = max(channels + LINE, M_WIDTH)
    blocking = Blocking(
        group_slabs=group_slabs,
        filter_slabs=filter_slabs,
        v_point_stride=odd_lines(tiles * v_tile_stride),
        v_tile_stride=v_tile_stride,
        m_point_stride=odd_lines(tiles * M_WIDTH),
        chunk_point_stride=spare_stride,
    )
    scratch = tiling.n**2 * (blocking.v_point_stride + blocking.m_point_stride + spare_stride) + LINE
    tasks = blocks * group_slabs * filter_slabs
    _convolve(tasks, p.x, weights, p.y, conv, tiling, products, blocking, p.store, p.layout, scratch=scratch)


def plain_taps(weights: Any, conv: Conv) -> Weights:
    channels = conv.input.c // conv.groups
    return Weights(weights, conv.output.c // conv.groups, PANEL, channels * conv.output.c, conv.output.c)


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
    convolve(problem, taps, _backward_choice(conv))
