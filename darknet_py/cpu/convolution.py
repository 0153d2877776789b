"""Chooses the algorithm for each pass of a convolution."""

from typing import Any

from darknet_py.arrays import Host
from darknet_py.cpu import depthwise, direct, strided, winograd
from darknet_py.cpu.activations import NO_NEURONS
from darknet_py.device import Conv, Neurons


def convolve(
    x: Host, weights: Host, y: Host, conv: Conv, neurons: Neurons[Host] | None, prepared: dict[str, Any] | None
) -> None:
    if conv.depthwise:
        depthwise.forward(x, weights, y, conv, neurons or NO_NEURONS)
    elif winograd.choose(conv):
        winograd.forward(x, weights, y, conv, neurons or NO_NEURONS, prepared)
    elif strided.suits(conv):
        strided.forward(x, weights, y, conv, neurons or NO_NEURONS, prepared)
    else:
        direct.forward(x, weights, y, conv, neurons or NO_NEURONS)


def convolve_backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool) -> None:
    algorithm = depthwise if conv.depthwise else winograd if winograd.choose(winograd.reverse(conv)) else direct
    algorithm.backward(delta, weights, x_delta, conv, add)


def convolve_updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    algorithm = winograd if winograd.choose(conv) else strided if strided.suits(conv) else direct
    (depthwise if conv.depthwise else algorithm).updates(x, delta, weight_updates, conv)
