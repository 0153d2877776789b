"""Convolution by Winograd's algorithm, in up to six times fewer multiplications.

The output is cut into m x m tiles. Transformed, a tile is n x n points, and at each point the
convolution is a plain product [tiles][channels] @ [channels][filters]. A task takes a block of
tiles through transform, products and back-transform while they are in its cache.
"""

import functools
from typing import Any, NamedTuple

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import Conv, WeightCache
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.conv.epilogue import Epilogue, Layout, dense, finish_rows, from_channel, make_finish, plain
from darknet_py.device.cpu.conv.gemm import LINE, PANEL, ROWS, Matrix, multiply_panel
from darknet_py.device.cpu.conv.transforms import (
    DELTA,
    INPUT,
    OUTPUT,
    UPDATES,
    VARIANTS,
    WEIGHTS,
    Tile,
    first_matrix,
    transform,
    transform_gradient,
)
from darknet_py.device.cpu.ops.blas import sum_parts, transpose
from darknet_py.device.cpu.ops.pooling import halve
from darknet_py.device.cpu.runtime.launch import Kernel, Task, packed_weights, parts_for, span, workspace
from darknet_py.device.threads import get_threads
from darknet_py.device.toom_cook import PRECISE

# Speed is flat around these values. Smaller blocks read the weights too often; larger ones leave the cache.
BLOCK = 6 * ROWS  # tiles
BATCH = max(1, 64 // PANEL)
UPDATE_BLOCK = 64  # tiles
UPDATE_SLAB = 128  # channels, and filters
# Measured, in multiplications: reading a weight from memory, which overlaps with using it; transforming a value.
WEIGHT_COST, TRANSFORM_COST = 10, 12


class Plan(NamedTuple):
    m: int
    n: int
    matrices: int
    tiles: int
    block: int  # tiles at a time
    rows: int  # slabs of the input channels, or going forward of the groups
    columns: int  # slabs of the filters
    batch: int  # panels that a point's tiles meet while they are in the cache


@inline
def _step(floats: int) -> int:
    """Rounded up to an odd number of cache lines. At a power of two, a tile's points would share one cache set."""
    return ((floats + LINE - 1) // LINE | 1) * LINE


@inline
def _breadth(filters: int) -> int:
    """Of a panel of transformed weights. A narrow group's would be mostly padding."""
    return min(PANEL, (filters + LANES - 1) // LANES * LANES)


@inline
def _tile(image: Floats, shape: Shape, conv: Conv, m: int, step: int, index: int, pad: int) -> Tile:
    """Tile `index` of the output, or with `pad` the part of the input that it sees. Tiles are `step` apart."""
    across, down = (conv.output.w + m - 1) // m, (conv.output.h + m - 1) // m
    line = index // across
    y, x = line % down * step - pad, index % across * step - pad
    at = image + ((line // down * shape.h + y) * shape.w + x) * shape.c
    return Tile(at, shape.w * shape.c, shape.c, -y, shape.h - y, -x, shape.w - x)


@inline
def _square(at: Floats, size: int, step: int) -> Tile:
    return Tile(at, size * step, step, 0, size, 0, size)


@Kernel
def _transform_weights(
    task: Task, weights: Matrix, u: Floats, conv: Conv, plan: Plan, group_step: int, flip: int, f: Epilogue
) -> None:
    """Into u[group][panel][point][channel][breadth], the order in which the products read it."""
    size, channels, filters = conv.window.size, conv.input.c // conv.groups, conv.output.c // conv.groups
    panels, tap = (filters + PANEL - 1) // PANEL, channels * conv.output.c
    step = _step(channels * _breadth(filters))
    first, last = span(conv.groups * panels * channels, task.part, task.parts)
    for i in range(first, last):
        panel, c = divmod(i, channels)
        j = panel % panels * PANEL
        at = weights.at + panel // panels * group_step + c * weights.down + j
        source = _square(at + (size * size - 1) * tap, size, -tap) if flip else _square(at, size, tap)
        target = _square(u + panel * plan.n**2 * step + c * _breadth(filters), plan.n, step)
        transform(plan.matrices + WEIGHTS, source, target, min(PANEL, filters - j), f)


@inline
def _store_tile(
    products: Tile, out: Tile, whole: Floats, plan: Plan, columns: int, finish: Epilogue, half: int
) -> None:
    """If `half`, the tile goes to the scratch `whole`, and is pooled from there."""
    target = _square(whole, plan.m, plan.batch * PANEL) if half else out
    transform(plan.matrices + OUTPUT, products, target, columns, finish)
    for row in range(min(plan.m, target.bottom)):
        finish_rows(target.at + row * target.down, finish, min(plan.m, target.right), target.across, columns)
    for row in range(min(plan.m // 2, out.bottom) if half else 0):
        pair, pixels = whole + 2 * row * target.down, min(plan.m // 2, out.right)
        halve(pair, target.down, target.across, out.at + row * out.down, out.across, pixels, columns)


@Kernel
def _forward(task: Task, x: Floats, u: Floats, y: Floats, conv: Conv, plan: Plan, f: Epilogue, layout: Layout) -> None:
    channels, filters, points = conv.input.c // conv.groups, conv.output.c // conv.groups, plan.n**2
    panels, width, pitch = (filters + PANEL - 1) // PANEL, plan.batch * PANEL, channels + LINE * (channels % 256 == 0)
    slabs, breadth = plan.rows * plan.columns, _breadth(filters)
    first, last = span(plan.tiles, task.part // slabs, task.parts // slabs)
    group0, group1 = span(conv.groups, task.part % slabs // plan.columns, plan.rows)
    panel0, panel1 = span(panels, task.part % plan.columns, plan.columns)
    u_step, v_step, p_step = _step(channels * breadth), _step(plan.block * pitch), _step(plan.block * width)
    v, products, whole = task.scratch, task.scratch + points * v_step, task.scratch + points * (v_step + p_step)
    (n, h, w, _), m, half, tiles = conv.output, plan.m, layout.halved, last - first
    big, small = Shape(n, conv.input.h, conv.input.w, layout.x_pitch), Shape(n, h >> half, w >> half, layout.y_pitch)
    for group in range(group0, group1):
        for t in range(tiles):
            source = _tile(x + group * channels, big, conv, m, m * conv.window.stride_x, first + t, conv.window.pad)
            transform(plan.matrices + INPUT, source, _square(v + t * pitch, plan.n, v_step), channels, f)
        for start in range(panel0, panel1, plan.batch):
            j, columns = (
                group * filters + start * PANEL,
                min(filters, min(start + plan.batch, panel1) * PANEL) - start * PANEL,
            )
            for point in range(points):
                a, b = Matrix(v + point * v_step, pitch, 1), u + ((group * panels + start) * points + point) * u_step
                after = b + u_step if point < points - 1 else b + (plan.batch * points - point) * u_step
                for k in range(0, columns, PANEL):
                    c, next_b = products + point * p_step + k, b + points * u_step if k + PANEL < columns else after
                    multiply_panel(
                        a, b, breadth, c, width, tiles, min(PANEL, columns - k), channels, next_b, plain(f, 0)
                    )
                    b = next_b
            for t in range(tiles):
                source, out = (
                    _square(products + t * width, plan.n, p_step),
                    _tile(y + j, small, conv, m, m >> half, first + t, 0),
                )
                _store_tile(source, out, whole, plan, columns, from_channel(f, j, 0), half)


@Kernel
def _updates(task: Task, x: Floats, delta: Floats, sums: Floats, conv: Conv, plan: Plan, f: Epilogue) -> None:
    """A task sums one slab of the transformed weights' delta over its share of the tiles, then transforms it back."""
    channels, filters, points = conv.input.c // conv.groups, conv.output.c // conv.groups, plan.n**2
    rest, column = divmod(task.part, plan.columns)
    rest, row = divmod(rest, plan.rows)
    share, group = divmod(rest, conv.groups)
    shares = task.parts // (plan.columns * plan.rows * conv.groups)
    first, last = span(plan.tiles, share, shares)
    c0, c1 = span((channels + LINE - 1) // LINE, row, plan.rows)
    c0, rows, down = c0 * LINE, min(c1 * LINE, channels) - c0 * LINE, _step((c1 - c0) * LINE)
    panel0, panel1 = span((filters + PANEL - 1) // PANEL, column, plan.columns)
    v_step, d_step, u_step = _step(plan.block * down), _step(plan.block * PANEL), _step(rows * PANEL)
    v, d, u = task.scratch, task.scratch + points * v_step, task.scratch + points * (v_step + d_step)
    blocks = (last - first + plan.block - 1) // plan.block
    for block in range(blocks):
        start, end = span(last - first, block, blocks)
        for t in range(end - start):
            source = _tile(
                x + group * channels + c0,
                conv.input,
                conv,
                plan.m,
                plan.m * conv.window.stride_x,
                first + start + t,
                conv.window.pad,
            )
            transform(plan.matrices + INPUT, source, _square(v + t * down, plan.n, v_step), rows, f)
        for panel in range(panel0, panel1):
            j, columns = group * filters + panel * PANEL, min(PANEL, filters - panel * PANEL)
            for t in range(end - start):
                source = _tile(delta + j, conv.output, conv, plan.m, plan.m, first + start + t, 0)
                transform_gradient(plan.matrices + DELTA, source, _square(d + t * PANEL, plan.n, d_step), columns, f)
            total = u + (panel - panel0) * points * u_step
            for point in range(points):
                a, b = Matrix(v + point * v_step, 1, down), d + point * d_step
                multiply_panel(
                    a, b, PANEL, total + point * u_step, PANEL, rows, columns, end - start, b + d_step, plain(f, block)
                )
            for c in range(rows if block == blocks - 1 else 0):
                size, tap = conv.window.size, channels * conv.output.c
                target = _square(sums + share * size * size * tap + (c0 + c) * conv.output.c + j, size, tap)
                transform_gradient(
                    plan.matrices + UPDATES, _square(total + c * PANEL, plan.n, u_step), target, columns, f
                )


def _tiles(conv: Conv, m: int) -> int:
    return conv.output.n * ceil_div(conv.output.h, m) * ceil_div(conv.output.w, m)


def _product_cost(rows: int, gradient: bool = False) -> int:
    """Of one weight. In training it is also transformed in every pass."""
    return max(rows, WEIGHT_COST) + 3 + 8 * gradient


def direct_cost(conv: Conv) -> int:
    return conv.window.size**2 * conv.input.c * conv.output.c // conv.groups**2 * _product_cost(conv.output.pixels)


@functools.lru_cache(4096)
def best_tile(conv: Conv, gradient: bool = False) -> tuple[int, int]:
    """The cost and the size of the quickest tile for this convolution. A size of 0 is the direct product."""
    size, stride_y, stride_x, pad, dilation, *_ = conv.window
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    padded, costs = (ceil_div(channels, LANES) + ceil_div(filters, LANES)) * LANES, [(direct_cost(conv), 0)]
    for m, r, stride in VARIANTS if conv.window.square and dilation == 1 and 0 <= pad < size else ():
        if (r, stride, stride) == (size, stride_y, stride_x) and (gradient or m + r - 1 <= PRECISE):
            tiles = _tiles(conv, m)
            point = channels * filters * _product_cost(tiles, gradient) + TRANSFORM_COST * tiles * padded
            costs.append(((stride * (m - 1) + r) ** 2 * point, m))
    return min(costs)


def suits(conv: Conv) -> bool:
    return best_tile(conv)[1] > 0


def _plan(conv: Conv, gradient: bool, block: int = 0, rows: int = 1, columns: int = 1) -> Plan:
    m, (r, stride, *_) = best_tile(conv, gradient)[1] or best_tile(conv)[1], conv.window
    return Plan(m, stride * (m - 1) + r, first_matrix(m, r, stride), _tiles(conv, m), block, rows, columns, 1)


def _weight_floats(conv: Conv, plan: Plan) -> int:
    panels = ceil_div(conv.output.c // conv.groups, PANEL)
    return conv.groups * panels * plan.n**2 * (conv.input.c // conv.groups * PANEL + 2 * LINE)


def _convolve(x: Host, u: Host, y: Host, conv: Conv, plan: Plan, finish: Epilogue, layout: Layout) -> None:
    threads = get_threads()
    channels, panels = conv.input.c // conv.groups, ceil_div(conv.output.c // conv.groups, PANEL)
    blocks = ceil_div(plan.tiles, BLOCK if channels > 64 else BLOCK * 2 // 3)
    # With too few blocks to go round, threads share out the groups, and then the filters too.
    rows = min(conv.groups, max(1, threads // blocks))
    slabs = rows * min(panels, max(1, threads // (blocks * rows)))
    blocks = min(ceil_div(blocks * slabs, threads) * threads // slabs, plan.tiles)
    plan = plan._replace(block=ceil_div(plan.tiles, blocks), rows=rows, columns=slabs // rows, batch=BATCH)
    scratch = plan.n**2 * ((plan.block + 1) * (channels + 2 * LINE + plan.batch * PANEL) + 4 * LINE) + LINE
    _forward(blocks * slabs, x, u, y, conv, plan, finish, layout, scratch=scratch)


def takes(conv: Conv, layout: Layout) -> bool:
    return not layout.halved or best_tile(conv)[1] % 2 == 0


def forward(
    x: Host, weights: Any, y: Host, conv: Conv, finish: Epilogue, layout: Layout, cache: WeightCache | None
) -> None:
    plan = _plan(conv, False)
    floats, filters = _weight_floats(conv, plan), conv.output.c // conv.groups

    def pack(u: Host) -> None:
        plain = weights() if callable(weights) else weights
        _transform_weights(parts_for(floats), (plain, conv.output.c, 1), u, conv, plan, filters, False, make_finish(u))

    _convolve(x, packed_weights(cache, ("winograd", plan.matrices), floats, pack), y, conv, plan, finish, layout)


def reverse(conv: Conv) -> Conv:
    """The input's delta is itself a convolution: of the output's delta, with the weights turned round."""
    return Conv(conv.output, conv.input, conv.window._replace(pad=conv.window.size - 1 - conv.window.pad), conv.groups)


def suits_backward(conv: Conv) -> bool:
    return conv.window.stride_x == 1 and suits(reverse(conv))


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None) -> None:
    channels, filters, turned = conv.input.c // conv.groups, conv.output.c // conv.groups, reverse(conv)
    plan = _plan(turned, True)
    floats = _weight_floats(turned, plan)
    swapped, u = workspace(weights.size), workspace(floats)
    transpose(weights, swapped, conv.window.size**2, channels, conv.output.c)
    _transform_weights(
        parts_for(floats), (swapped, channels, 1), u, turned, plan, filters * channels, True, make_finish(u)
    )
    _convolve(delta, u, x_delta, turned, plan, make_finish(x_delta, add), dense(turned))


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    channels, panels = conv.input.c // conv.groups, ceil_div(conv.output.c // conv.groups, PANEL)
    plan = _plan(conv, True, UPDATE_BLOCK, ceil_div(channels, UPDATE_SLAB), ceil_div(panels, UPDATE_SLAB // PANEL))
    slabs, threads = plan.rows * plan.columns * conv.groups, get_threads()
    shares = max(1, min(ceil_div(2 * threads, slabs), plan.tiles // UPDATE_BLOCK))
    sums = workspace(shares * weight_updates.size) if shares > 1 else weight_updates
    rows = ceil_div(ceil_div(channels, LINE), plan.rows) * LINE + LINE
    scratch = plan.block * (rows + PANEL) + 2 * LINE + ceil_div(panels, plan.columns) * rows * PANEL
    _updates(
        shares * slabs, x, delta, sums, conv, plan, make_finish(sums, shares == 1), scratch=plan.n**2 * scratch + LINE
    )
    if shares > 1:
        sum_parts(sums, weight_updates, shares, weight_updates.size, add=True)
