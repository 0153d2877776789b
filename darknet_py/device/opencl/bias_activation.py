"""Launches cl/bias_activation.cl. Arrays of a layer's size may be slices of wider ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from darknet_py.arrays import Gpu, Host, Shape
from darknet_py.device import BiasActivation
from darknet_py.device.opencl.problems import as_slice
from darknet_py.device.opencl.programs import activation_defines
from darknet_py.device.opencl.runtime import Runtime


def _with_channels(array: Any, shape: Shape) -> tuple[Any, tuple[int, int]]:
    """An array and its `Channels`, as the kernels take them."""
    whole, start, pitch = as_slice(array, shape.c)
    return whole, (start, pitch)


class BiasActivations(Runtime):
    def _width_of(self, shape: Shape, *arrays: Any) -> int:
        return self.width(shape.c, *(number for array in arrays for number in _with_channels(array, shape)[1]))

    def activate(self, x: Any, f: BiasActivation[Gpu], y: Any, shape: Shape) -> None:
        arguments = *_with_channels(x, shape), *f, *_with_channels(y, shape), shape.pixels, shape.c
        width = self._width_of(shape, x, y)
        defines = activation_defines(f.activation)
        self.elementwise("bias_activation.activate", shape.size, *arguments, width=width, defines=defines)

    def activate_channels(self, x: Gpu, f: BiasActivation[Gpu], y: Gpu, shape: Shape, rules: Sequence[Host]) -> None:
        arguments = x, *f, np.array(rules, np.float32), y, shape.pixels, shape.c
        width = self.width(shape.c)
        defines = activation_defines(f.activation)
        self.elementwise("bias_activation.activate_channels", shape.size, *arguments, width=width, defines=defines)

    def _partial_sums(self, shape: Shape) -> tuple[Any, int]:
        """Room for the first stage of two sums over the pixels, and how many parts that has."""
        parts = self.parts(shape.pixels, shape.c // self.width(shape.c))
        return self.workspace(parts * 2 * shape.c), parts

    def activate_backward(self, x: Any, f: BiasActivation[Gpu], delta: Any, sums: Gpu, shape: Shape) -> None:
        self.activate_backward_and_sums(x, f, delta, sums, shape)

    def activate_backward_and_sums(
        self, x: Any, f: BiasActivation[Gpu], delta: Any, sums: Gpu, shape: Shape,
        bias_updates: Any = None, rate: Any = None, variance: Any = None,
        rolling_mean: Any = None, rolling_variance: Any = None, unbias: float = 1.0,
    ) -> None:  # fmt: skip
        partial, parts = self._partial_sums(shape)
        arguments = *_with_channels(x, shape), *f, *_with_channels(delta, shape), partial, shape.pixels, shape.c, parts
        width = self._width_of(shape, x, delta)
        defines = activation_defines(f.activation)
        self.elementwise("bias_activation.activate_backward", parts * shape.c, *arguments, width=width, defines=defines)
        biases = bias_updates is not None, bias_updates
        rolls = rate is not None, rate, f.mean, rolling_mean, variance, rolling_variance, float(unbias)
        second_stage = partial, sums, shape.c, parts, *biases, *rolls
        self.reduction("bias_activation.delta_sums", shape.c, parts, *second_stage, width=self.width(shape.c))

    def moments(self, x: Gpu, mean: Gpu, variance: Gpu, shape: Shape) -> None:
        self.moments_and_gain(x, mean, variance, shape, None, None)

    def moments_and_gain(self, x: Gpu, mean: Gpu, variance: Gpu, shape: Shape, scales: Any, gain: Any) -> None:
        partial, parts = self._partial_sums(shape)
        width = self.width(shape.c)
        sizes = shape.pixels, shape.c, parts
        self.elementwise("bias_activation.part_moments", parts * shape.c, x, partial, *sizes, width=width)
        arguments = partial, mean, variance, *sizes, gain is not None, scales, gain
        self.reduction("bias_activation.moments", shape.c, parts, *arguments, width=width)

    def batchnorm_gain(self, scales: Gpu, variance: Gpu, gain: Gpu, channels: int) -> None:
        arguments = scales, variance, gain, channels
        self.elementwise("bias_activation.batchnorm_gain", channels, *arguments, width=self.width(channels))

    def batchnorm_roll(self, new: Gpu, rate: Gpu, rolling: Gpu, channels: int, scale: float) -> None:
        arguments = new, rate, rolling, channels, float(scale)
        self.elementwise("bias_activation.batchnorm_roll", channels, *arguments, width=self.width(channels))

    def batchnorm_backward(
        self, x: Any, f: BiasActivation[Gpu], variance: Gpu, sums: Gpu, delta: Any, scale_updates: "Gpu | None",
        shape: Shape,
    ) -> None:  # fmt: skip
        inputs = *_with_channels(x, shape), f.mean, f.gain, variance, sums
        outputs = *_with_channels(delta, shape), scale_updates is not None, scale_updates
        width = self._width_of(shape, x, delta)
        self.elementwise(
            "bias_activation.batchnorm_backward", shape.size, *inputs, *outputs, shape.pixels, shape.c, width=width
        )
