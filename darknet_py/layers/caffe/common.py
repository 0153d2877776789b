"""Short compositions of kernels that several of Caffe's layers use."""

from typing import TypeAlias

import numpy as np

from darknet_py.arrays import A, Shape
from darknet_py.device import Device, Formula, Function, View, view
from darknet_py.device.tensor import Pair
from darknet_py.layer import Delta, Layer, State

Pair: TypeAlias = Pair  # an array and its twin on the GPU
FLOAT_MAX = float(np.finfo(np.float32).max)


def zero_delta(dev: Device[A], delta: Delta[A] | None, shape: Shape) -> None:
    """For an input with no gradient. The first layer to reach a delta must still write it."""
    if delta and not delta.add:
        dev.fill(delta.array, shape.size, 0.0)


def backward_nothing(l: Layer, s: State[A]) -> None:
    """The backward pass of a layer whose output does not vary smoothly with its input."""
    zero_delta(s.dev, s.delta, l.in_shape)


def apply(dev: Device[A], f: Function, x: A, y: A, count: int, times: A | None = None, add: bool = False) -> None:
    """y = times * f(x), element by element."""
    dev.function(x, times, y, count, f, False, add)


def product(dev: Device[A], a: A, b: A, y: A, shape: Shape, add: bool = False) -> None:
    """y = a * b, element by element."""
    dev.multiply(a, b, y, shape, view(shape), False, add)


def runs(count: int, length: int) -> Shape:
    """[count][length] floats, as the shape whose `avgpool` is the mean of each run."""
    return Shape(count, 1, length, 1)


def scale_runs(dev: Device[A], x: A, factors: A, y: A, shape: Shape, add: bool = False) -> None:
    """y = each of the `runs` of x, times its own factor."""
    dev.multiply(x, factors, y, shape.flat, View(image=1), True, add)


def spread_runs(dev: Device[A], values: A, y: A, shape: Shape, scale: float = 1.0, keep: float = 0.0) -> None:
    """Each of the `runs` of y = scale * its one value + keep * y."""
    dev.copy(values, y, View(image=1), view(shape), shape, scale, keep)


def one_hot(dev: Device[A], indexes: A, counting: A, y: A, shape: Shape) -> None:
    """Each of the `runs` of y gets 1 at its index, and 0 elsewhere. `counting` holds 0, 1, 2... for one run."""
    spread_runs(dev, indexes, y, shape)
    dev.copy(counting, y, View(), view(shape.flat), shape.flat, -1.0, 1.0)
    apply(dev, Function(Formula.ABS), y, y, shape.size)
    apply(dev, Function(Formula.STEP, scale=-1.0, shift=0.5), y, y, shape.size)
