"""At the first use of a GPU, each of its tiles is checked and timed once, since the table's figures are estimates.

The timings choose only among tiles, and all tiles give the same bits. So no result depends on them.
"""

import contextlib

from darknet_py.arrays import Shape
from darknet_py.device import Conv, Window
from darknet_py.device.opencl.costs import ConvChoice, gemm_cost
from darknet_py.device.opencl.kernels import OpenCL
from darknet_py.device.opencl.problems import Problem
from darknet_py.device.opencl.tiles import Efficiencies, default_tiles
from darknet_py.device.opencl.trial import Trial, best_seconds
from darknet_py.device.opencl.tuned import key, read_table, write_table
from darknet_py.device.opencl.tuner import is_right
from darknet_py.errors import DarknetError, log

# A 3x3 convolution with an image for each compute unit, so that it fills any device and takes milliseconds on all.
SIDE, CHANNELS, FILTERS = 16, 64, 256


def typical_problem(rt: OpenCL) -> Problem:
    images = rt.limits.units
    conv = Conv(Shape(images, SIDE, SIDE, CHANNELS), Shape(images, SIDE, SIDE, FILTERS), Window(3, 1, 1, 1), 1)
    return Problem(conv, updates=False)


def measure_peak(rt: OpenCL) -> float:
    """Multiplications a second."""
    zeros = rt.allocate((16,))
    return rt.spin(zeros) / best_seconds(rt, lambda: rt.spin(zeros))


def _measure(rt: OpenCL) -> Efficiencies:
    """A tile that cannot be built or run, or is wrong, gets 0."""
    log.info("Timing the kernels on %s. This happens once.", rt.describe())
    problem = typical_problem(rt)
    trial = Trial(rt, problem)
    peak = measure_peak(rt)
    estimates = default_tiles(rt.limits)
    efficiencies = dict.fromkeys(estimates, 0.0)
    results = set()
    for tile in efficiencies:
        choice = ConvChoice(0, tile, 1)
        try:
            usable = is_right(trial, choice)
        except DarknetError as error:
            log.warning("Left out the tile %s: %s", tile, error)
            usable = False
        if usable:
            results.add(rt.download(trial.result, problem.result)().tobytes())
            # The efficiency with which the estimate would be this time:
            efficiencies[tile] = gemm_cost(rt.limits, problem, tile, 1, 1.0) / (peak * trial.seconds(choice, False))
    if len(results) > 1:  # this compiler rounds them differently, so timings must not choose
        return {tile: estimates[tile] if measured else 0.0 for tile, measured in efficiencies.items()}
    return efficiencies


def calibrated_tiles(rt: OpenCL) -> Efficiencies:
    """The tiles that work, with their measured efficiencies."""
    tiles = default_tiles(rt.limits)
    stored = read_table(rt, "tiles")
    if all(isinstance(stored.get(key(tile)), float) for tile in tiles):
        return {tile: stored[key(tile)] for tile in tiles if stored[key(tile)] > 0}
    measured = _measure(rt)
    working = {tile: share for tile, share in measured.items() if share > 0}
    if not any(tile.stages for tile in working):
        raise DarknetError(f"{rt.describe()} gives no right matrix product. Try another driver")
    with contextlib.suppress(DarknetError):  # without a cache folder, the next run measures again
        write_table(rt, "tiles", {key(tile): share for tile, share in measured.items()})
    return working
