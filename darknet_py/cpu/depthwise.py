"""Convolution with one filter per channel. A vector spans channels, so no matrix product is needed."""

from darknet_py.arrays import Host
from darknet_py.cpu.activations import NO_NEURONS, activate_rows
from darknet_py.cpu.blas import clear_floats, sum_parts
from darknet_py.cpu.jit import Floats
from darknet_py.cpu.parallel import Kernel, Task, parts_for, span, workspace
from darknet_py.cpu.simd import LANES, load, store
from darknet_py.device import Conv, Neurons

FORWARD, BACKWARD, UPDATES = range(3)


@Kernel
def _depthwise(
    task: Task, x: Floats, weights: Floats, y: Floats, conv: Conv, f: Neurons[Floats], mode: int, add: int
) -> None:
    """All three passes visit the same triples of input, weight and output, and add two's product to the third."""
    (_, h, w, c), out, win = conv.input, conv.output, conv.window
    first, last = span(out.n * out.h, task.part, task.parts)
    if mode == BACKWARD:  # windows overlap, so a task takes whole images
        first, last = span(out.n, task.part, task.parts)
        clear_floats(x + first * h * w * c, 0 if add else (last - first) * h * w * c)
        first, last = first * out.h, last * out.h
    elif mode == UPDATES:
        weights = weights + task.part * win.size * win.size * c
        clear_floats(weights, win.size * win.size * c)
    for line in range(first, last):
        outputs = y + line * out.w * c
        clear_floats(outputs, out.w * c if mode == FORWARD else 0)
        for tap in range(win.size * win.size):
            row = line % out.h * win.stride_y - win.pad + tap // win.size * win.dilation
            left = tap % win.size * win.dilation - win.pad
            if not 0 <= row < h:
                continue
            inputs = x + ((line // out.h * h + row) * w + left) * c
            for column in range(max(0, -(left // win.stride_x)), min(out.w, -((left - w) // win.stride_x))):
                a, b, total = inputs + column * win.stride_x * c, weights + tap * c, outputs + column * c
                if mode == BACKWARD:
                    a, total = total, a
                elif mode == UPDATES:
                    b, total = total, b
                for i in range(0, c, LANES):
                    store(total + i, load(total + i) + load(a + i) * load(b + i), c - i)
        activate_rows(outputs, f, outputs, out.w, c, 0, c)


def forward(x: Host, weights: Host, y: Host, conv: Conv, neurons: Neurons[Host] | Neurons[None]) -> None:
    _depthwise(parts_for(8 * conv.output.size), x, weights, y, conv, neurons, FORWARD, False)


def backward(delta: Host, weights: Host, x_delta: Host, conv: Conv, add: bool) -> None:
    _depthwise(parts_for(8 * conv.output.size, conv.output.n), x_delta, weights, delta, conv, NO_NEURONS, BACKWARD, add)


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    parts = parts_for(8 * conv.output.size)
    partial = workspace("partial", parts * weight_updates.size)
    _depthwise(parts, x, partial, delta, conv, NO_NEURONS, UPDATES, False)
    sum_parts(partial, weight_updates, parts, weight_updates.size, add=True)
