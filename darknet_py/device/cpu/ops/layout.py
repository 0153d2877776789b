"""Between the caller's (N, C, H, W) arrays and the channels-last ones."""

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.ops.blas import transpose
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span

RUN = 1024  # pixels that are woven while they are in the first-level cache
FEW = 4  # channels


@Kernel
def _weave(task: Task, x: Floats, y: Floats, images: int, channels: int, pixels: int) -> None:
    """One float at a time, since nothing may be read past the end of the caller's array."""
    runs = (pixels + RUN - 1) // RUN
    first, last = span(images * runs, task.part, task.parts)
    for run in range(first, last):
        n, start = run // runs, run % runs * RUN
        source, target = x + n * channels * pixels + start, y + (n * pixels + start) * channels
        if channels == 3:  # the compiler makes shuffles of this
            for i in range(min(RUN, pixels - start)):
                target[3 * i], target[3 * i + 1], target[3 * i + 2] = (
                    source[i],
                    source[pixels + i],
                    source[2 * pixels + i],
                )
            continue
        for c in range(channels):
            for i in range(min(RUN, pixels - start)):
                target[i * channels + c] = source[c * pixels + i]


def set_nchw(x: Host, y: Host) -> None:
    (n, c, h, w), pixels = x.shape, x.transpose(0, 2, 3, 1)
    if pixels.flags.c_contiguous or c > FEW:
        y[:n] = pixels
    else:
        _weave(parts_for(x.size), np.require(x, np.float32, ["C", "A"]), y, n, c, h * w)


def get_nchw(x: Host, shape: Shape) -> Host:
    n, h, w, c = shape
    if h * w == 1:
        return x.reshape(n, c, 1, 1).copy()
    y = np.empty((n, c, h, w), np.float32)
    transpose(x, y, n, h * w, c)
    return y
