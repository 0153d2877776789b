"""The weights' delta by Winograd's algorithm.

With V[point][tile][channel] the transformed input and D[point][tile][filter] the transformed delta of the output, the
transformed delta of the weights is U[point] = transpose(V[point]) @ D[point]: a sum over the tiles. A task keeps a slab
of U in its cache, adds blocks of tiles to it, and at the end transforms it back.
"""

from typing import NamedTuple

from darknet_py.arrays import Host, ceil_div
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.codegen.simd import LINE, odd_lines
from darknet_py.device.cpu.conv.epilogue import Store, make_store, raw_store
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, Depth, Matrix, Panel, multiply_panel
from darknet_py.device.cpu.conv.transforms import transform_delta, transform_input, transform_updates
from darknet_py.device.cpu.conv.winograd_choice import choose_for_updates
from darknet_py.device.cpu.conv.winograd_tiles import Tiling, image_tile, input_tile, make_tiling, whole_tile
from darknet_py.device.cpu.ops.blas import sum_parts
from darknet_py.device.cpu.runtime.launch import Kernel, Task, span, workspace
from darknet_py.device.threads import get_threads

BLOCK = 64  # tiles at a time
SLABS = 128, 64, 32  # channels, and filters, of a task


class Slabs(NamedTuple):
    """Task `part` takes one share of the tiles, one group, one slab of its channels and one slab of its filters."""

    shares: int
    channel_slabs: int
    filter_slabs: int
    # Its scratch holds V, then D, then U for each panel of filters.
    v_point_stride: int
    v_tile_stride: int
    d_point_stride: int
    u_point_stride: int


@Kernel
def _updates(
    task: Task, x: Floats, delta: Floats, sums: Floats, conv: Conv, tiling: Tiling, slabs: Slabs, s: Store
) -> None:
    """Each share of the tiles has sums of its own."""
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
    d = v + points * slabs.v_point_stride
    all_u = d + points * slabs.d_point_stride
    tap_stride = channels * conv.output.c
    x = x + group * channels + first_channel
    sums = sums + share * size * size * tap_stride + first_channel * conv.output.c

    blocks = (end_tile - first_tile + BLOCK - 1) // BLOCK
    for block in range(blocks):
        start, end = span(end_tile - first_tile, block, blocks)
        start, tiles = first_tile + start, end - start
        for t in range(tiles):
            source = input_tile(x, conv.input.c, conv, tiling, start + t)
            target = whole_tile(v + t * slabs.v_tile_stride, tiling.n, slabs.v_point_stride, slabs.v_tile_stride)
            transform_input(tiling.variant, source, target, rows)
        for panel in range(first_panel, end_panel):
            first_filter = group * filters + panel * PANEL
            width = min(PANEL, filters - panel * PANEL)
            u = all_u + (panel - first_panel) * points * slabs.u_point_stride
            for t in range(tiles):
                source = image_tile(delta + first_filter, conv.output, conv, tiling.m, start + t, tiling.m, 0)
                target = whole_tile(d + t * PANEL, tiling.n, slabs.d_point_stride, 0)
                transform_delta(tiling.variant, source, target, width)
            for point in range(points):
                a = Matrix(v + point * slabs.v_point_stride, 1, slabs.v_tile_stride)
                b = Panel(d + point * slabs.d_point_stride, PANEL, d + (point + 1) * slabs.d_point_stride, PANEL)
                c = u + point * slabs.u_point_stride
                multiply_panel(FLOAT32, a, b, c, PANEL, rows, width, Depth(tiles, 1, 0), raw_store(s, block > 0))
            if block == blocks - 1:
                for row in range(rows):
                    source = whole_tile(u + row * PANEL, tiling.n, slabs.u_point_stride, PANEL)
                    target = whole_tile(sums + row * conv.output.c + first_filter, size, tap_stride, conv.output.c)
                    transform_updates(tiling.variant, source, target, width, s)


def suits(conv: Conv) -> bool:
    return choose_for_updates(conv).variant is not None


def _share_out(conv: Conv, tiles: int) -> tuple[int, int, int]:
    """The numbers of shares of the tiles, of slabs of channels and of slabs of filters. Narrow slabs repeat more
    transforms, so they are taken only to give every thread a task."""
    threads = get_threads()
    for slab in SLABS:
        channel_slabs = ceil_div(conv.input.c // conv.groups, slab)
        filter_slabs = ceil_div(conv.output.c // conv.groups, max(slab, PANEL))
        tasks = conv.groups * channel_slabs * filter_slabs
        shares = max(1, min(ceil_div(2 * threads, tasks), tiles // BLOCK))
        if shares * tasks >= threads:
            break
    return shares, channel_slabs, filter_slabs


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    variant = choose_for_updates(conv).variant
    assert variant
    tiling = make_tiling(conv, variant)
    channels = conv.input.c // conv.groups
    panels = ceil_div(conv.output.c // conv.groups, PANEL)
    shares, channel_slabs, filter_slabs = _share_out(conv, tiling.tiles)
    tasks = conv.groups * channel_slabs * filter_slabs
    rows = ceil_div(ceil_div(channels, LINE), channel_slabs) * LINE
    tiles = min(BLOCK, tiling.tiles)
    slabs = Slabs(
        shares=shares,
        channel_slabs=channel_slabs,
        filter_slabs=filter_slabs,
        v_point_stride=odd_lines(tiles * odd_lines(rows)),
        v_tile_stride=odd_lines(rows),
        d_point_stride=odd_lines(tiles * PANEL),
        u_point_stride=odd_lines(rows * PANEL),
    )
    scratch = (
        tiling.n**2
        * (slabs.v_point_stride + slabs.d_point_stride + ceil_div(panels, filter_slabs) * slabs.u_point_stride)
        + LINE
    )
    sums = workspace(shares * weight_updates.size) if shares > 1 else weight_updates
    _updates(shares * tasks, x, delta, sums, conv, tiling, slabs, make_store(accumulate=shares == 1), scratch=scratch)
    if shares > 1:
        sum_parts(sums, weight_updates, shares, weight_updates.size, add=True)
