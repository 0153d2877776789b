"""Chooses the algorithm for each pass of a convolution."""

from types import ModuleType
from typing import Any

from darknet_py.arrays import Host
from darknet_py.device import POOL_2X2, Conv, Epilogue, Slices, WeightCache, view
from darknet_py.device.cpu.conv import (
    depthwise,
    depthwise_updates,
    grouped,
    implicit_gemm,
    space_to_depth,
    stem,
    winograd,
    winograd_updates,
)
from darknet_py.device.cpu.conv.epilogue import make_store
from darknet_py.device.cpu.conv.problem import Forward, Layout, dense
from darknet_py.device.cpu.ops.blas import copy, fill
from darknet_py.device.cpu.ops.pooling import maxpool
from darknet_py.device.cpu.runtime.launch import Offset, workspace


def algorithm_for(p: Forward) -> ModuleType:
    """Each has `forward`, and `takes_layout`, which says whether it can take the problem's layout."""
    if depthwise.suits(p.conv):
        return depthwise
    if winograd.suits(p):
        return winograd
    if space_to_depth.suits(p):
        return space_to_depth
    return stem if stem.suits(p.conv) else implicit_gemm


def convolve_fused(
    x: Any, weights: Any, y: Any, conv: Conv, epilogue: Epilogue[Any] | None = None, slices: Slices | None = None,
    cache: WeightCache | None = None, factors: Any = None, int16: bool = False,
) -> None:  # fmt: skip
    wide = grouped.merged(conv)
    if wide != conv:
        weights = grouped.merged_weights(weights, conv, cache)
    x_start, x_pitch, y_start, y_pitch = slices or Slices(0, conv.input.c, 0, conv.output.c)
    layout = Layout(x_pitch, y_pitch, maxpool=bool(epilogue and epilogue.maxpool))
    stores_plainly = not layout.maxpool and not (epilogue and epilogue.residual is not None)
    assert stores_plainly or y_pitch == conv.output.c, "only a plain store can go to a slice"
    x, y = Offset(x, x_start), Offset(y, y_start)
    p = Forward(x, weights, y, wide, make_store(y, epilogue), layout, cache, int16, factors)
    algorithm = algorithm_for(p)

    # An algorithm that cannot take the layout reads or writes a dense copy.
    only_x_sliced = p._replace(layout=dense(conv)._replace(x_pitch=x_pitch))
    if not algorithm.takes_layout(only_x_sliced):
        p = p._replace(x=workspace(conv.input.size), layout=layout._replace(x_pitch=conv.input.c))
        copy(x, p.x, view(conv.input._replace(c=x_pitch)), view(conv.input), conv.input)
    if algorithm.takes_layout(p):
        algorithm.forward(p)
        return
    dense_y = workspace(conv.output.size)
    dense_layout = p.layout._replace(y_pitch=conv.output.c, maxpool=False)
    algorithm.forward(p._replace(y=dense_y, store=make_store(dense_y, epilogue), layout=dense_layout))
    if layout.maxpool:
        maxpool(dense_y, y, None, conv.output, conv.output.halved, POOL_2X2)
    else:
        copy(dense_y, y, view(conv.output), view(conv.output._replace(c=y_pitch)), conv.output)


convolve = convolve_fused


def convolve_backward(
    delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, cache: WeightCache | None = None
) -> None:
    wide = grouped.merged(conv)
    if wide != conv:
        weights = grouped.merged_weights(weights, conv, cache)
    algorithm = depthwise if depthwise.suits(wide) else winograd if winograd.suits_backward(wide) else implicit_gemm
    algorithm.backward(delta, weights, x_delta, wide, add, cache)


def _updates_algorithm(conv: Conv) -> ModuleType:
    if depthwise.suits(conv):
        return depthwise_updates
    if winograd_updates.suits(conv):
        return winograd_updates
    if space_to_depth.suits_updates(conv):
        return space_to_depth
    return stem if stem.suits(conv) else implicit_gemm


def convolve_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    wide = grouped.merged(conv)
    if wide == conv:
        _updates_algorithm(conv).updates(x, delta, weight_updates, conv)
        return
    sums = workspace(wide.weights.size)
    fill(sums, sums.size, 0.0)
    _updates_algorithm(wide).updates(x, delta, sums, wide)
    grouped.add_diagonal(sums, weight_updates, conv)
