"""Choosing Winograd's tile, and what to do about the weights, by a model of the cost in float32 multiplications."""

import functools
from typing import NamedTuple

from darknet_py.arrays import ceil_div
from darknet_py.device import Conv
from darknet_py.device.cpu.codegen.simd import LANES, REGISTERS
from darknet_py.device.cpu.conv import fast_inner_product, int16, stem
from darknet_py.device.cpu.conv.microkernel import FLOAT32, Format
from darknet_py.device.cpu.conv.operands import best_format, product_cost
from darknet_py.device.cpu.conv.transforms import VARIANTS, Variant
from darknet_py.device.toom_cook import PRECISE

# Measured, for each value:
TRANSFORM_COST = 12  # of a tile
AHEAD_COST = 5 * max(LANES, 8) // 2  # of a weight that is written to memory anew in each pass
ON_THE_FLY_COST = 3  # of a weight that goes only as far as the registers
SUM_COST = 3  # of a weight's delta that is read and written
GATHER_COST = 10  # of a patch, in the implicit GEMM
ON_THE_FLY_OVERHEAD = 1.4 if REGISTERS >= 32 else 1.8  # of products that also finish the transform of their weights

ON_THE_FLY = Variant(4, 3)
SIDE = 32  # channels, and filters, whose weights are transformed at a time, on the fly
BUNDLE = 4  # tiles that meet those weights together
MAX_TILES = 36  # that meet the weights at a time. More would leave the cache
FAST_FILTERS = 384  # from which on the fast inner product is a candidate
# Larger tiles round too much:
INT16_VARIANTS = Variant(2, 3), Variant(4, 3), Variant(5, 3), Variant(2, 5), Variant(4, 3, stride=2)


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


def _formats(conv: Conv, variant: Variant, cached: bool, use_int16: bool) -> list[Format]:
    """The fast inner product repays its conversions only with weights that last, and many filters and tiles."""
    formats = [FLOAT32]
    is_large = conv.output.c // conv.groups >= FAST_FILTERS and count_tiles(conv, variant.m) > MAX_TILES
    if fast_inner_product.AVAILABLE and cached and is_large:
        formats.append(fast_inner_product.FORMAT)
    if use_int16 and variant in INT16_VARIANTS and conv.input.c // conv.groups <= int16.MAX_DEPTH:
        formats.append(int16.FORMAT)
    return formats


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
        written = points + variant.r**2 if gradient else points  # the input's delta has its weights transposed first
        packing = 0 if cached else AHEAD_COST * written * channels * filters
        for format in _formats(conv, variant, cached, use_int16):
            cost = points * product_cost(tiles, channels, filters, format)
            choices.append(Choice(cost + packing + transforms, variant, format))

        if variant == ON_THE_FLY and conv.groups == 1:
            rows = ON_THE_FLY_OVERHEAD * ceil_div(tiles, BUNDLE) * BUNDLE + ON_THE_FLY_COST
            cost = channels * ceil_div(filters, LANES) * LANES * points * rows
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
