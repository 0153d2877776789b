"""Shapes, and the two kinds of array: NumPy's on the host and OpenCL's on a GPU."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    import pyopencl

Host: TypeAlias = NDArray[Any]
Gpu: TypeAlias = "pyopencl.Buffer"
A = TypeVar("A")  # the arrays of one device: Host or Gpu

CACHE_LINE = 64  # bytes, and the widest vector


class Shape(NamedTuple):
    """Activations are channels-last on both devices."""

    n: int
    h: int
    w: int
    c: int

    @property
    def pixels(self) -> int:
        return self.n * self.h * self.w

    @property
    def size(self) -> int:
        return self.pixels * self.c

    @property
    def flat(self) -> "Shape":
        return Shape(self.n, 1, 1, self.h * self.w * self.c)

    @property
    def halved(self) -> "Shape":
        return Shape(self.n, self.h // 2, self.w // 2, self.c)

    def __str__(self) -> str:
        return f"{self.w}x{self.h}x{self.c}"


NOTHING = Shape(0, 0, 0, 0)


def zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Host:
    """An array that starts on a cache line, with one to spare after its end.

    CPU kernels load whole vectors, so they may read (never write) that far past an array.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


def ceil_div(count: int, step: int) -> int:
    return (count + step - 1) // step
