"""A pass of a convolution as a GEMM, and where its arrays lie."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.device import POINT, Activation, BiasActivation, Conv, Epilogue, View, view
from darknet_py.device.fused import ChannelSlice
from darknet_py.device.opencl.programs import Defines, activation_defines

NO_EPILOGUE: Epilogue[Any] = Epilogue()


class Problem(NamedTuple):
    """The output from the input and the weights; or with `updates`, the weights' delta from the input and the output's
    delta. The input's delta is a problem of the first kind."""

    conv: Conv
    updates: bool

    @property
    def operand(self) -> Shape:
        """The one besides the input."""
        return self.conv.output if self.updates else self.conv.weights

    @property
    def result(self) -> Shape:
        return self.conv.weights if self.updates else self.conv.output

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Rows, columns and depth of one group's GEMM."""
        return self.result.pixels, self.result.c // self.conv.groups, self.operand.pixels


def matrix_product(rows: int, columns: int, depth: int) -> Problem:
    return Problem(Conv(Shape(rows, 1, 1, depth), Shape(rows, 1, 1, columns), POINT, 1), updates=False)


def as_slice(array: Any, channels: int) -> ChannelSlice[Any]:
    """A whole array is the slice of all its channels."""
    return array if isinstance(array, ChannelSlice) else ChannelSlice(array, 0, channels)


def slice_view(x: ChannelSlice[Any], shape: Shape) -> View:
    return view(shape._replace(c=x.pitch), x.start)


class SecondOutput(NamedTuple):
    """See `convolve_with_second_output` in device/fused.py."""

    array: Any
    targets: Sequence[View]
    f: BiasActivation[Any] | None
    rules: Sequence[Host]

    @property
    def defines(self) -> Defines:
        return ("SECOND_OUTPUT", 1), ("SECOND_ACTIVATION", int(self.f.activation) if self.f else 0)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """SECOND_PARAMETERS of cl/epilogue.cl."""
        starts = np.array([target.start for target in self.targets], np.int32)
        places = self.array, self.targets[0]._replace(start=0), starts, len(starts)
        if self.f is None:
            return *places, None, None, None, None, 0
        return *places, self.f.mean, self.f.gain, self.f.bias, np.array(self.rules, np.float32), len(self.rules[0])


class Output(NamedTuple):
    """Where a result goes, and what is done to it on the way."""

    array: Any
    view: View  # of the array, and of the epilogue's residual
    epilogue: Epilogue[Any] = NO_EPILOGUE
    second: SecondOutput | None = None  # only for the implicit GEMM

    @property
    def offsets(self) -> tuple[int, ...]:
        """The starts and strides of its stores. A vector's width must divide them all."""
        views = [self.view, *self.second.targets] if self.second else [self.view]
        return tuple(number for at in views for number in at)

    @property
    def defines(self) -> Defines:
        defines = activation_defines(self.epilogue.f.activation if self.epilogue.f else 0)
        return defines + self.second.defines if self.second else defines

    @property
    def arguments(self) -> tuple[Any, ...]:
        """EPILOGUE_PARAMETERS of cl/epilogue.cl."""
        f = self.epilogue.f or (None, None, None, 0)
        second = self.second.arguments if self.second else ()
        return self.view, *f, self.epilogue.residual, self.epilogue.residual_activation, *second


def plain_output(y: Any, shape: Shape, add: bool = False) -> Output:
    """For an array or a slice of one. To add, the output is its own residual."""
    y = as_slice(y, shape.c)
    epilogue = Epilogue(residual=y.array, residual_activation=Activation.LINEAR) if add else NO_EPILOGUE
    return Output(y.array, slice_view(y, shape), epilogue)
