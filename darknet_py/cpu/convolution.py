"""Chooses the algorithm for each pass of a convolution."""

from types import ModuleType
from typing import Any

from darknet_py.arrays import Host
from darknet_py.cpu import depthwise, direct, strided, winograd
from darknet_py.cpu.finish import make_finish
from darknet_py.device import Conv, Neurons, Shortcut


def _algorithm(conv: Conv) -> ModuleType:
    return next((module for module in (depthwise, winograd, strided) if module.suits(conv)), direct)


def convolve(
    x: Host, weights: Host, y: Host, conv: Conv, neurons: Neurons[Host] | None, prepared: dict[str, Any] | None,
    shortcut: Shortcut[Host] | None = None,
) -> None:  # fmt: skip
    _algorithm(conv).forward(x, weights, y, conv, make_finish(y, False, neurons, shortcut), prepared)


def convolve_backward(
    delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool, prepared: dict[str, Any] | None = None
) -> None:
    algorithm = depthwise if depthwise.suits(conv) else winograd if winograd.suits(winograd.reverse(conv)) else direct
    algorithm.backward(delta, weights, x_delta, conv, add, prepared)


def convolve_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    _algorithm(conv).updates(x, delta, weight_updates, conv)
