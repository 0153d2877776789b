"""Sums across work-items. They run in stages and in a fixed order, without atomics, so results repeat exactly."""

from darknet_py.arrays import Gpu, ceil_div
from darknet_py.gpu.runtime import Runtime

FAN = 64  # rows that one work-item adds up
ITEMS_PER_UNIT = 1024  # work-items that keep a compute unit busy


def parts_for(rt: Runtime, length: int, width: int) -> int:
    """Into how many parts to cut `width` sums of `length` terms: enough to fill the device, and to round little."""
    filling = ceil_div(rt.device.max_compute_units * ITEMS_PER_UNIT, width)
    return max(1, min(filling, length // 8), length // 1024)


def sum_parts(rt: Runtime, partial: Gpu, y: Gpu, parts: int, count: int, add: bool) -> None:
    """y = the sum of partial[parts][count]."""
    level = 0
    while parts > FAN:
        fewer, level = ceil_div(parts, FAN), level + 1
        sums = rt.workspace(f"level{level}", fewer * count)
        rt.each("blas.sum_parts", fewer * count, partial, sums, parts, count, FAN, False)
        partial, parts = sums, fewer
    rt.each("blas.sum_parts", count, partial, y, parts, count, FAN, add)
