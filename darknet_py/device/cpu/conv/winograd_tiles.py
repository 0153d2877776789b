"""Where Winograd's tiles lie: in an image, and in a thread's scratch. And how one is stored."""

from typing import NamedTuple

from darknet_py.arrays import Shape
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.conv.epilogue import Store, activate_block
from darknet_py.device.cpu.conv.gemm import Upcoming
from darknet_py.device.cpu.conv.problem import Layout
from darknet_py.device.cpu.conv.transforms import VARIANTS, Tile, Variant, transform_output
from darknet_py.device.cpu.conv.winograd_choice import count_tiles
from darknet_py.device.cpu.ops.pooling import maxpool_2x2


class Tiling(NamedTuple):
    """The output, cut into tiles of m x m pixels. They are numbered row by row through the whole batch."""

    variant: int  # in VARIANTS
    m: int
    n: int  # points a side
    tiles: int


def make_tiling(conv: Conv, variant: Variant) -> Tiling:
    return Tiling(VARIANTS.index(variant), variant.m, variant.n, count_tiles(conv, variant.m))


@inline
def _locate(conv: Conv, m: int, index: int) -> tuple[int, int, int]:
    """The image of tile `index`, and its row and column among that image's tiles."""
    line, column = divmod(index, (conv.output.w + m - 1) // m)
    n, row = divmod(line, (conv.output.h + m - 1) // m)
    return n, row, column


@inline
def image_tile(image: Floats, shape: Shape, conv: Conv, m: int, index: int, step: int, pad: int) -> Tile:
    """Tile `index` in an image of this shape, where tiles start `step` pixels apart and the first at -pad."""
    n, row, column = _locate(conv, m, index)
    y, x = row * step - pad, column * step - pad
    corner = image + ((n * shape.h + y) * shape.w + x) * shape.c
    return Tile(corner, shape.w * shape.c, shape.c, -y, shape.h - y, -x, shape.w - x, step * shape.c)


@inline
def whole_tile(corner: Floats, size: int, stride: int, ahead: int) -> Tile:
    """size x size cells that lie `stride` apart, row after row."""
    return Tile(corner, size * stride, stride, 0, size, 0, size, ahead)


@inline
def input_tile(x: Floats, pitch: int, conv: Conv, tiling: Tiling, index: int) -> Tile:
    shape = Shape(conv.input.n, conv.input.h, conv.input.w, pitch)
    return image_tile(x, shape, conv, tiling.m, index, tiling.m * conv.window.stride_x, conv.window.pad)


@inline
def _pixels_before(shape: Shape, conv: Conv, m: int, step: int, index: int) -> int:
    """How many pixels of the batch the first `index` tiles cover, together with one more row of tiles."""
    tile_columns = (conv.output.w + m - 1) // m
    n, row, column = _locate(conv, m, index + tile_columns)
    top, bottom = min(shape.h, row * step), min(shape.h, row * step + step)
    return (n * shape.h + top) * shape.w + (bottom - top) * shape.w * column // tile_columns


@inline
def pixels_ahead(
    image: Floats, shape: Shape, conv: Conv, tiling: Tiling, step: int, first: int, tiles: int
) -> Upcoming:
    """The memory to prefetch while these tiles are multiplied. It lies one row of tiles ahead of them, because a tile
    spans several rows of pixels and a prefetch goes along memory."""
    start = _pixels_before(shape, conv, tiling.m, step, first)
    end = _pixels_before(shape, conv, tiling.m, step, first + tiles)
    return Upcoming(image + start * shape.c, (end - start) * shape.c)


@routine()
def store_tile(
    source: Tile, y: Floats, spare: Floats, conv: Conv, tiling: Tiling, index: int, filters: int, s: Store,
    layout: Layout,
) -> None:  # fmt: skip
    """Transform a tile back into the output. With a maxpool, it goes by way of the scratch `spare`."""
    pool = 2 if layout.maxpool else 1
    shape = Shape(conv.output.n, conv.output.h // pool, conv.output.w // pool, layout.y_pitch)
    target = image_tile(y, shape, conv, tiling.m, index, tiling.m // pool, 0)
    whole = whole_tile(spare, tiling.m, filters, 0) if layout.maxpool else target
    transform_output(tiling.variant, source, whole, filters, s)
    if s.activation:
        for row in range(min(tiling.m, whole.bottom)):
            pixels = min(tiling.m, whole.right)
            activate_block(whole.corner + row * whole.row_stride, s, pixels, whole.column_stride, filters)
    if layout.maxpool:
        for row in range(min(tiling.m // 2, target.bottom)):
            maxpool_2x2(
                spare + 2 * row * whole.row_stride, whole.row_stride, filters, target.corner + row * target.row_stride,
                target.column_stride, min(tiling.m // 2, target.right), filters,
            )  # fmt: skip
