"""Kernels that only the plan's passes call, and only on a device whose `fusions()` names the pass.

Each does the work of several kernels of the table in one launch.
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
