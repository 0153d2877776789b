"""Launches cl/gemm.cl."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from darknet_py.arrays import Gpu, Shape, ceil_div
from darknet_py.device.fused import ChannelSlice
from darknet_py.device.opencl.problems import Output, Problem, plain_output
from darknet_py.device.opencl.programs import Defines
from darknet_py.device.opencl.runtime import BuiltKernel, Runtime
from darknet_py.device.opencl.tiles import DEEPEST, GemmTile
from darknet_py.errors import DarknetError

# Multiplications for each compute unit in one launch. That is about a quarter of a second on the slowest GPUs, and
# Windows resets a card whose kernel takes two.
LONGEST_LAUNCH = 1 << 32


class UnusableTileError(DarknetError):
    """The device cannot launch any of the tiles that were offered."""


class GroupStrides(NamedTuple):
    """Channel c of group g of a pixel is at start + pixel * pitch + g * group + c."""

    start: int
    pitch: int
    group: int


class Gemm(NamedTuple):
    """A problem with its arrays. Part p of a split sum is stored p * problem.result.size floats further on."""

    problem: Problem
    a: Any
    a_strides: GroupStrides
    b: Any
    b_strides: GroupStrides
    c: Output
    c_group: int  # floats from one group's result to the next


def implicit_gemm(problem: Problem, x: ChannelSlice[Any], operand: ChannelSlice[Any], y: Output) -> Gemm:
    columns = problem.sizes[1]
    x_strides = GroupStrides(x.start, x.pitch, problem.conv.weights.w)
    return Gemm(
        problem, x.array, x_strides, operand.array, GroupStrides(operand.start, operand.pitch, columns), y, columns
    )


def sum_parts(rt: Runtime, partial: Gpu, parts: int, block: Shape, y: Output) -> None:
    """Sums across work-groups run in two stages and in a fixed order, without atomics, so results repeat exactly."""
    arguments = partial, y.array, parts, block, *y.arguments
    width = rt.width(block.c, *y.offsets)
    rt.reduction("blas.sum_parts", block.size, parts, *arguments, width=width, defines=y.defines)


def gemm_kernel(rt: Runtime, gemm: Gemm, tile: GemmTile) -> BuiltKernel:
    problem = gemm.problem
    aligned = math.gcd(problem.sizes[1], *gemm.b_strides, *gemm.c.offsets, gemm.c_group) % tile.width == 0
    gathers_vectors = tile.stages and math.gcd(problem.conv.weights.w, *gemm.a_strides) % 4 == 0
    defines: Defines = (
        *((name.upper(), value) for name, value in tile._asdict().items()),
        ("UPDATES", int(problem.updates)),
        ("ALIGNED", int(aligned)),
        ("GATHER", 4 if gathers_vectors else 1),
        *gemm.c.defines,
    )
    return rt.kernel("gemm.gemm", tile.width, defines)


def _first_usable(rt: Runtime, gemm: Gemm, tiles: Sequence[GemmTile]) -> tuple[GemmTile, BuiltKernel]:
    """Only the built kernel knows how many work-items its registers allow, and whether it spills."""
    spilling = []
    for tile in tiles:
        try:
            kernel = gemm_kernel(rt, gemm, tile)
        except DarknetError:
            if tile.sub_group:  # of a size that this device does not have
                continue
            raise
        if tile.items <= kernel.max_items:
            if not kernel.spills:
                return tile, kernel
            spilling.append((tile, kernel))
    if not spilling:
        raise UnusableTileError(f"{rt.describe()} cannot run the matrix product with {tiles[-1].items} work-items")
    return spilling[0]  # then the driver probably counts all variables as private memory


def split_depth(problem: Problem, splits: int) -> tuple[int, int]:
    """The depth of each part, and how many parts there are, which rounding may make fewer than `splits`.

    They are the same for all tiles, so that the tile does not change the result.
    """
    depth = problem.sizes[2]
    span = ceil_div(depth, splits * DEEPEST) * DEEPEST
    return span, ceil_div(depth, span)


def launch_gemm(rt: Runtime, gemm: Gemm, tiles: Sequence[GemmTile], span: int) -> None:
    """With the first of the tiles that runs well."""
    tile, kernel = _first_usable(rt, gemm, tiles)
    conv = gemm.problem.conv
    rows, columns, depth = gemm.problem.sizes
    total = ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * conv.groups * ceil_div(depth, span)
    at_once = total
    if rt.limits.kind == "GPU":
        at_once = rt.limits.units * max(1, LONGEST_LAUNCH // (tile.rows * tile.columns * span))
    zeros = None if tile.stages else rt.reuse("zeros", conv.weights.w)
    arrays = gemm.a, gemm.b, gemm.c.array, zeros
    sizes = conv, gemm.a_strides, gemm.b_strides, gemm.c_group, rows, columns, depth, span
    for first in range(0, total, at_once):
        rt.launch(kernel, min(at_once, total - first), tile.items, *arrays, *sizes, *gemm.c.arguments, first)


def multiply(rt: Runtime, gemm: Gemm, tiles: Sequence[GemmTile], splits: int) -> None:
    """An implicit GEMM, with the sum of its splits."""
    result = gemm.problem.result
    span, parts = split_depth(gemm.problem, splits)
    if parts == 1:
        launch_gemm(rt, gemm, tiles, span)
        return
    partial = rt.workspace(parts * result.size)
    launch_gemm(rt, gemm._replace(c=plain_output(partial, result)), tiles, span)
    sum_parts(rt, partial, parts, result, gemm.c)
