"""A forward convolution as the algorithms take it."""

from typing import Any, NamedTuple

from darknet_py.device import Conv, WeightCache


class Layout(NamedTuple):
    """How the input and the output lie in memory."""

    x_pitch: int  # floats from one pixel to the next
    y_pitch: int
    maxpool: int  # the output is stored after a 2x2 maxpool


def dense(conv: Conv) -> Layout:
    return Layout(conv.input.c, conv.output.c, False)


class Forward(NamedTuple):
    x: Any
    weights: Any
    y: Any
    conv: Conv
    store: Any  # a Store
    layout: Layout
    cache: WeightCache | None = None
    int16: bool = False  # its products may be, where that is faster
    factors: Any = None  # [image][channel]: a 1x1 convolution's input is multiplied by these first
