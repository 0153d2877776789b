"""The three passes of a convolution. The backward pass is a forward one, over the delta, with flipped weights."""

import functools
import math
from collections.abc import Iterator

from darknet_py.arrays import Gpu, Shape, ceil_div
from darknet_py.device import POINT, Conv, View, WeightCache
from darknet_py.device.opencl import winograd
from darknet_py.device.opencl.gemm import multiply, product_kernel, sum_parts
from darknet_py.device.opencl.patches import Axis, Epilogue, Job, Patches, curve, patches_of, plainly
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.device.opencl.tiles import Choice, choices, product_of
from darknet_py.device.opencl.tuned import key, read_tuned
from darknet_py.errors import DarknetError


class Convolutions(Runtime):
    jobs: dict[Job, None] | None = None  # for the tuner: those that have run, in order

    @functools.cached_property
    def tuned(self) -> dict[str, str]:
        return read_tuned(self)

    def can_run(self, job: Job, choice: Choice, activation: int = 0) -> bool:
        """Only the built kernel knows how many work-items its registers allow."""
        product, fused = product_of(self.limits, job, choice.winograd), choice.splits == 1 and not choice.winograd
        return choice.tile.items <= product_kernel(self, product, choice.tile, activation * fused).most_items

    def choose(self, job: Job, activation: int = 0) -> Choice:
        options, winner = choices(self.limits, job), self.tuned.get(key(job))
        for choice in [option for option in options if winner and key(option) == winner] + options:
            if self.can_run(job, choice, activation):
                return choice
        raise DarknetError(f"{self.describe()} cannot run 16 work-items in a group")

    def run(
        self, x: Gpu, operand: Gpu, y: Gpu, job: Job, choice: Choice, finish: Epilogue, cache: WeightCache | None
    ) -> None:
        if choice.winograd:
            winograd.convolve(self, x, operand, y, job, choice, finish, cache)
        else:
            multiply(self, x, operand, y, job, choice.tile, choice.splits, finish)

    def compute(
        self, x: Gpu, operand: Gpu, y: Gpu, job: Job, finish: Epilogue, cache: WeightCache | None = None
    ) -> None:
        p, width = job.patches, self.width(job.patches.input.c)
        if not 1 < p.groups == p.input.c == p.output.c:
            if self.jobs is not None:
                self.jobs[job] = None
            self.run(x, operand, y, job, self.choose(job, finish.activation), finish, cache)
        elif job.updates:
            parts = min(self.parts(p.output.pixels, p.weights.size // width), p.output.n * p.output.h)
            partial = self.workspace(count := parts * p.weights.size)
            self.each("depthwise.depthwise_updates", count, x, operand, partial, p, parts, width=width)
            sum_parts(self, partial, y, parts, p.weights, finish)
        else:
            arguments = x, operand, y, p, *finish
            self.each("depthwise.depthwise", p.output.size, *arguments, width=width, defines=curve(finish.activation))

    def transpose(self, x: Gpu, y: Gpu, count: int, rows: int, columns: int, add: bool = False) -> None:
        self.each("layout.transpose", count * rows * columns, x, y, count, rows, columns, add)

    def fill(self, y: Gpu, count: int, value: float) -> None:
        self.each("blas.fill", count, y, count, float(value), width=self.width(count))

    def convolve_updates(self, x: Gpu, delta: Gpu, weight_updates: Gpu, conv: Conv) -> None:
        job = Job(patches_of(conv), True)
        self.compute(x, delta, weight_updates, job, plainly(weight_updates, job.result, add=True))

    def _backward_turned(self, delta: Gpu, weights: Gpu, x_delta: Gpu, conv: Conv, add: bool) -> None:
        """The weights take the place of the image, so that only the smaller arrays are transposed."""
        rows, channels, filters = conv.input.pixels, conv.input.c, conv.output.c
        turned, result = self.workspace(conv.output.size), self.workspace(conv.input.size)
        job = Job(Patches(Shape(channels, 1, 1, filters), Shape(channels, 1, 1, rows), Axis(), Axis(), 1), False)
        self.transpose(delta, turned, 1, rows, filters)
        self.compute(weights, turned, result, job, plainly(result, job.result))
        self.transpose(result, x_delta, 1, channels, rows, add)

    def convolve_backward(
        self, delta: Gpu, weights: Gpu, x_delta: Gpu, conv: Conv, add: bool, cache: WeightCache | None = None
    ) -> None:
        p, (n, h, w, c) = patches_of(conv), conv.input
        if conv.window == POINT and conv.groups == 1 and cache is None and 4 * n * h * w < min(c, conv.output.c):
            return self._backward_turned(delta, weights, x_delta, conv, add)
        down, across, cell = list(_phases(p.y, h)), list(_phases(p.x, w)), p.weights.w * p.weights.c
        if not add and len(down) * len(across) < min(h, p.y.stride) * min(w, p.x.stride):
            self.fill(x_delta, conv.input.size, 0.0)
        for top, rows, y in down:
            for left, columns, x in across:
                output = Shape(n, ceil_div(h - top, p.y.stride), ceil_div(w - left, p.x.stride), c)
                job, line = Job(Patches(conv.output, output, y, x, p.groups), False), p.x.taps * cell
                cells = View(rows[0] * line + columns[0] * cell, rows.step * line, columns.step * cell, p.weights.c)
                flip = functools.partial(self._flip, weights, cells, job)
                flipped = self.packed_weights(cache, (f"flipped {top} {left}",), job.operand.size, flip)
                target = View((top * w + left) * c, h * w * c, p.y.stride * w * c, p.x.stride * c)
                own = None if cache is None else _within(cache, f"backward {top} {left}")
                self.compute(delta, flipped, x_delta, job, plainly(x_delta, output, add)._replace(target=target), own)

    def _flip(self, weights: Gpu, cells: View, job: Job, flipped: Gpu) -> None:
        self.each("layout.flip", job.operand.size, weights, flipped, cells, job.operand, job.patches.groups)


def _within(cache: WeightCache, name: str) -> WeightCache:
    """For weights that are derived from derived weights."""
    return lambda key, floats, pack: cache((f"{name} {key[0]}", *key[1:]), floats, pack)


def _phases(axis: Axis, extent: int) -> Iterator[tuple[int, range, Axis]]:
    """Every `stride`-th input meets the same taps. For each first input that meets any: those, and their axis."""
    taps, stride, pad, dilation = axis
    common = math.gcd(stride, dilation)
    for first in range(min(stride, extent)):
        last = next((k for k in reversed(range(taps)) if (first + pad - k * dilation) % stride == 0), None)
        if last is not None:
            met = range(last, -1, -stride // common)
            yield first, met, Axis(len(met), 1, (last * dilation - first - pad) // stride, dilation // common)
