"""The least time that a layer could take: its best algorithm's arithmetic at the device's peak, or its bytes at the
device's bandwidth, whichever is longer."""

import math
import time
from collections.abc import Callable

import numpy as np

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device.backend import Backend
from darknet_py.device.toom_cook import PRECISE
from darknet_py.layer import Layer
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.convolutional import ConvolutionalLayer
from darknet_py.network import Network

FLOATS = 1 << 18, 1 << 26  # the least and the most that bandwidth is measured on


def _best_rate(dev: Backend, work: Callable[[], int]) -> float:
    rates = []
    for _ in range(12):
        start, amount = time.perf_counter(), work()
        dev.finish()
        rates.append(amount / (time.perf_counter() - start))
    return max(rates)


def measure_device(net: Network) -> tuple[float, float]:
    """Multiplications and bytes per second. The bytes are read from an array the size of the weights and
    the largest output, so that a small network is held to the cache's speed."""
    dev, weights = net.dev, sum(p.values.size for l in net.layers for p in l.params)
    count = int(np.clip(weights + max(l.out_shape.size for l in net.layers), *FLOATS))
    shape = Shape(count // (32 * 1024), 8, 4, 1024)
    array, means = (dev.allocate((size,)) for size in (shape.size, shape.n * shape.c))
    dev.fill(array, shape.size, 0.0)  # until it is written, all its pages are one

    def stream() -> int:
        dev.avgpool(array, means, shape)
        return 4 * shape.size

    return _best_rate(dev, lambda: dev.spin(array)), _best_rate(dev, stream)


def _fewest_multiplies(l: Layer, points: int) -> float:
    """For one image, with Winograd's largest tile of so many points a side, and its transforms for nothing."""
    if not isinstance(l, ConvolutionalLayer) or l.conv.window[4:] != (1, 0, 0) or l.conv.depthwise:
        return l.multiplies
    size, *strides = l.conv.window[:3]
    savings = []
    for side, stride in zip(l.out_shape[1:3], strides, strict=True):
        taps = [len(range(phase, size, stride)) for phase in range(min(size, stride))]
        costs = (ceil_div(side, m) * sum(m + r - 1 for r in taps) for m in range(1, max(2, points + 2 - taps[0])))
        savings.append(min(costs) / (side * size))
    return l.multiplies * math.prod(savings)


def rooflines(net: Network, peak: float, bandwidth: float) -> Host:
    """Seconds for each layer. In inference the layers without weights could be fused away, and count as nothing."""
    seconds, n = np.zeros(len(net.layers)), net.shape.n
    for l in (l for l in net.layers if l.multiplies or net.train):
        weights, floats = sum(p.values.size for p in l.params), l.in_shape.size + l.out_shape.size
        multiplies = n * _fewest_multiplies(l, PRECISE)
        if net.train:  # the first layer has no input delta. The update reads the weights and their momentum
            multiplies += (2 if l.index else 1) * n * _fewest_multiplies(l, PRECISE + 1)
            weights, floats = 4 * weights, 2 * floats
        elif n == 1 and l.type is CONNECTED:  # about half of the rows meet a ReLU's zeros
            weights //= 2
        seconds[l.index] = max(multiplies / peak, 4 * (weights + floats) / bandwidth)
    return seconds
