"""Where Winograd's tiles lie: in an image, and in a thread's scratch."""

from typing import NamedTuple

from darknet_py.arrays import Shape
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.conv.transforms import VARIANTS, Tile, Variant
from darknet_py.device.cpu.conv.winograd_choice import count_tiles


class Tiling(NamedTuple):
    """The output, cut into tiles of m x m pixels. They are numbered row by row through the whole batch."""

    variant: int  # in VARIANTS
    m: int
    n: int  # points a side
    tiles: int


def make_tiling(conv: Conv, variant: Variant) -> Tiling:
    return Tiling(VARIANTS.index(variant), variant.m, variant.n, count_tiles(conv, variant.m))


@inline
def image_tile(image: Floats, shape: Shape, conv: Conv, m: int, index: int, step: int, pad: int) -> Tile:
    """Tile `index` in an image of this shape, where tiles start `step` pixels apart and the first at -pad."""
    tile_rows, tile_columns = (conv.output.h + m - 1) // m, (conv.output.w + m - 1) // m
    line, column = divmod(index, tile_columns)
    n, row = divmod(line, tile_rows)
    y, x = row * step - pad, column * step - pad
    corner = image + ((n * shape.h + y) * shape.w + x) * shape.c
    return Tile(corner, shape.w * shape.c, shape.c, -y, shape.h - y, -x, shape.w - x, step * shape.c)


@inline
def whole_tile(corner: Floats, size: int, stride: int, ahead: int) -> Tile:
    """size x size cells that lie `stride` apart, row after row."""
    return Tile(corner, size * stride, stride, 0, size, 0, size, ahead)
