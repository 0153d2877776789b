"""The table of `device.Device` on OpenCL: each entry launches the kernel of its name."""

from typing import Any

import numpy as np

from darknet_py.arrays import Gpu, Host, Shape
from darknet_py.boxes import Grid, RegionLoss, YoloLoss
from darknet_py.device import (
    POOL_2X2,
    BiasActivation,
    Blend,
    Conv,
    Function,
    Loss,
    Lrn,
    Method,
    Slices,
    View,
    WeightCache,
    Window,
    view,
)
from darknet_py.device.opencl.convolution import Convolutions
from darknet_py.device.opencl.gemm import sum_parts
from darknet_py.device.opencl.patches import Epilogue, Job, curve, patches_of, plainly
from darknet_py.device.opencl.runtime import HostCall, Runtime


def _cell(name: str) -> Any:
    """These all take arrays, then rows and size, and run a work-item for each value of the state."""

    def launch(rt: Runtime, *arguments: Any) -> None:
        rows, size = (value for value in arguments if type(value) is int)
        rt.each(f"cells.{name}", rows * size, *arguments)

    return launch


class OpenCL(Convolutions):
    def fusions(self) -> frozenset[str]:
        return frozenset()

    def set_nchw(self, x: Host, y: Gpu, check: bool) -> bool:
        (n, c, h, w), pixels = x.shape, x.transpose(0, 2, 3, 1)
        if x.dtype == np.uint8:
            with self.staged(np.ascontiguousarray(pixels)) as staging:
                self.each("layout.unpack", x.size, staging, y, x.size)
        else:
            woven = pixels.flags.c_contiguous
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(pixels if woven else x, np.float32)
            if check and not np.isfinite(values).all():
                return False
            with self.staged(values) as staging:
                self.transpose(staging, y, *((1, 1, x.size) if woven else (n, c, h * w)))
        return True

    def get_nchw(self, x: Gpu, shape: Shape) -> Host:
        n, h, w, c = shape
        if h * w > 1:
            self.transpose(x, x := self.reuse("nchw", shape.size), n, h * w, c)
        return self.download(x, (n, c, h, w))()

    def spin(self, x: Gpu) -> int:
        count, rounds = 16 * self.crowd * self.limits.width, 1024
        self.each("peak.spin", count, x, count, rounds, width=self.limits.width)
        return 12 * count * rounds

    def copy(
        self, x: Gpu, y: Gpu, source: View, target: View, block: Shape,
        scale: float = 1.0, keep: float = 0.0, shift: float = 0.0,
    ) -> None:  # fmt: skip
        arguments = x, y, source, target, block, *map(float, (scale, keep, shift))
        self.each("blas.copy", block.size, *arguments, width=self.width(block.c, *source, *target))

    def multiply(self, x: Gpu, factors: Gpu, y: Gpu, shape: Shape, at: View, spread: bool, add: bool) -> None:
        width = self.width(shape.c, *(() if spread else at))
        self.each("blas.multiply", shape.size, x, factors, y, shape, at, spread, add, width=width)

    def add(self, x: Gpu, residual: Gpu, y: Gpu, count: int, activation: int) -> None:
        self.each("blas.add", count, x, residual, y, count, activation, width=self.width(count))

    def convolve(
        self, x: Gpu, weights: Gpu, y: Gpu, conv: Conv,
        epilogue: Any = None, slices: Slices | None = None, cache: WeightCache | None = None,
    ) -> None:  # fmt: skip
        assert slices is None
        f, residual, residual_activation, maxpool = epilogue or (None, None, 0, False)
        mean, gain, bias, activation = f or (None, None, None, 0)
        whole = self.workspace(conv.output.size) if maxpool else y
        finish = Epilogue(view(conv.output), mean, gain, bias, activation, residual, residual_activation)
        self.compute(x, weights, whole, Job(patches_of(conv), False), finish, cache)
        if maxpool:
            self.maxpool(whole, y, None, conv.output, conv.output.halved, POOL_2X2)

    def _on_host(self, kernel: str, read: tuple[Any, ...], written: tuple[Any, ...], *sizes: Any) -> None:
        assert self.recording is not None
        self.recording.launches.append(HostCall(kernel, read, written, sizes))

    def yolo_loss(
        self, output: Gpu, boxes: Gpu, anchors: Gpu, mask: Gpu, class_weights: Gpu, delta: Gpu, cost: Gpu,
        grid: Grid, f: YoloLoss,
    ) -> None:  # fmt: skip
        self._on_host("yolo_loss", (output, boxes, anchors, mask, class_weights), (delta, cost), grid, f)

    def region_loss(
        self, output: Gpu, boxes: Gpu, anchors: Gpu, families: Gpu, seen: Gpu, delta: Gpu, cost: Gpu,
        grid: Grid, f: RegionLoss,
    ) -> None:  # fmt: skip
        self._on_host("region_loss", (output, boxes, anchors, families, seen), (delta, cost), grid, f)

    def detection_loss(self, output: Gpu, boxes: Gpu, delta: Gpu, cost: Gpu, grid: Grid, f: RegionLoss) -> None:
        self._on_host("detection_loss", (output, boxes), (delta, cost), grid, f)

    def _neurons(self, name: str, count: int, channels: int, *arguments: Any, activation: int = 0) -> None:
        self.each(f"neurons.{name}", count, *arguments, width=self.width(channels), defines=curve(activation))

    def activate(self, x: Gpu, f: BiasActivation[Gpu], y: Gpu, shape: Shape) -> None:
        arguments = x, *f, y, shape.size, shape.c
        self._neurons("activate", shape.size, shape.c, *arguments, activation=f.activation)

    def _pairs(self, name: str, arrays: tuple[Any, ...], shape: Shape, activation: int = 0) -> tuple[Gpu, int]:
        """The first stage of two sums over the pixels. Returns the partial sums, and how many parts they have."""
        parts = self.parts(shape.pixels, shape.c // self.width(shape.c))
        partial = self.workspace(parts * 2 * shape.c)
        arguments = *arrays, partial, shape.size, shape.c, parts
        self._neurons(name, parts * shape.c, shape.c, *arguments, activation=activation)
        return partial, parts

    def activate_backward(self, x: Gpu, f: BiasActivation[Gpu], delta: Gpu, sums: Gpu, shape: Shape) -> None:
        partial, parts = self._pairs("activate_backward", (x, *f, delta), shape, f.activation)
        sum_parts(self, partial, sums, parts, block := Shape(1, 1, 2, shape.c), plainly(sums, block))

    def moments(self, x: Gpu, mean: Gpu, variance: Gpu, shape: Shape) -> None:
        partial, parts = self._pairs("part_moments", (x,), shape)
        arguments = partial, mean, variance, shape.pixels, shape.c, parts
        self.teams("neurons.moments", shape.c, parts, *arguments, width=self.width(shape.c))

    def batchnorm_gain(self, scales: Gpu, variance: Gpu, gain: Gpu, channels: int) -> None:
        self._neurons("batchnorm_gain", channels, channels, scales, variance, gain, channels)

    def batchnorm_roll(self, new: Gpu, rate: Gpu, rolling: Gpu, channels: int, scale: float) -> None:
        self._neurons("batchnorm_roll", channels, channels, new, rate, rolling, channels, float(scale))

    def batchnorm_backward(
        self, x: Gpu, f: BiasActivation[Gpu], variance: Gpu, sums: Gpu, delta: Gpu, scale_updates: "Gpu | None",
        shape: Shape,
    ) -> None:  # fmt: skip
        arguments = (
            x,
            *f,
            variance,
            sums,
            delta,
            scale_updates,
            scale_updates is not None,
            shape.pixels,
            shape.c,
        )
        self._neurons("batchnorm_backward", shape.size, shape.c, *arguments)

    def maxpool(self, x: Gpu, y: Gpu, indexes: "Gpu | None", input: Shape, output: Shape, window: Window) -> None:
        arguments = x, y, indexes, indexes is not None, input, output, window
        self.each("pooling.maxpool", output.size, *arguments, width=self.width(input.c))

    def maxpool_backward(
        self, delta: Gpu, indexes: Gpu, x_delta: Gpu, input: Shape, output: Shape, window: Window, add: bool
    ) -> None:
        arguments = delta, indexes, x_delta, input, output, window, add
        self.each("pooling.maxpool_backward", input.size, *arguments, width=self.width(input.c))

    def avgpool(self, x: Gpu, y: Gpu, shape: Shape) -> None:
        self.teams("pooling.avgpool", shape.n * shape.c, shape.h * shape.w, x, y, shape, width=self.width(shape.c))

    def dropout(self, x: Gpu, y: Gpu, seed: Gpu, shape: Shape, probability: float, salt: int, add: bool) -> None:
        self.each("dropout.dropout", shape.size, x, y, seed, shape.size, shape.flat.c, float(probability), salt, add)

    def layernorm(self, x: Gpu, y: Gpu, gains: Gpu, shape: Shape, epsilon: float) -> None:
        self.teams("layernorm.layernorm", shape.pixels, shape.c, x, y, gains, shape.pixels, shape.c, float(epsilon))

    def layernorm_backward(self, y: Gpu, gains: Gpu, delta: Gpu, x_delta: Gpu, shape: Shape, add: bool) -> None:
        arguments = y, gains, delta, x_delta, shape.pixels, shape.c, add
        self.teams("layernorm.layernorm_backward", shape.pixels, shape.c, *arguments)

    def lrn(self, x: Gpu, values: Gpu, y: Gpu, shape: Shape, lrn: Lrn, add: bool) -> None:
        self.each("lrn.lrn", shape.size, x, values, y, shape.size, shape.c, lrn.size, *map(float, lrn[1:]), add)

    def function(self, x: Gpu, values: "Gpu | None", y: Gpu, count: int, f: Function, slope: bool, add: bool) -> None:
        arguments = x, values, values is not None, y, count, f.formula, *map(float, f[1:]), slope, add
        self.each("functions.function", count, *arguments, width=self.width(count))

    def prelu(self, x: Gpu, slopes: Gpu, values: Gpu, y: Gpu, shape: Shape, add: bool) -> None:
        self.each(
            "functions.prelu", shape.size, x, slopes, values, y, shape.size, shape.c, add, width=self.width(shape.c)
        )

    lstm, lstm_backward, gru, gru_backward, gru_reset, gru_reset_backward = map(
        _cell, ("lstm", "lstm_backward", "gru", "gru_backward", "gru_reset", "gru_reset_backward")
    )

    def softmax(self, x: Gpu, starts: Gpu, rows: int, size: int, groups: int, temperature: float) -> None:
        self.teams("losses.softmax", rows * groups, size // groups, x, starts, rows, size, groups, float(temperature))

    def loss(self, x: Gpu, truth: Gpu, delta: Gpu, cost: Gpu, rows: int, size: int, kind: Loss) -> None:
        self.teams("losses.loss", rows, size, x, truth, delta, cost, rows, size, kind)

    def blend(self, weights: Gpu, shares: Gpu, sources: int, width: int, kind: Blend) -> None:
        self.each("blend.blend", width, weights, shares, sources, width, kind)

    def blend_backward(
        self, weights: Gpu, shares: Gpu, share_deltas: Gpu, updates: Gpu, sources: int, width: int, kind: Blend
    ) -> None:
        self.each("blend.blend_backward", width, weights, shares, share_deltas, updates, sources, width, kind)

    def update(
        self, values: Gpu, updates: Gpu, m: Gpu, v: Gpu, step: Gpu, count: int, rate: float, decay: float,
        method: Method,
    ) -> None:  # fmt: skip
        arguments = values, updates, m, v, step, count, float(rate), float(decay), method
        self.each("optimizers.update", count, *arguments, width=self.width(count))
