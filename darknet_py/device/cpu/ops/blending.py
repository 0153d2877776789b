"""The weights of a weighted shortcut: weights[sources][width], normalised over the sources. There are few of them."""

import math

from darknet_py.arrays import Host
from darknet_py.device import BLEND_EPSILON, Blend
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.runtime.launch import Kernel, Task


@inline
def _raised(column: Floats, source: int, sources: int, width: int, kind: int) -> float:
    """One weight's share before it is normalised."""
    if kind == Blend.RELU:
        return float(max(column[source * width], 0.0))
    largest = column[0]
    for i in range(sources):
        largest = max(largest, column[i * width])
    return math.exp(column[source * width] - largest)


@inline
def _total(column: Floats, sources: int, width: int, kind: int) -> float:
    total = BLEND_EPSILON
    for i in range(sources):
        total += _raised(column, i, sources, width, kind)
    return total


@Kernel
def _blend(task: Task, weights: Floats, shares: Floats, sources: int, width: int, kind: int) -> None:
    for c in range(width):
        total = _total(weights + c, sources, width, kind)
        for i in range(sources):
            share = _raised(weights + c, i, sources, width, kind) / total
            shares[i * width + c] = weights[i * width + c] if kind == Blend.NONE else share


def blend(weights: Host, shares: Host, sources: int, width: int, kind: Blend) -> None:
    _blend(1, weights, shares, sources, width, kind)


@Kernel
def _blend_backward(
    task: Task, weights: Floats, shares: Floats, share_deltas: Floats, updates: Floats, sources: int, width: int,
    kind: int,
) -> None:  # fmt: skip
    for c in range(width):
        total = _total(weights + c, sources, width, kind)
        common = 0.0  # what the normalisation takes back from every source
        for at in range(c, sources * width, width):
            common += share_deltas[at] * shares[at]
        for i in range(sources):
            at = i * width + c
            slope = _raised(weights + c, i, sources, width, kind)
            if kind == Blend.RELU:
                slope = 1.0 if weights[at] > 0 else 0.0
            updates[at] += share_deltas[at] if kind == Blend.NONE else slope * (share_deltas[at] - common) / total


def blend_backward(
    weights: Host, shares: Host, share_deltas: Host, updates: Host, sources: int, width: int, kind: Blend
) -> None:
    _blend_backward(1, weights, shares, share_deltas, updates, sources, width, kind)
