"""Chooses the algorithm for each pass of a convolution."""

from types import ModuleType
from typing import Any

from darknet_py.arrays import Host
from darknet_py.device import POOL_2X2, Conv, Slices, WeightCache, view
from darknet_py.device.cpu.conv import depthwise, grouped, implicit_gemm, space_to_depth, stem, winograd
from darknet_py.device.cpu.conv.epilogue import Layout, dense, make_finish
from darknet_py.device.cpu.ops.blas import copy
from darknet_py.device.cpu.ops.pooling import maxpool
from darknet_py.device.cpu.runtime.launch import Offset, workspace


def _algorithm(conv: Conv) -> ModuleType:
    return next((module for module in (depthwise, winograd, space_to_depth, stem) if module.suits(conv)), implicit_gemm)


def convolve(
    x: Any, weights: Host, y: Any, conv: Conv,
    epilogue: Any = None, slices: Slices | None = None, cache: WeightCache | None = None,
) -> None:  # fmt: skip
    if (wide := grouped.merged(conv)) != conv:
        conv, weights = wide, grouped.spread(weights, conv, cache)
    algorithm, (big, out) = _algorithm(conv), conv[:2]
    slices = slices or Slices(0, big.c, 0, out.c)
    halved = bool(epilogue and epilogue.maxpool)
    x, y = Offset(x, slices.x_start), Offset(y, slices.y_start)
    layout, target = Layout(slices.x_pitch, slices.y_pitch, halved), y
    # What an algorithm cannot do itself goes through a whole array.
    if layout.x_pitch != big.c and not algorithm.takes(conv, dense(conv)._replace(x_pitch=layout.x_pitch)):
        copy(x, whole := workspace(big.size), view(big._replace(c=layout.x_pitch)), view(big), big)
        x, layout = whole, layout._replace(x_pitch=big.c)
    if layout != dense(conv) and not algorithm.takes(conv, layout):
        target, layout = workspace(out.size), dense(conv)._replace(x_pitch=layout.x_pitch)
    algorithm.forward(x, weights, target, conv, make_finish(target, False, epilogue), layout, cache)
    if target is not y and halved:
        maxpool(target, y, None, out, out.halved, POOL_2X2)
    elif target is not y:
        copy(target, y, view(out), view(out._replace(c=slices.y_pitch)), out)


def convolve_backward(
    delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None = None
) -> None:
    if (wide := grouped.merged(conv)) != conv:
        conv, weights = wide, grouped.spread(weights, conv, cache)
    algorithm = depthwise if depthwise.suits(conv) else winograd if winograd.suits_backward(conv) else implicit_gemm
    algorithm.backward(delta, weights, x_delta, conv, add, cache)


def convolve_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    wide = grouped.merged(conv)
    sums = weight_updates if wide == conv else grouped.blank(weight_updates, conv)
    _algorithm(wide).updates(x, delta, sums, wide)
    if wide != conv:
        grouped.add_diagonal(sums, weight_updates, conv)
