"""Kernels that only the plan's passes call, and only on a device whose `fusions()` names the pass.

Each does the work of several kernels of the table at once. The CPU has the first two, and OpenCL the others.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol

from darknet_py.arrays import A, Host, Shape
from darknet_py.device import BiasActivation, Conv, Epilogue, Method, Out, Slices, View, WeightCache


class ChannelSlice(NamedTuple, Generic[A]):
    """In place of an array: some of the channels of a wider one. `plan/in_place.py` lists the kernels that take it."""

    array: A
    start: int  # the first channel
    pitch: int  # floats from one pixel to the next


class FusedKernels(Protocol[A]):
    def convolve_fused(
        self, x: A, weights: A, y: Out[A], conv: Conv, epilogue: Epilogue[A] | None, slices: Slices | None,
        cache: WeightCache | None, factors: A | None = None, int16: bool = False,
    ) -> None:  # fmt: skip
        """convolve, and more. A 1x1 convolution's input is first multiplied by factors[image][channel]. With `int16`,
        the products may be of 16-bit integers."""

    def convolve_block(
        self, x: A, weights: list[A], y: Out[A], row_means: Out[A | None], convs: list[Conv],
        epilogues: list[Epilogue[A] | None], slices: Slices, int16: bool = False,
        cache: list[WeightCache | None] | None = None,
    ) -> None:  # fmt: skip
        """A depthwise convolution, with a 1x1 one before it, after it, or both. row_means[image][row][channel] gets
        the mean of each row of the depthwise one's output."""

    def moments_and_gain(self, x: A, mean: Out[A], variance: Out[A], shape: Shape, scales: A, gain: Out[A]) -> None:
        """moments, then batchnorm_gain."""

    def activate_backward_and_sums(
        self, x: A, f: BiasActivation[A], delta: Out[A], sums: Out[A], shape: Shape,
        bias_updates: Out[A | None] = None, rate: A | None = None, variance: A | None = None,
        rolling_mean: Out[A | None] = None, rolling_variance: Out[A | None] = None, unbias: float = 1.0,
    ) -> None:  # fmt: skip
        """activate_backward; then bias_updates += sums[0]; and with a `rate`, batchnorm_roll of f.mean and variance."""

    def activate_channels(self, x: A, f: BiasActivation[A], y: Out[A], shape: Shape, rules: Sequence[Host]) -> None:
        """y = scale * (f(x), or where `bypass`, x) + shift. rules is (bypass, scale, shift), each for every channel."""

    def maxpool_and_convolve(
        self, x: A, weights: A, y: Out[A], conv: Conv,
        epilogue: Epilogue[A] | None = None, slices: Slices | None = None, cache: WeightCache | None = None,
    ) -> None:  # fmt: skip
        """convolve, of the 2x2 maxpool of x, which is a whole array with twice the sides of conv.input."""

    def convolve_with_second_output(
        self, x: A, weights: A, y: Out[A], conv: Conv, epilogue: Epilogue[A] | None, slices: Slices | None,
        cache: WeightCache | None, second: Out[A], targets: Sequence[View],
        f: BiasActivation[A] | None = None, rules: Sequence[Host] = (),
    ) -> None:  # fmt: skip
        """convolve, 1x1 and with one group. Its result also goes to each of the `targets` of `second`, which differ
        only in their starts. With an `f`, it goes through activate_channels on the way there."""

    def copy_steps(
        self, x: A, y: Out[A], sources: Sequence[View], targets: Sequence[View], block: Shape,
        scale: float, first_keep: float, later_keep: float,
    ) -> None:  # fmt: skip
        """A copy for each pair of views. They differ only in their starts, and the targets are equal or disjoint."""

    def update_arena(
        self, values: Out[list[A]], updates: Out[list[A]], m: Out[list[A]], v: Out[list[A]], step: A,
        rates: Sequence[float], decays: Sequence[float], method: Method,
    ) -> None:  # fmt: skip
        """update, of parameters that lie in one arena."""


class FusesBlocks(Protocol):
    """A device with the pass "blocks"."""

    def is_worth_fusing(self, convs: list[Conv]) -> bool:
        """Whether `convolve_block` can take these convolutions, and is faster than they are apart."""
