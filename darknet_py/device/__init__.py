"""The table of kernels: all that layers know of hardware. `cpu` and `opencl` each implement it.

Arguments run inputs, outputs, sizes. `Out` marks an array that a kernel writes, which is how a plan knows what depends
on what. Arrays are float32 and channels-last unless said otherwise. A delta is minus the gradient of the loss, summed
over the batch. With `add`, a result is added to what the output holds; without it the old contents are never read.
"""

from typing import TYPE_CHECKING, Annotated, Protocol, TypeAlias

from darknet_py.arrays import A, Shape
from darknet_py.boxes import Grid, RegionLoss, YoloLoss
from darknet_py.device.arguments import (
    BATCHNORM_EPSILON,
    BLEND_EPSILON,
    MASKED_TRUTH,
    POINT,
    POOL_2X2,
    RAMPS,
    Activation,
    BiasActivation,
    Blend,
    Conv,
    Epilogue,
    Formula,
    Function,
    Hyperparameters,
    Loss,
    Lrn,
    Method,
    Slices,
    View,
    WeightCache,
    Window,
    view,
)

if TYPE_CHECKING:
    from darknet_py.device.tensor import Tensor

__all__ = [
    "BATCHNORM_EPSILON", "BLEND_EPSILON", "MASKED_TRUTH", "POINT", "POOL_2X2", "RAMPS", "Activation", "BiasActivation",
    "Blend", "Conv", "Device", "Epilogue", "Formula", "Function", "Hyperparameters", "Kernels", "Loss", "Lrn", "Method",
    "Slices", "View", "WeightCache", "Window", "view",
]  # fmt: skip

Out: TypeAlias = Annotated[A, "written"]


class Kernels(Protocol[A]):
    def fill(self, y: Out[A], count: int, value: float) -> None: ...

    def copy(
        self, x: A, y: Out[A], source: View, target: View, block: Shape,
        scale: float = 1.0, keep: float = 0.0, shift: float = 0.0,
    ) -> None:  # fmt: skip
        """y = scale * x + keep * y + shift over a block. With keep = 0, y is not read."""

    def add(self, x: A, residual: A, y: Out[A], count: int, activation: int) -> None:
        """y = activation(x + residual), for one of the RAMPS."""

    def multiply(self, x: A, factors: A, y: Out[A], shape: Shape, at: View, spread: bool, add: bool) -> None:
        """y = x * the factors that lie `at`. With `spread`, one factor serves all the channels of a pixel."""

    def transpose(self, x: A, y: Out[A], count: int, rows: int, columns: int, add: bool = False) -> None:
        """[count][rows][columns] to [count][columns][rows]."""

    def convolve(
        self, x: A, weights: A, y: Out[A], conv: Conv,
        epilogue: Epilogue[A] | None = None, slices: Slices | None = None, cache: WeightCache | None = None,
    ) -> None:  # fmt: skip
        """Layers give the first four arguments. The plan fills in the rest."""

    def convolve_backward(
        self, delta: A, weights: A, x_delta: Out[A], conv: Conv, add: bool, cache: WeightCache | None = None
    ) -> None: ...

    def convolve_updates(self, x: A, delta: A, weight_updates: Out[A], conv: Conv) -> None:
        """Add the weights' delta to weight_updates."""

    def activate(self, x: A, f: BiasActivation[A], y: Out[A], shape: Shape) -> None: ...

    def activate_backward(self, x: A, f: BiasActivation[A], delta: Out[A], sums: Out[A], shape: Shape) -> None:
        """delta *= the activation's slope; then sums[2][c] = the sums of delta and of delta * (x - mean)."""

    def moments(self, x: A, mean: Out[A], variance: Out[A], shape: Shape) -> None:
        """Per channel, dividing by the number of pixels."""

    def batchnorm_gain(self, scales: A, variance: A, gain: Out[A], channels: int) -> None:
        """gain = scales / sqrt(variance + BATCHNORM_EPSILON)."""

    def batchnorm_roll(self, new: A, rate: A, rolling: Out[A], channels: int, scale: float) -> None:
        """rolling += rate[0] * (scale * new - rolling)."""

    def batchnorm_backward(
        self, x: A, f: BiasActivation[A], variance: A, sums: A, delta: Out[A], scale_updates: Out[A | None],
        shape: Shape,
    ) -> None:  # fmt: skip
        """After activate_backward: turn delta into that of x, and add to scale_updates."""

    def maxpool(self, x: A, y: Out[A], indexes: Out[A | None], input: Shape, output: Shape, window: Window) -> None:
        """indexes (int32) gets ky * size + kx of each window's first maximum. NaN never wins."""

    def maxpool_backward(
        self, delta: A, indexes: A, x_delta: Out[A], input: Shape, output: Shape, window: Window, add: bool
    ) -> None: ...

    def avgpool(self, x: A, y: Out[A], shape: Shape) -> None:
        """The mean of each image, per channel."""

    def dropout(self, x: A, y: Out[A], seed: A, shape: Shape, probability: float, salt: int, add: bool) -> None:
        """Zero some elements and scale up the rest. Both devices choose by a hash of seed[0] ^ salt (int32), and of the
        place in a batch in which x starts at row seed[1]."""

    def layernorm(self, x: A, y: Out[A], gains: Out[A], shape: Shape, epsilon: float) -> None:
        """Over the channels of each pixel: gains[pixel] = 1 / sqrt(variance + epsilon), and y = (x - mean) * gain."""

    def layernorm_backward(self, y: A, gains: A, delta: A, x_delta: Out[A], shape: Shape, add: bool) -> None:
        """From the delta of y to that of x."""

    def lrn(self, x: A, values: A, y: Out[A], shape: Shape, lrn: Lrn, add: bool) -> None:
        """y = values * (kappa + alpha * Darknet's sum of x * x over nearby channels) ** -beta."""

    def function(self, x: A, values: A | None, y: Out[A], count: int, f: Function, slope: bool, add: bool) -> None:
        """y = values * f(x), or with `slope`, values * its derivative. Without values they are 1."""

    def prelu(self, x: A, slopes: A, values: A, y: Out[A], shape: Shape, add: bool) -> None:
        """y = values, times their channel's slope where x is not above 0."""

    def lstm(self, gates: A, old_c: A, c: Out[A], h: Out[A], rows: int, size: int) -> None:
        """One step. gates is [rows][f, i, g, o][size], before their activations."""

    def lstm_backward(
        self, gates: A, old_c: A, c: A, h_delta: A, c_delta: Out[A], gates_delta: Out[A], rows: int, size: int
    ) -> None:
        """c_delta, the delta of c, becomes that of old_c."""

    def gru_reset(self, gates: A, old_h: A, reset: Out[A], rows: int, size: int) -> None:
        """reset = r * old_h. gates is [rows][z, r][size], before their activations."""

    def gru_reset_backward(
        self, gates: A, old_h: A, delta: A, gates_delta: Out[A], h_delta: Out[A], rows: int, size: int
    ) -> None:
        """Write the half of gates_delta that is r's, and add to h_delta."""

    def gru(self, gates: A, candidate: A, old_h: A, h: Out[A], rows: int, size: int, tanh: bool) -> None:
        """h = z * old_h + (1 - z) * the logistic, or the tanh, of the candidate."""

    def gru_backward(
        self, gates: A, candidate: A, old_h: A, h_delta: Out[A], gates_delta: Out[A], candidate_delta: Out[A],
        rows: int, size: int, tanh: bool,
    ) -> None:  # fmt: skip
        """Write the half of gates_delta that is z's. h_delta, the delta of h, becomes that of old_h."""

    def softmax(self, x: Out[A], starts: A, rows: int, size: int, groups: int, temperature: float) -> None:
        """In place. Group g of each row runs from starts[g] to starts[g + 1] (int32)."""

    def loss(self, x: A, truth: A, delta: Out[A], cost: Out[A], rows: int, size: int, kind: Loss) -> None:
        """cost has one number per row."""

    def yolo_loss(
        self, output: A, boxes: A, anchors: A, mask: A, class_weights: A, delta: Out[A], cost: Out[A],
        grid: Grid, f: YoloLoss,
    ) -> None:  # fmt: skip
        """boxes is [n][grid.boxes][x, y, w, h, class], where a width of 0 ends an image's. anchors is
        [grid.all_anchors][w, h] in fractions of the image, and mask (int32) names this head's.
        cost has one number per image."""

    def region_loss(
        self, output: A, boxes: A, anchors: A, families: A, seen: A, delta: Out[A], cost: Out[A],
        grid: Grid, f: RegionLoss,
    ) -> None:  # fmt: skip
        """families (int32) is [class][parent, first sibling, end of the siblings]. While seen[0], the images trained
        on, is below ANCHOR_PULL_IMAGES, every box is drawn gently to its anchor. cost has one number per image."""

    def detection_loss(self, output: A, boxes: A, delta: Out[A], cost: Out[A], grid: Grid, f: RegionLoss) -> None:
        """YOLOv1's. cost has one number per image."""

    def blend(self, weights: A, shares: Out[A], sources: int, width: int, kind: Blend) -> None:
        """Normalise weights[sources][width] over the sources."""

    def blend_backward(
        self, weights: A, shares: A, share_deltas: A, updates: Out[A], sources: int, width: int, kind: Blend
    ) -> None:
        """Add the weights' delta to updates."""

    def update(
        self, values: Out[A], updates: Out[A], m: Out[A], v: Out[A], step: A, count: int, rate: float, decay: float,
        method: Method,
    ) -> None:  # fmt: skip
        """`step` holds Hyperparameters, whose rate and decay are multiplied by these."""


class Device(Kernels[A], Protocol[A]):
    """What a layer's forward and backward are handed as `s.dev`."""

    def pick(self, host: "Tensor", gpu: "Tensor | None") -> A:
        """The half of a pair, such as output and output_gpu, that the GPU flag selects."""
