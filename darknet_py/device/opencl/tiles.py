"""The ways to run a convolution, and an estimate of their cost for when none has been timed."""

import functools
from typing import NamedTuple

from darknet_py.arrays import Shape, ceil_div
from darknet_py.device.opencl.patches import Axis, Job, Patches
from darknet_py.device.opencl.platforms import Limits
from darknet_py.device.toom_cook import PRECISE

# Costs count multiplications at the device's peak.
TRAFFIC = {"CPU": 16, "GPU": 64}  # for a float to or from memory
LAUNCH = 1 << 20  # for each compute unit: a few microseconds
ENDS = 32  # steps of depth that starting a tile and storing it are worth
SHORTEST, LONGEST = 64, 1 << 14  # span of a split. A longer one rounds too much


class Tile(NamedTuple):
    """See cl/product.cl. With stages, `items` must be a multiple of the rows and divide a quarter of each tile."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_vectors: int
    width: int
    stages: int

    @property
    def item_floats(self) -> int:
        return self.item_rows * self.item_vectors * self.width

    @property
    def items(self) -> int:
        return self.rows * self.columns // self.item_floats

    @property
    def local_bytes(self) -> int:
        return 4 * self.stages * self.depth * (self.rows + 4 + self.columns)


# Each with the share of the peak that it should reach on a large product.
SMALL, TINY = Tile(32, 32, 16, 4, 1, 4, 1), Tile(16, 16, 16, 4, 1, 4, 1)  # some drivers allow a kernel under 64 items
TILES = {
    "GPU": {
        Tile(128, 128, 8, 8, 2, 4, 2): 0.75,
        Tile(128, 128, 16, 8, 2, 4, 2): 0.74,
        Tile(128, 64, 8, 8, 2, 4, 2): 0.7,
        Tile(64, 64, 8, 8, 2, 4, 2): 0.62,
        Tile(128, 32, 16, 8, 1, 4, 1): 0.5,
        Tile(64, 64, 16, 4, 1, 4, 1): 0.45,
        SMALL: 0.38,
        Tile(32, 64, 2, 8, 1, 4, 0): 0.2,
        Tile(8, 256, 4, 8, 1, 4, 0): 0.12,
        Tile(1, 256, 8, 1, 1, 4, 0): 0.02,
        TINY: 0.01,
    },
    "CPU": {
        Tile(96, 64, 1, 6, 4, 16, 0): 0.7,
        Tile(64, 32, 1, 8, 2, 16, 0): 0.55,
        Tile(48, 16, 1, 6, 1, 16, 0): 0.35,
        Tile(1, 64, 1, 1, 4, 16, 0): 0.06,
        Tile(64, 64, 16, 4, 1, 16, 1): 0.2,
        SMALL: 0.05,
        TINY: 0.01,
    },
}


class Choice(NamedTuple):
    winograd: int  # outputs along a side of its tiles, or 0 for the plain product
    tile: Tile
    splits: int


def tiles_for(limits: Limits, job: Job) -> list[Tile]:
    registers = 384 if limits.width == 16 else 96  # floats that a work-item's sums may take
    return [
        tile
        for tile in TILES[limits.kind]
        if tile.items <= limits.items and tile.local_bytes <= limits.local and tile.item_floats <= registers
        if tile.stages or not job.updates
    ]


def workspace_floats(limits: Limits) -> int:
    return min(limits.memory // 32, limits.buffer - 1024, 1 << 30) // 4


def winograds(limits: Limits, job: Job) -> list[int]:
    p = job.patches
    if not (p.y.taps == p.x.taps in (3, 5) and p.y.stride == p.x.stride == p.y.dilation == p.x.dilation == 1):
        return []
    fitting = (m for m in (2, 4, 6) if transformed(job, m, 1).patches.weights.size <= workspace_floats(limits))
    return [m for m in fitting if m + p.y.taps - 1 <= PRECISE]


def count_squares(job: Job, m: int) -> int:
    n, h, w, _ = job.patches.output
    return n * ceil_div(h, m) * ceil_div(w, m)


def transformed(job: Job, m: int, squares: int) -> Job:
    """Between Winograd's transforms lies a 1x1 convolution with a group for each point of a square."""
    p = job.patches
    points = (m + p.y.taps - 1) ** 2
    shapes = Shape(squares, 1, 1, points * p.input.c), Shape(squares, 1, 1, points * p.output.c)
    return Job(Patches(*shapes, Axis(), Axis(), points * p.groups), job.updates)


def squares_at_once(limits: Limits, job: Job, m: int, images: int = 0) -> int:
    """As many as the workspace holds, or as `images` have, in even chunks."""
    total, one = count_squares(job, m), transformed(job, m, 1).patches
    most = workspace_floats(limits) if not images else (limits.buffer - 1024) // 4
    most = max(1, min(most, 1 << 30) // max(one.input.c, one.output.c))
    most = min(most, images * total // job.patches.output.n) if images else most
    return ceil_div(total, ceil_div(total, most))


def product_of(limits: Limits, job: Job, m: int) -> Job:
    return transformed(job, m, squares_at_once(limits, job, m)) if m else job


def splits_for(limits: Limits, product: Job) -> list[int]:
    depth = product.sizes[2]
    most = max(1, min(depth // SHORTEST, workspace_floats(limits) // product.result.size))
    least = min(most, ceil_div(depth, LONGEST))
    return [least, *(n for power in range(12) for n in (2 << power, 3 << power) if least < n <= most)]


def _cost(limits: Limits, job: Job, product: Job, choice: Choice) -> float:
    (m, tile, splits), (rows, columns, depth), units = choice, product.sizes, limits.units
    groups = ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * product.patches.groups * splits
    # A GPU's unit hides latency only with enough work-items, and more of them if each does little.
    fewest = 1 if limits.kind == "CPU" else (256 if tile.item_floats >= 64 else 512) / tile.items
    work = units * max(ceil_div(groups, units), fewest) * tile.rows * tile.columns * (depth / splits + ENDS)
    floats, launches = (2 * splits * product.result.size, 2) if splits > 1 else (0, 1)
    if m:
        floats += 2 * (product.patches.input.size + product.patches.output.size) + product.patches.weights.size
        launches += 2
    chunks = count_squares(job, m) / product.patches.input.n if m else 1
    return chunks * (work / TILES[limits.kind][tile] + TRAFFIC[limits.kind] * floats + LAUNCH * units * launches)


@functools.lru_cache(1024)
def choices(limits: Limits, job: Job) -> list[Choice]:
    """All that suit the job, from the cheapest by estimate."""
    costs = {}
    for m in [0, *winograds(limits, job)]:
        product = product_of(limits, job, m)
        for choice in (Choice(m, tile, n) for tile in tiles_for(limits, job) for n in splits_for(limits, product)):
            costs[choice] = _cost(limits, job, product, choice)
    return sorted(costs, key=costs.__getitem__)
