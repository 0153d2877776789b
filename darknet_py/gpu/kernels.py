"""The table of `device.Device` on OpenCL: each entry launches the kernel of its name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Gpu, Host, Shape
from darknet_py.device import HALVING, Adam, Blend, Conv, Loss, Lrn, Neurons, Shortcut, View, Window
from darknet_py.gpu import convolution
from darknet_py.gpu.reduction import parts_for, sum_parts
from darknet_py.gpu.runtime import Runtime


def _cell(name: str) -> Any:
    """These all take arrays, then rows and size, and run a work-item for each value of the state."""

    def launch(rt: Runtime, *arguments: Any) -> None:
        rows, size = (value for value in arguments if type(value) is int)
        rt.each(f"cells.{name}", rows * size, *arguments)

    return launch


class OpenCL(Runtime):
    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Launches do not wait for the device, so running the Python again costs little."""
        work()
        return work

    def set_planes(self, x: Host, y: Gpu) -> None:
        (n, c, h, w), pixels = x.shape, x.transpose(0, 2, 3, 1)
        if pixels.flags.c_contiguous:
            self.push(pixels.astype(np.float32, copy=False), y)
        else:
            self.push(np.ascontiguousarray(x, np.float32), planes := self.workspace("planes", x.size))
            self.transpose(planes, y, n, c, h * w)

    def get_planes(self, x: Gpu, shape: Shape) -> Host:
        n, h, w, c = shape
        self.transpose(x, planes := self.workspace("planes", shape.size), n, h * w, c)
        return self.pull(np.empty((n, c, h, w), np.float32), planes)

    def spin(self, x: Gpu) -> int:
        count, rounds = 2048 * self.device.max_compute_units, 2048
        self.each("blas.spin", count, x, count, rounds)
        return 64 * count * rounds

    def fill(self, y: Gpu, count: int, value: float) -> None:
        self.each("blas.fill", count, y, count, float(value))

    def copy(
        self, x: Gpu, y: Gpu, source: View, target: View, block: Shape,
        scale: float = 1.0, keep: float = 0.0, shift: float = 0.0,
    ) -> None:  # fmt: skip
        self.each("blas.copy", block.size, x, y, source, target, block, *map(float, (scale, keep, shift)))

    def multiply(self, x: Gpu, factors: Gpu, y: Gpu, shape: Shape, at: View, spread: bool, add: bool) -> None:
        self.each("blas.multiply", shape.size, x, factors, y, shape, at, spread, add)

    def transpose(self, x: Gpu, y: Gpu, count: int, rows: int, columns: int, add: bool = False) -> None:
        self.each("blas.transpose", count * rows * columns, x, y, count, rows, columns, add)

    def convolve(
        self, x: Gpu, weights: Gpu, y: Gpu, conv: Conv, neurons: Neurons[Gpu] | None, prepared: dict[str, Any] | None,
        shortcut: Shortcut[Gpu] | None = None, halved: bool = False,
    ) -> None:  # fmt: skip
        whole = self.workspace("whole", conv.output.size) if halved else y
        convolution.forward(self, x, weights, whole, conv, neurons)
        if halved:
            self.maxpool(whole, y, None, conv.output, conv.output.halved, HALVING)
        if shortcut:
            self.each("neurons.shortcut", conv.output.size, *shortcut, y, conv.output.size)

    def convolve_backward(
        self, delta: Gpu, weights: Gpu, x_delta: Gpu, conv: Conv, add: bool, prepared: dict[str, Any] | None = None
    ) -> None:
        convolution.backward(self, delta, weights, x_delta, conv, add)

    convolve_updates = convolution.updates

    def activate(self, x: Gpu, neurons: Neurons[Gpu], y: Gpu, shape: Shape) -> None:
        self.each("neurons.activate", shape.size, x, *neurons, y, shape.size, shape.c)

    def _sum_pixels(self, kernel: str, arrays: tuple[Any, ...], sums: Gpu, shape: Shape) -> None:
        parts = parts_for(self, shape.pixels, shape.c)
        partial = self.workspace("partial", parts * 2 * shape.c)
        self.each(kernel, parts * shape.c, *arrays, partial, shape.size, shape.c, parts)
        sum_parts(self, partial, sums, parts, 2 * shape.c, add=False)

    def activate_backward(self, x: Gpu, neurons: Neurons[Gpu], delta: Gpu, sums: Gpu, shape: Shape) -> None:
        self._sum_pixels("neurons.activate_backward", (x, *neurons, delta), sums, shape)

    def moments(self, x: Gpu, mean: Gpu, variance: Gpu, shape: Shape) -> None:
        sums = self.workspace("moments", 2 * shape.c)
        for centre in (x, mean):  # distances from the first pixel give the mean, and those from the mean the variance
            self._sum_pixels("neurons.deviations", (x, centre), sums, shape)
            self.each("neurons.moments", shape.c, sums, centre, mean, variance, shape.pixels, shape.c)

    def batchnorm_gain(self, scales: Gpu, variance: Gpu, gain: Gpu, channels: int) -> None:
        self.each("neurons.batchnorm_gain", channels, scales, variance, gain, channels)

    def batchnorm_roll(self, new: Gpu, rate: Gpu, rolling: Gpu, channels: int, scale: float) -> None:
        self.each("neurons.batchnorm_roll", channels, new, rate, rolling, channels, float(scale))

    def batchnorm_backward(
        self, x: Gpu, neurons: Neurons[Gpu], variance: Gpu, sums: Gpu, delta: Gpu, scale_updates: "Gpu | None",
        shape: Shape,
    ) -> None:  # fmt: skip
        arrays = x, *neurons, variance, sums, delta, scale_updates
        self.each("neurons.batchnorm_backward", shape.size, *arrays, scale_updates is not None, shape.pixels, shape.c)

    def maxpool(self, x: Gpu, y: Gpu, indexes: "Gpu | None", input: Shape, output: Shape, window: Window) -> None:
        self.each("pooling.maxpool", output.size, x, y, indexes, indexes is not None, input, output, window)

    def maxpool_backward(
        self, delta: Gpu, indexes: Gpu, x_delta: Gpu, input: Shape, output: Shape, window: Window, add: bool
    ) -> None:
        self.each("pooling.maxpool_backward", input.size, delta, indexes, x_delta, input, output, window, add)

    def avgpool(self, x: Gpu, y: Gpu, shape: Shape) -> None:
        self.each("pooling.avgpool", shape.n * shape.c, x, y, shape)

    def dropout(self, x: Gpu, y: Gpu, count: int, probability: float, seed: int, add: bool) -> None:
        self.each("dropout.dropout", count, x, y, count, float(probability), seed, add)

    def lrn(self, x: Gpu, values: Gpu, y: Gpu, shape: Shape, lrn: Lrn, add: bool) -> None:
        self.each("lrn.lrn", shape.size, x, values, y, shape.size, shape.c, lrn.size, *map(float, lrn[1:]), add)

    lstm, lstm_backward, gru, gru_backward, gru_reset, gru_reset_backward = map(
        _cell, ("lstm", "lstm_backward", "gru", "gru_backward", "gru_reset", "gru_reset_backward")
    )

    def softmax(self, x: Gpu, starts: Gpu, rows: int, size: int, groups: int, temperature: float) -> None:
        self.each("losses.softmax", rows * groups, x, starts, rows, size, groups, float(temperature))

    def loss(self, x: Gpu, truth: Gpu, delta: Gpu, cost: Gpu, rows: int, size: int, kind: Loss) -> None:
        parts = parts_for(self, size, rows)
        partial = self.workspace("partial", parts * rows)
        self.each("losses.loss", rows * parts, x, truth, delta, partial, rows, size, parts, kind)
        sum_parts(self, partial, cost, parts, rows, add=False)

    def blend(self, weights: Gpu, shares: Gpu, sources: int, width: int, kind: Blend) -> None:
        self.each("blend.blend", width, weights, shares, sources, width, kind)

    def blend_backward(
        self, weights: Gpu, shares: Gpu, share_deltas: Gpu, updates: Gpu, sources: int, width: int, kind: Blend
    ) -> None:
        self.each("blend.blend_backward", width, weights, shares, share_deltas, updates, sources, width, kind)

    def sgd(self, values: Gpu, updates: Gpu, count: int, rate: float, decay: float, momentum: float) -> None:
        self.each("optimizers.sgd", count, values, updates, count, *map(float, (rate, decay, momentum)))

    def adam(
        self, values: Gpu, updates: Gpu, m: Gpu, v: Gpu, count: int, rate: float, decay: float, adam: Adam
    ) -> None:
        numbers = rate, decay, 1 - adam.beta1, 1 - adam.beta2, *adam[2:]
        self.each("optimizers.adam", count, values, updates, m, v, count, *map(float, numbers))
