"""Dropout. The mask is a hash of the seed and the position, so the backward pass needs no copy of it."""

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.device.cpu.codegen.jit import Floats, Ints
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


@Kernel
def _dropout(
    task: Task, x: Floats, y: Floats, seed: Ints, count: int, row: int, probability: float, salt: int, add: int
) -> None:
    key = (seed[0] ^ salt) + np.uint32(seed[1] * row) * 0x9E3779B9
    limit, scale = np.uint32(np.float32(probability) * 2**24), np.float32(1 / (1 - probability))
    first, last = span(count, task.part, task.parts)
    for i in range(first, last):
        h = np.uint32(i * 0x9E3779B9 + key)  # then MurmurHash3's finaliser, as in cl/dropout.cl
        h = np.uint32((h ^ h >> 16) * 0x85EBCA6B)
        h = np.uint32((h ^ h >> 13) * 0xC2B2AE35)
        value = x[i] * (scale if h >> 8 >= limit else np.float32(0))
        y[i] = y[i] + value if add else value


def dropout(x: Host, y: Host, seed: Host, shape: Shape, probability: float, salt: int, add: bool) -> None:
    _dropout(parts_for(shape.size), x, y, seed, shape.size, shape.flat.c, probability, salt, add)
