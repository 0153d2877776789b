"""The ways to run a convolution, and an estimate of their cost for when `tune` has timed none.

Only Winograd and the splits change how a result is rounded, and they follow from the device's limits alone. Timings
choose just the tile. So a run repeats exactly whatever the calibration measured.
"""

import functools
from typing import NamedTuple

from darknet_py.arrays import Shape, ceil_div
from darknet_py.device import POINT, Conv
from darknet_py.device.opencl.platforms import Limits
from darknet_py.device.opencl.problems import Problem
from darknet_py.device.opencl.tiles import NEED_WHOLE_VECTORS, Efficiencies, GemmTile, default_tiles
from darknet_py.device.toom_cook import PRECISE

# Costs count multiplications at the device's peak.
TRAFFIC = {"CPU": 16, "GPU": 64}  # for a float to or from memory
LAUNCH = 1 << 20  # for each compute unit: 5 microseconds on a GPU, and 20 on a CPU
TILE_OVERHEAD = 32  # steps of depth that starting a tile and storing it are worth
SHORTEST_SPAN = 64  # of a split
LONGEST_SPAN = 1 << 14  # a longer sum rounds too much
MERGED_PARTS = 16  # splits that Winograd's last transform adds up itself. It has too few work-items for more


class ConvChoice(NamedTuple):
    winograd: int  # outputs along a side of its tiles, or 0 for the implicit GEMM
    tile: GemmTile
    splits: int


def tiles_for(efficiencies: Efficiencies, problem: Problem) -> list[GemmTile]:
    """The weights' delta needs A transposed, which only a stage in local memory does."""
    unfit = NEED_WHOLE_VECTORS if problem.conv.weights.w % 4 else ()
    return [tile for tile in efficiencies if tile not in unfit and (tile.stages or not problem.updates)]


def workspace_floats(limits: Limits) -> int:
    return min(limits.memory // 32, limits.buffer - 1024, 1 << 30) // 4


def winograd_sides(limits: Limits, problem: Problem) -> list[int]:
    window = problem.conv.window
    dense = window.stride_y == window.stride_x == window.dilation == 1
    if not (dense and window.size == window.width and window.size in (3, 5)):
        return []
    precise = [m for m in (2, 4, 6) if m + window.size - 1 <= PRECISE]
    return [m for m in precise if transformed(problem, m, 1).conv.weights.size <= workspace_floats(limits)]


def count_tiles(problem: Problem, m: int) -> int:
    """Winograd's."""
    n, h, w, _ = problem.conv.output
    return n * ceil_div(h, m) * ceil_div(w, m)


def transformed(problem: Problem, m: int, tiles: int) -> Problem:
    """Between Winograd's transforms lies a 1x1 convolution with a group for each point of a tile."""
    conv = problem.conv
    points = (m + conv.window.size - 1) ** 2
    input = Shape(tiles, 1, 1, points * conv.input.c)
    output = Shape(tiles, 1, 1, points * conv.output.c)
    return Problem(Conv(input, output, POINT, points * conv.groups), problem.updates)


def tiles_at_once(limits: Limits, problem: Problem, m: int, images: int = 0) -> int:
    """As many of Winograd's tiles as the workspace holds, or as `images` have, in even chunks."""
    total = count_tiles(problem, m)
    one = transformed(problem, m, 1).conv
    floats = min((limits.buffer - 1024) // 4, 1 << 30) if images else workspace_floats(limits)
    most = max(1, floats // max(one.input.c, one.output.c))
    if images:
        most = min(most, images * total // problem.conv.output.n)
    return ceil_div(total, ceil_div(total, most))


def gemm_of(limits: Limits, problem: Problem, m: int) -> Problem:
    return transformed(problem, m, tiles_at_once(limits, problem, m)) if m else problem


def _splits(limits: Limits, gemm: Problem) -> list[int]:
    depth = gemm.sizes[2]
    most = max(1, min(depth // SHORTEST_SPAN, workspace_floats(limits) // gemm.result.size))
    least = min(most, ceil_div(depth, LONGEST_SPAN))
    candidates = [factor << power for power in range(12) for factor in (2, 3)]
    return [least] + [count for count in candidates if least < count <= most]


def gemm_cost(limits: Limits, gemm: Problem, tile: GemmTile, splits: int, efficiency: float) -> float:
    rows, columns, depth = gemm.sizes
    work_groups = ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * gemm.conv.groups * splits
    rounds: float = ceil_div(work_groups, limits.units)
    if limits.kind == "GPU":  # a unit hides latency only with enough work-items, and more of them if each does little
        rounds = max(rounds, (256 if tile.item_floats >= 64 else 512) / tile.items)
    return limits.units * rounds * tile.rows * tile.columns * (depth / splits + TILE_OVERHEAD) / efficiency


def _cost(limits: Limits, problem: Problem, gemm: Problem, choice: ConvChoice, efficiency: float) -> float:
    floats = 0
    launches = 1
    chunks = 1.0
    if choice.splits > 1:
        floats += 2 * choice.splits * gemm.result.size
        if not choice.winograd or choice.splits > MERGED_PARTS:
            launches += 1
    if choice.winograd:
        floats += 2 * (gemm.conv.input.size + gemm.conv.output.size) + gemm.conv.weights.size
        launches += 2
        chunks = count_tiles(problem, choice.winograd) / gemm.conv.input.n
    multiplying = gemm_cost(limits, gemm, choice.tile, choice.splits, efficiency)
    return chunks * (multiplying + TRAFFIC[limits.kind] * floats + LAUNCH * limits.units * launches)


@functools.lru_cache(1024)
def choices(limits: Limits, problem: Problem) -> list[ConvChoice]:
    """All that suit the problem, from the cheapest by estimate."""
    efficiencies = default_tiles(limits)
    costs = {}
    for m in [0, *winograd_sides(limits, problem)]:
        gemm = gemm_of(limits, problem, m)
        splits = _splits(limits, gemm)
        for tile in tiles_for(efficiencies, problem):
            for count in splits:
                choice = ConvChoice(m, tile, count)
                costs[choice] = _cost(limits, problem, gemm, choice, efficiencies[tile])
    return sorted(costs, key=costs.__getitem__)


def ranked_tiles(limits: Limits, gemm: Problem, splits: int, efficiencies: Efficiencies) -> list[GemmTile]:
    """From the cheapest."""
    tiles = tiles_for(efficiencies, gemm)
    return sorted(tiles, key=lambda tile: gemm_cost(limits, gemm, tile, splits, efficiencies[tile]))
