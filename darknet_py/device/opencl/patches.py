"""A convolution as the kernels see it."""

from typing import NamedTuple

from darknet_py.arrays import Gpu, Shape
from darknet_py.device import Activation, Conv, View, view
from darknet_py.device.opencl.programs import Defines


class Axis(NamedTuple):
    """Tap k of output i is input i * stride - pad + k * dilation."""

    taps: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1


class Patches(NamedTuple):
    input: Shape
    output: Shape
    y: Axis
    x: Axis
    groups: int

    @property
    def weights(self) -> Shape:
        return Shape(self.y.taps, self.x.taps, self.input.c // self.groups, self.output.c)


def patches_of(conv: Conv) -> Patches:
    size, stride_y, stride_x, pad, dilation, extra_width, extra_pad = conv.window
    axes = Axis(size, stride_y, pad, dilation), Axis(size + extra_width, stride_x, pad + extra_pad, dilation)
    return Patches(conv.input, conv.output, *axes, conv.groups)


class Job(NamedTuple):
    """The output from the input and the weights; or with `updates`, the weights' delta from the input and its."""

    patches: Patches
    updates: bool

    @property
    def operand(self) -> Shape:
        return self.patches.output if self.updates else self.patches.weights

    @property
    def result(self) -> Shape:
        return self.patches.weights if self.updates else self.patches.output

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Rows, columns and depth of one group's matrix product."""
        return self.result.pixels, self.result.c // self.patches.groups, self.operand.pixels


class Epilogue(NamedTuple):
    """How a result is stored: through `BiasActivation`, then a `Residual`, each left out if its activation is 0."""

    target: View  # `other` lies likewise
    mean: "Gpu | None" = None
    gain: "Gpu | None" = None
    bias: "Gpu | None" = None
    activation: int = 0
    other: "Gpu | None" = None
    second: int = 0


def plainly(y: Gpu, shape: Shape, add: bool = False) -> Epilogue:
    return Epilogue(view(shape), other=y, second=Activation.LINEAR) if add else Epilogue(view(shape))


def curve(activation: int) -> Defines:
    return (("CURVE", int(activation)),) if activation > Activation.RAMP else ()
