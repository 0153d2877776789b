"""Chooses the algorithm for each pass of a convolution."""

from types import ModuleType
from typing import Any

from darknet_py.arrays import Host, Shape
from darknet_py.device import POOL_2X2, BiasActivation, Conv, Residual, view
from darknet_py.device.cpu.conv import depthwise, grouped, implicit_gemm, space_to_depth, stem, winograd
from darknet_py.device.cpu.conv.epilogue import Layout, dense, make_finish
from darknet_py.device.cpu.ops.blas import copy
from darknet_py.device.cpu.ops.pooling import maxpool
from darknet_py.device.cpu.runtime.launch import workspace


def _algorithm(conv: Conv) -> ModuleType:
    return next((module for module in (depthwise, winograd, space_to_depth, stem) if module.suits(conv)), implicit_gemm)


def _pitch(array: Host, shape: Shape) -> int:
    return shape.c if array.flags.c_contiguous else array.strides[2] // array.itemsize


def convolve(
    x: Host, weights: Host, y: Host, conv: Conv, f: BiasActivation[Host] | None, prepared: dict[str, Any] | None,
    shortcut: Residual[Host] | None = None, halved: bool = False,
) -> None:  # fmt: skip
    if (wide := grouped.merged(conv)) != conv:
        conv, weights = wide, grouped.spread(weights, conv, prepared)
    algorithm, (big, out) = _algorithm(conv), conv[:2]
    layout, target = Layout(_pitch(x, big), _pitch(y, out), halved), y
    # What an algorithm cannot do itself goes through a whole array.
    if layout.x_pitch != big.c and not algorithm.takes(conv, dense(conv)._replace(x_pitch=layout.x_pitch)):
        copy(x, whole := workspace("whole_input", big.size), view(big._replace(c=layout.x_pitch)), view(big), big)
        x, layout = whole, layout._replace(x_pitch=big.c)
    if layout != dense(conv) and not algorithm.takes(conv, layout):
        target, layout = workspace("whole_output", out.size), dense(conv)._replace(x_pitch=layout.x_pitch)
    algorithm.forward(x, weights, target, conv, make_finish(target, False, f, shortcut), layout, prepared)
    if target is not y and halved:
        maxpool(target, y, None, out, out.halved, POOL_2X2)
    elif target is not y:
        copy(target, y, view(out), view(out._replace(c=_pitch(y, out))), out)


def convolve_backward(
    delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, prepared: dict[str, Any] | None = None
) -> None:
    if (wide := grouped.merged(conv)) != conv:
        conv, weights = wide, grouped.spread(weights, conv, prepared)
    algorithm = depthwise if depthwise.suits(conv) else winograd if winograd.suits_backward(conv) else implicit_gemm
    algorithm.backward(delta, weights, x_delta, conv, add, prepared)


def convolve_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    wide = grouped.merged(conv)
    sums = weight_updates if wide == conv else grouped.blank(weight_updates, conv)
    _algorithm(wide).updates(x, delta, sums, wide)
    if wide != conv:
        grouped.add_diagonal(sums, weight_updates, conv)
