"""Winograd's convolution: transform, multiply, transform back. Squares go through the workspace a chunk at a time."""

import functools
from typing import NamedTuple

from darknet_py.arrays import Gpu, Shape, ceil_div
from darknet_py.device import View, WeightCache, view
from darknet_py.device.opencl.gemm import multiply
from darknet_py.device.opencl.patches import Epilogue, Job, curve, plainly
from darknet_py.device.opencl.programs import Defines
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.device.opencl.tiles import Choice, count_squares, squares_at_once, transformed
from darknet_py.device.toom_cook import toom_cook

OUTPUT, WEIGHTS, INPUT = range(3)  # toom_cook's matrices


class Tiling(NamedTuple):
    """Some of the squares that lie `step` apart, `down` x `across` on each image."""

    first: int
    count: int  # type: ignore[assignment]
    down: int = 1
    across: int = 1
    step: int = 0
    pad_y: int = 0
    pad_x: int = 0


@functools.cache
def _matrix(m: int, taps: int, which: int, gathers: bool) -> Defines:
    matrix = toom_cook(m, taps)[which]
    matrix = matrix.T if gathers else matrix
    rows = ", ".join("{" + ", ".join(f"{value:.9e}f" for value in row) + "}" for row in matrix)
    return ("MATRIX", f"{{{rows}}}"), ("OUTS", len(matrix)), ("INS", matrix.shape[1]), ("GATHERS", int(gathers))


def convolve(
    rt: Runtime,
    x: Gpu,
    operand: Gpu,
    y: Gpu,
    job: Job,
    choice: Choice,
    finish: Epilogue,
    cache: WeightCache | None,
) -> None:
    p, m = job.patches, choice.winograd

    def transform(which: int, source: Gpu, target: Gpu, image: Shape, tiling: Tiling, to: View | Epilogue) -> None:
        end = to if isinstance(to, Epilogue) else Epilogue(to)
        width = rt.width(image.c) if rt.limits.kind == "CPU" else 1  # a GPU has no registers for a square of vectors
        defines = _matrix(m, p.y.taps, which, end is to) + curve(end.activation)
        arguments = source, target, image, tiling, *end
        rt.each("winograd.transform", tiling.count * image.c, *arguments, width=width, defines=defines)

    # The weights count as one small image for each channel.
    taps, _, channels, filters = p.weights
    windows, cells = Shape(channels, taps, taps, filters), View(0, filters, p.weights.flat.c, channels * filters)
    total, most = count_squares(job, m), squares_at_once(rt.limits, job, m, rt.workspace_images)
    chunk = transformed(job, m, most).patches
    inputs, outputs = rt.workspace(chunk.input.size), rt.workspace(chunk.output.size)
    if job.updates:
        weights = rt.workspace(chunk.weights.size)
    else:
        spread = functools.partial(transform, WEIGHTS, operand, image=windows, tiling=Tiling(0, channels), to=cells)
        weights = rt.packed_weights(cache, ("winograd", m), chunk.weights.size, spread)
    for first in range(0, total, most):
        squares = Tiling(first, min(most, total - first), ceil_div(p.output.h, m), ceil_div(p.output.w, m), m)
        product = transformed(job, m, squares.count)
        transform(INPUT, x, inputs, p.input, squares._replace(pad_y=p.y.pad, pad_x=p.x.pad), view(p.input))
        if job.updates:
            transform(OUTPUT, operand, outputs, p.output, squares, view(p.output))
            multiply(rt, inputs, outputs, weights, product, *choice[1:], plainly(weights, product.result, first > 0))
        else:
            multiply(rt, inputs, weights, outputs, product, *choice[1:], plainly(outputs, product.result))
            transform(OUTPUT, outputs, y, p.output, squares, finish)
    if job.updates:
        transform(WEIGHTS, weights, y, windows, Tiling(0, channels), finish._replace(target=cells))
