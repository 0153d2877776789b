"""Choosing Winograd's tile, and what to do about the weights, by a model of the cost in float32 multiplications."""

import functools
from typing import NamedTuple

from darknet_py.arrays import ceil_div
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.conv import int16, stem
from darknet_py.device.cpu.conv.microkernel import FLOAT32, PANEL, Format
from darknet_py.device.cpu.conv.operands import WEIGHT_COST, best_format, product_cost
from darknet_py.device.cpu.conv.transforms import VARIANTS, Variant
from darknet_py.device.toom_cook import PRECISE

# Measured, for each value:
TRANSFORM_COST = 12  # of a tile
AHEAD_COST = 50  # of a weight that is written to memory anew in each pass
ON_THE_FLY_COST = 7  # of a weight that goes only as far as the cache
SUM_COST = 3  # of a weight's delta that is read and written
GATHER_COST = 10  # of a patch, in the implicit GEMM
CHUNK_OVERHEAD = 1.4  # of products that add to their results a chunk of channels at a time
CACHE_FLOATS = 3 << 16  # of those results and that chunk. Past it they leave the cache, and take twice as long

CHUNK = 32  # channels whose weights are transformed at a time, on the fly
MAX_TILES = 36  # that meet the weights at a time. More would leave the cache
INT16_VARIANTS = Variant(2, 3), Variant(4, 3), Variant(2, 5), Variant(4, 3, stride=2)  # larger tiles round too much


class Choice(NamedTuple):
    cost: float  # of one group
    variant: Variant | None  # None for the implicit GEMM
    format: Format = FLOAT32
    # Weights are transformed ahead of time, which makes them up to 7 times as large, or else as they are used. With few
    # tiles, that is quicker than reading them would be.
    on_the_fly: bool = False


def count_tiles(conv: Conv, m: int) -> int:
    return conv.output.n * ceil_div(conv.output.h, m) * ceil_div(conv.output.w, m)


def gemm_cost(conv: Conv, cached: bool, use_int16: bool) -> float:
    sizes = conv.output.pixels, conv.weights.pixels, conv.output.c // conv.groups
    if stem.suits(conv):  # it gathers nothing, and only takes float32
        return product_cost(*sizes, FLOAT32)
    gathering = GATHER_COST * conv.output.pixels * conv.weights.pixels
    return product_cost(*sizes, best_format(conv, cached, use_int16), cached) + gathering


def _variants(conv: Conv, gradient: bool) -> list[Variant]:
    """Gradients bear the rounding of larger tiles than outputs do."""
    win = conv.window
    if not (win.square and win.dilation == 1 and 0 <= win.pad < win.size and win.stride_y == win.stride_x):
        return []
    fitting = [variant for variant in VARIANTS if (variant.r, variant.stride) == (win.size, win.stride_x)]
    return [variant for variant in fitting if gradient or variant.m + variant.r - 1 <= PRECISE]


def _transforms_cost(conv: Conv, variant: Variant) -> int:
    vectors = ceil_div(conv.input.c // conv.groups, LANES) + ceil_div(conv.output.c // conv.groups, LANES)
    return TRANSFORM_COST * variant.n**2 * count_tiles(conv, variant.m) * vectors * LANES


@functools.lru_cache(4096)
def choose(conv: Conv, cached: bool, gradient: bool = False, use_int16: bool = False) -> Choice:
    """For the forward pass, or the input's delta. `cached` says whether transformed weights outlast the pass."""
    channels, filters = conv.input.c // conv.groups, conv.output.c // conv.groups
    choices = [Choice(gemm_cost(conv, cached, use_int16), None)]
    for variant in _variants(conv, gradient):
        tiles, points = count_tiles(conv, variant.m), variant.n**2
        transforms = _transforms_cost(conv, variant)
        packing = 0 if cached else AHEAD_COST * points * channels * filters
        takes_int16 = use_int16 and variant in INT16_VARIANTS and channels <= int16.MAX_DEPTH
        # The fast inner product gains nothing on a block of so few tiles.
        for format in (FLOAT32, int16.FORMAT) if takes_int16 else (FLOAT32,):
            cost = points * product_cost(tiles, channels, filters, format)
            choices.append(Choice(cost + packing + transforms, variant, format))

        # On the fly, for each pair of a channel and a filter:
        arithmetic = points * (CHUNK_OVERHEAD * tiles + ON_THE_FLY_COST * ceil_div(tiles, MAX_TILES))
        if points * (min(tiles, MAX_TILES) + CHUNK) * PANEL > CACHE_FLOATS:
            arithmetic *= 2
        cost = channels * filters * (arithmetic + WEIGHT_COST / 2 * variant.r**2)  # the other half overlaps
        choices.append(Choice(cost + transforms, variant, on_the_fly=True))
    return min(choices, key=lambda choice: choice.cost)


@functools.lru_cache(4096)
def choose_for_updates(conv: Conv) -> Choice:
    """For the weights' delta, whose transformed sums stay in the cache."""
    weights = conv.input.c * conv.output.c // conv.groups**2
    choices = [Choice(conv.window.size**2 * weights * (conv.output.pixels + SUM_COST), None)]
    for variant in _variants(conv, gradient=True):
        products = variant.n**2 * weights * (count_tiles(conv, variant.m) + TRANSFORM_COST)
        choices.append(Choice(products + _transforms_cost(conv, variant), variant))
    return min(choices, key=lambda choice: choice.cost)
