"""Passes that treat each channel in its own way, over an image with few channels.

Several pixels are taken as one wide row of whole vectors, and the channels' numbers are repeated to match.
"""

import math

from darknet_py.device import BiasActivation
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.ops.blas import copy_floats
from darknet_py.device.cpu.runtime.launch import Task

WIDE = 96  # floats: enough to hide the loop over rows, and the wait for a running sum
ROWS = 5  # of scratch


def wide(channels: int) -> int:
    """The floats in a wide row."""
    whole = math.lcm(channels, LANES)
    return channels if channels >= WIDE else whole * max(1, WIDE // whole)


def wide_scratch(width: int) -> int:
    return ROWS * (width + 2 * LANES)


@inline
def wide_row(task: Task, index: int, width: int) -> Floats:
    return task.scratch + index * (width // LANES + 2) * LANES


@routine()
def widen(x: Floats, y: Floats, channels: int, width: int) -> None:
    copy_floats(x, y, min(channels, width))
    for c in range(channels, width):
        y[c] = y[c - channels]


@routine()
def narrow(sums: Floats, y: Floats, channels: int, width: int, scale: float) -> None:
    """y = scale * the total of each channel's sums, which are used up."""
    for c in range(width - 1, channels - 1, -1):
        sums[c - channels] += sums[c]
    for c in range(channels):
        y[c] = sums[c] * scale


@inline
def wide_bias_activation(task: Task, f: BiasActivation[Floats], channels: int, width: int) -> BiasActivation[Floats]:
    """Takes the first three rows of scratch."""
    wider = BiasActivation(wide_row(task, 0, width), wide_row(task, 1, width), wide_row(task, 2, width), f.activation)
    widen(f.mean, wider.mean, channels, width)
    widen(f.gain, wider.gain, channels, width)
    widen(f.bias, wider.bias, channels, width)
    return wider
