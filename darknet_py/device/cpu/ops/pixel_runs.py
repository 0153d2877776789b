"""Help for passes that have numbers for each channel, such as biases, when a pixel is shorter than a few vectors.

Such a pass takes a run of several pixels at a time, as if they were one pixel with more channels. The channels'
numbers are tiled to the length of a run, and sums over a run are folded back into one for each channel.
"""

import math

from darknet_py.device import BiasActivation
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.ops.blas import copy_floats
from darknet_py.device.cpu.runtime.launch import Task

LONG_ENOUGH = 96  # floats: enough to hide the loop over runs, and the wait for a running sum
SCRATCH_RUNS = 5


def run_length(channels: int) -> int:
    """In floats. A run of several pixels is whole vectors."""
    if channels >= LONG_ENOUGH:
        return channels
    shortest = math.lcm(channels, LANES)
    return shortest * max(1, LONG_ENOUGH // shortest)


def scratch_floats(run: int) -> int:
    return SCRATCH_RUNS * (run + 2 * LANES)


@inline
def scratch_run(task: Task, index: int, run: int) -> Floats:
    return task.scratch + index * (run // LANES + 2) * LANES


@routine()
def tile_channels(x: Floats, y: Floats, channels: int, run: int) -> None:
    """y[i] = x[i % channels]. x may be y."""
    copy_floats(x, y, channels)
    for i in range(channels, run):
        y[i] = y[i - channels]


@routine()
def fold_sums(sums: Floats, y: Floats, channels: int, run: int, scale: float) -> None:
    """y[c] = scale * the total of channel c's sums, which are used up."""
    for i in range(run - 1, channels - 1, -1):
        sums[i - channels] += sums[i]
    for c in range(channels):
        y[c] = sums[c] * scale


@inline
def tile_bias_activation(task: Task, f: BiasActivation[Floats], channels: int, run: int) -> BiasActivation[Floats]:
    """Takes scratch runs 0 to 2."""
    mean, gain, bias = scratch_run(task, 0, run), scratch_run(task, 1, run), scratch_run(task, 2, run)
    tile_channels(f.mean, mean, channels, run)
    tile_channels(f.gain, gain, channels, run)
    tile_channels(f.bias, bias, channels, run)
    return BiasActivation(mean, gain, bias, f.activation)
