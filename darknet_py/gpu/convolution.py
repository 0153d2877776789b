"""Launches the three passes of a convolution: chooses a tile, and splits the depth if the device would idle."""

from typing import NamedTuple

from darknet_py.arrays import Gpu, ceil_div
from darknet_py.device import Conv, Neurons
from darknet_py.errors import DarknetError
from darknet_py.gpu.platforms import kind
from darknet_py.gpu.reduction import parts_for, sum_parts
from darknet_py.gpu.runtime import Kernel, Runtime

FORWARD, BACKWARD, UPDATES = range(3)
NO_NEURONS = (None, None, None, 0)
GROUPS_PER_UNIT = 2  # work-groups that keep a compute unit busy
MIN_SPAN, MAX_SPAN = 256, 1 << 14  # of the depth in one split: shorter is not worth a sum, longer rounds too much


class Tile(NamedTuple):
    """See cl/convolve.cl. `items` must be a multiple of rows, columns and depth, and divide a tile of A and of B."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_vectors: int
    width: int

    @property
    def items(self) -> int:
        return self.rows * self.columns // (self.item_rows * self.item_vectors * self.width)

    @property
    def local_bytes(self) -> int:
        return 4 * self.depth * (self.rows + self.columns + 8)


# Best first. The last is for small products, and for devices that allow only 64 work-items in a group.
SMALL = Tile(32, 32, 16, 4, 1, 4)
TILES = {
    "GPU": [Tile(128, 128, 16, 8, 2, 4), Tile(64, 64, 16, 4, 1, 4), SMALL],
    "CPU": [Tile(64, 64, 16, 4, 1, 16), SMALL],
}
KNOBS = "PASS", *(name.upper() for name in Tile._fields)


def _choose(rt: Runtime, which: int, rows: int, columns: int) -> tuple[Tile, Kernel]:
    *large, small = TILES.get(kind(rt.device), TILES["GPU"])
    for tile in [*(tile for tile in large if rows > tile.rows // 2 and columns > tile.columns // 2), small]:
        if tile.items <= rt.device.max_work_group_size and tile.local_bytes <= rt.device.local_mem_size:
            kernel = rt.kernel("convolve.convolve", tuple(zip(KNOBS, (which, *tile), strict=True)))
            if tile.items <= kernel.most_items:
                return tile, kernel
    raise DarknetError(f"{rt.describe()} cannot run {small.items} work-items in a group")


def _multiply(
    rt: Runtime, which: int, a: Gpu, b: Gpu, c: Gpu, conv: Conv, add: bool, neurons: Neurons[Gpu] | None = None
) -> None:
    cells, channels, filters = conv.window.size**2, conv.input.c // conv.groups, conv.output.c // conv.groups
    rows, columns, depth = (
        (conv.output.pixels, filters, cells * channels),
        (conv.input.pixels, channels, cells * filters),
        (cells * channels, filters, conv.output.pixels),
    )[which]
    tile, kernel = _choose(rt, which, rows, columns)
    tiles, size = (
        ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * conv.groups,
        rows * columns * conv.groups,
    )
    splits = max(1, min(GROUPS_PER_UNIT * rt.device.max_compute_units // tiles, depth // MIN_SPAN))
    splits = max(splits, min(depth // MAX_SPAN, (1 << 24) // size))
    span = ceil_div(depth, splits * tile.depth) * tile.depth
    splits, sizes = ceil_div(depth, span), (conv, rows, columns, depth, span)
    if splits == 1:
        rt.launch(kernel, tiles, tile.items, a, b, c, *sizes, add, *(neurons or NO_NEURONS))
        return
    partial = rt.workspace("partial", splits * size)
    rt.launch(kernel, tiles * splits, tile.items, a, b, partial, *sizes, False, *NO_NEURONS)
    sum_parts(rt, partial, c, splits, size, add)
    if neurons:
        rt.each("neurons.activate", size, c, *neurons, c, size, conv.output.c)


def forward(rt: Runtime, x: Gpu, weights: Gpu, y: Gpu, conv: Conv, neurons: Neurons[Gpu] | None) -> None:
    if conv.depthwise:
        rt.each("depthwise.depthwise", conv.output.size, x, weights, y, conv, *(neurons or NO_NEURONS))
    else:
        _multiply(rt, FORWARD, x, weights, y, conv, False, neurons)


def backward(rt: Runtime, delta: Gpu, weights: Gpu, x_delta: Gpu, conv: Conv, add: bool) -> None:
    if conv.depthwise:
        rt.each("depthwise.depthwise_backward", conv.input.size, delta, weights, x_delta, conv, add)
    else:
        _multiply(rt, BACKWARD, delta, weights, x_delta, conv, add)


def updates(rt: Runtime, x: Gpu, delta: Gpu, weight_updates: Gpu, conv: Conv) -> None:
    if conv.depthwise:
        count = conv.window.size**2 * conv.input.c
        parts = min(parts_for(rt, conv.output.pixels, count), conv.output.n * conv.output.h)
        partial = rt.workspace("partial", parts * count)
        rt.each("depthwise.depthwise_updates", parts * count, x, delta, partial, conv, parts)
        sum_parts(rt, partial, weight_updates, parts, count, add=True)
    else:
        _multiply(rt, UPDATES, x, delta, weight_updates, conv, True)
