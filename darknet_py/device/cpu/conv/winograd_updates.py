"""The weights' delta by Winograd's algorithm.

With V[point][tile][channel] the transformed input and D[point][tile][filter] the transformed delta of the output, the
transformed delta of the weights is U[point] = transpose(V[point]) @ D[point]: a sum over the tiles. A task keeps a slab
of U in its cache, and at the end transforms it back.

In a narrow layer each task transforms its own tiles, a block at a time. In a wide one every slab would repeat that, so
one launch transforms a block for all of them.
"""

from typing import NamedTuple

from darknet_py.arrays import Host, ceil_div
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LINE, odd_lines
from darknet_py.device.cpu.conv.batched import Batch, Matrices, multiply_transposed
from darknet_py.device.cpu.conv.epilogue import Store, make_store
from darknet_py.device.cpu.conv.gemm import Upcoming
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, TILE_ROWS
from darknet_py.device.cpu.conv.transforms import transform_delta, transform_input, transform_updates
from darknet_py.device.cpu.conv.winograd_choice import choose_for_updates
from darknet_py.device.cpu.conv.winograd_tiles import Tiling, image_tile, input_tile, make_tiling, whole_tile
from darknet_py.device.cpu.ops.blas import sum_parts
from darknet_py.device.cpu.runtime.launch import Kernel, Task, span, workspace
from darknet_py.device.threads import get_threads

BLOCK = 64  # tiles at a time
SLABS = 128, 64, 32  # channels, and filters, of a task
WIDE = 128  # channels, from which on slabs share their transforms
SHARED_BLOCK = 128  # tiles at a time then, which the last-level cache can hold
SHARED_SLABS = (48, 32, 16) if PANEL > LINE else (16,)  # and the channels of a task
U_FLOATS = 1 << 16  # of a task that takes several panels, because long rows of the weights are quicker to reach


class Slabs(NamedTuple):
    """Task `part` takes one share of the tiles, one group, one slab of its channels and one slab of its filters."""

    shares: int
    channel_slabs: int
    filter_slabs: int


class Strides(NamedTuple):
    """Of one slab of V, of one panel of D, and of a task's U."""

    v_point: int
    v_tile: int
    d_point: int
    u_point: int
    u_row: int


class Block(NamedTuple):
    """Some of the tiles."""

    start: int
    tiles: int


@inline
def _transform_inputs(
    x: Floats, v: Floats, conv: Conv, tiling: Tiling, block: Block, channels: int, strides: Strides
) -> None:
    for t in range(block.tiles):
        source = input_tile(x, conv.input.c, conv, tiling, block.start + t)
        target = whole_tile(v + t * strides.v_tile, tiling.n, strides.v_point, strides.v_tile)
        transform_input(tiling.variant, source, target, channels)


@inline
def _transform_deltas(
    delta: Floats, d: Floats, conv: Conv, tiling: Tiling, block: Block, filters: int, strides: Strides
) -> None:
    for t in range(block.tiles):
        source = image_tile(delta, conv.output, conv, tiling.m, block.start + t, tiling.m, 0)
        transform_delta(tiling.variant, source, whole_tile(d + t * PANEL, tiling.n, strides.d_point, PANEL), filters)


@inline
def _multiply(
    v: Floats, d: Floats, u: Floats, points: int, channels: int, filters: int, tiles: int, strides: Strides,
    accumulate: int,
) -> None:  # fmt: skip
    """For one slab of the channels."""
    a = Matrices(v, strides.v_point, strides.v_tile, 0)
    b = Matrices(d, strides.d_point, PANEL, points * strides.d_point)
    c = Matrices(u, strides.u_point, strides.u_row, PANEL)
    nothing = Upcoming(v, 0)
    multiply_transposed(Batch(FLOAT32, a, b, c, points, channels, filters, tiles, nothing, nothing), accumulate)


@inline
def _transform_back(
    u: Floats, sums: Floats, conv: Conv, tiling: Tiling, channels: int, filters: int, strides: Strides, s: Store
) -> None:
    tap_stride = conv.input.c // conv.groups * conv.output.c
    for row in range(channels):
        source = whole_tile(u + row * strides.u_row, tiling.n, strides.u_point, strides.u_row)
        target = whole_tile(sums + row * conv.output.c, conv.window.size, tap_stride, conv.output.c)
        transform_updates(tiling.variant, source, target, filters, s)


@Kernel
def _updates(
    task: Task, x: Floats, delta: Floats, sums: Floats, conv: Conv, tiling: Tiling, slabs: Slabs, strides: Strides,
    s: Store,
) -> None:  # fmt: skip
    """Each share of the tiles has sums of its own. The scratch holds V, then D, then U for each panel of filters."""
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    points, size = tiling.n * tiling.n, conv.window.size
    rest, filter_slab = divmod(task.part, slabs.filter_slabs)
    rest, channel_slab = divmod(rest, slabs.channel_slabs)
    share, group = divmod(rest, conv.groups)
    first_tile, end_tile = span(tiling.tiles, share, slabs.shares)
    first_panel, end_panel = span((filters + PANEL - 1) // PANEL, filter_slab, slabs.filter_slabs)
    first_line, end_line = span((channels + LINE - 1) // LINE, channel_slab, slabs.channel_slabs)
    first_channel = first_line * LINE
    rows = min(end_line * LINE, channels) - first_channel  # of this task's U

    v = task.scratch
    d = v + points * strides.v_point
    all_u = d + points * strides.d_point
    x = x + group * channels + first_channel
    sums = sums + (share * size * size * channels + first_channel) * conv.output.c

    blocks = (end_tile - first_tile + BLOCK - 1) // BLOCK
    for i in range(blocks):
        start, end = span(end_tile - first_tile, i, blocks)
        block = Block(first_tile + start, end - start)
        _transform_inputs(x, v, conv, tiling, block, rows, strides)
        for panel in range(first_panel, end_panel):
            first_filter = group * filters + panel * PANEL
            width = min(PANEL, filters - panel * PANEL)
            u = all_u + (panel - first_panel) * points * strides.u_point
            _transform_deltas(delta + first_filter, d, conv, tiling, block, width, strides)
            _multiply(v, d, u, points, rows, width, block.tiles, strides, int(i > 0))
            if i == blocks - 1:
                _transform_back(u, sums + first_filter, conv, tiling, rows, width, strides, s)


@Kernel
def _transform_block(
    task: Task, x: Floats, delta: Floats, v: Floats, d: Floats, conv: Conv, tiling: Tiling, block: Block, slab: int,
    strides: Strides,
) -> None:  # fmt: skip
    """Into V for each slab of so many channels, and D for each panel."""
    points = tiling.n * tiling.n
    first, last = span(block.tiles, task.part, task.parts)
    share = Block(block.start + first, last - first)
    for c in range(0, conv.input.c, slab):
        target = v + c // slab * points * strides.v_point + first * strides.v_tile
        _transform_inputs(x + c, target, conv, tiling, share, min(slab, conv.input.c - c), strides)
    for j in range(0, conv.output.c, PANEL):
        target = d + j // PANEL * points * strides.d_point + first * PANEL
        _transform_deltas(delta + j, target, conv, tiling, share, min(PANEL, conv.output.c - j), strides)


@Kernel
def _multiply_block(
    task: Task, v: Floats, d: Floats, sums: Floats, conv: Conv, tiling: Tiling, tiles: int, slab: int, strides: Strides,
    s: Store,
) -> None:  # fmt: skip
    """A task takes one slab of the channels, and as many filters as a row of its U has."""
    points = tiling.n * tiling.n
    filter_slab, channel_slab = divmod(task.part, (conv.input.c + slab - 1) // slab)
    panel = filter_slab * strides.u_row // PANEL
    rows, width = min(slab, conv.input.c - channel_slab * slab), min(strides.u_row, conv.output.c - panel * PANEL)
    u = task.scratch
    own_v, own_d = v + channel_slab * points * strides.v_point, d + panel * points * strides.d_point
    _multiply(own_v, own_d, u, points, rows, width, tiles, strides, 0)
    corner = sums + channel_slab * slab * conv.output.c + panel * PANEL
    _transform_back(u, corner, conv, tiling, rows, width, strides, s)


def suits(conv: Conv) -> bool:
    return choose_for_updates(conv).variant is not None


def _share_out(conv: Conv, tiles: int) -> Slabs:
    """Narrow slabs repeat more transforms, so they are taken only to give every thread a task."""
    threads = get_threads()
    for slab in SLABS:
        channel_slabs = ceil_div(conv.input.c // conv.groups, slab)
        filter_slabs = ceil_div(conv.output.c // conv.groups, max(slab, PANEL))
        tasks = conv.groups * channel_slabs * filter_slabs
        shares = max(1, min(ceil_div(2 * threads, tasks), tiles // BLOCK))
        if shares * tasks >= threads:
            break
    return Slabs(shares, channel_slabs, filter_slabs)


def _strides(tiles: int, rows: int, width: int) -> Strides:
    v_tile = odd_lines(rows)
    return Strides(odd_lines(tiles * v_tile), v_tile, odd_lines(tiles * PANEL), odd_lines(rows * width), width)


def _narrow_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv, tiling: Tiling, slabs: Slabs) -> None:
    shares, channel_slabs, filter_slabs = slabs
    rows = ceil_div(ceil_div(conv.input.c // conv.groups, LINE), channel_slabs) * LINE
    panels = ceil_div(ceil_div(conv.output.c // conv.groups, PANEL), filter_slabs)
    strides = _strides(min(BLOCK, tiling.tiles), rows, PANEL)
    scratch = tiling.n**2 * (strides.v_point + strides.d_point + panels * strides.u_point) + LINE
    sums = workspace(shares * weight_updates.size) if shares > 1 else weight_updates
    tasks = shares * conv.groups * channel_slabs * filter_slabs
    _updates(tasks, x, delta, sums, conv, tiling, slabs, strides, make_store(accumulate=shares == 1), scratch=scratch)
    if shares > 1:
        sum_parts(sums, weight_updates, shares, weight_updates.size, add=True)


def _wide_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv, tiling: Tiling) -> None:
    threads, points = get_threads(), tiling.n**2
    panels = ceil_div(conv.output.c, PANEL)

    def longest_queue(slab: int) -> int:
        return ceil_div(ceil_div(conv.input.c, slab) * panels, threads) * (slab + TILE_ROWS)

    slab = min(SHARED_SLABS, key=longest_queue)
    slabs = ceil_div(conv.input.c, slab)
    most = ceil_div(tiling.tiles, ceil_div(tiling.tiles, SHARED_BLOCK))
    own_panels = min(U_FLOATS // (points * slab * PANEL), slabs * panels // (4 * threads), panels)
    width = max(1, own_panels) * PANEL
    strides = _strides(most, slab, width)
    tasks = slabs * ceil_div(conv.output.c, width)
    v, d = workspace(slabs * points * strides.v_point), workspace(panels * points * strides.d_point)
    s, scratch = make_store(accumulate=True), points * strides.u_point + LINE
    for start in range(0, tiling.tiles, most):
        tiles = min(most, tiling.tiles - start)
        _transform_block(min(tiles, threads), x, delta, v, d, conv, tiling, Block(start, tiles), slab, strides)
        _multiply_block(tasks, v, d, weight_updates, conv, tiling, tiles, slab, strides, s, scratch=scratch)


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    variant = choose_for_updates(conv).variant
    assert variant
    tiling = make_tiling(conv, variant)
    slabs = _share_out(conv, tiling.tiles)
    if conv.groups == 1 and conv.input.c >= WIDE and slabs.channel_slabs * slabs.filter_slabs > 2:
        _wide_updates(x, delta, weight_updates, conv, tiling)
    else:
        _narrow_updates(x, delta, weight_updates, conv, tiling, slabs)
