"""A large strided convolution as a small one with stride 1, which Winograd's algorithm can take.

Each stride x stride square of pixels is folded into the channels of one pixel, in the input and
in the weights alike. AlexNet's 11x11/4 on 3 channels becomes 3x3/1 on 48.
"""

from typing import Any

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import Conv, Window
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.codegen.simd import LANES, load, store
from darknet_py.device.cpu.conv import winograd, winograd_updates
from darknet_py.device.cpu.conv.problem import Forward
from darknet_py.device.cpu.conv.winograd_choice import choose_for_updates, gemm_cost
from darknet_py.device.cpu.conv.winograd_weights import Weights, plain_taps
from darknet_py.device.cpu.ops.blas import clear_floats, copy_floats, fill
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@Kernel
def _fold(task: Task, x: Floats, y: Floats, shape: Shape, folded: Shape, stride: int, pad: int, unfold: int) -> None:
    """y = x folded, with zeros where x ends. With `unfold`, y is added back into x instead."""
    first, last = span(folded.n * folded.h, task.part, task.parts)
    for line in range(first, last):
        n, row = divmod(line, folded.h)
        top = row * stride - pad
        if not unfold:
            clear_floats(y + line * folded.w * folded.c, folded.w * folded.c)
        for dy in range(max(0, -top), min(stride, shape.h - top)):
            x_row = x + (n * shape.h + top + dy) * shape.w * shape.c
            for column in range(folded.w):
                left = column * stride - pad
                dx = max(0, -left)
                count = (min(left + stride, shape.w) - (left + dx)) * shape.c
                pixels = x_row + (left + dx) * shape.c
                channels = y + (line * folded.w + column) * folded.c + (dy * stride + dx) * shape.c
                if unfold:
                    for i in range(0, count, LANES):
                        store(pixels + i, load(pixels + i) + load(channels + i), count - i)
                else:
                    copy_floats(pixels, channels, count)


def folded(conv: Conv) -> Conv:
    out, stride = conv.output, conv.window.stride_x
    size = ceil_div(conv.window.size, stride)
    shape = Shape(out.n, out.h + size - 1, out.w + size - 1, stride**2 * conv.input.c)
    return Conv(shape, out, Window(size, 1, 1, 0), 1)


def _can_fold(conv: Conv) -> bool:
    win = conv.window
    return win.square and win.stride_y == win.stride_x > 1 and win.dilation == conv.groups == 1


def _fold_input(x: Any, conv: Conv) -> Host:
    shape = folded(conv).input
    y: Host = workspace(shape.size)
    _fold(parts_for(shape.size), x, y, conv.input, shape, conv.window.stride_x, conv.window.pad, False)
    return y


def _fold_weights(weights: Any, folded_weights: Any, conv: Conv, unfold: bool) -> None:
    """The weights count as one image, whose channels are theirs times their filters."""
    before, after = (Shape(1, c.window.size, c.window.size, c.input.c * c.output.c) for c in (conv, folded(conv)))
    _fold(parts_for(after.size), weights, folded_weights, before, after, conv.window.stride_x, 0, unfold)


def _folded_problem(p: Forward) -> Forward:
    conv = folded(p.conv)
    return p._replace(conv=conv, layout=p.layout._replace(x_pitch=conv.input.c))


def suits(p: Forward) -> bool:
    if not _can_fold(p.conv):
        return False
    choice = winograd.forward_choice(_folded_problem(p))
    return choice.variant is not None and choice.cost < gemm_cost(p.conv, p.cache is not None, p.int16)


def takes_layout(p: Forward) -> bool:
    return p.layout.x_pitch == p.conv.input.c and winograd.takes_layout(_folded_problem(p))


def forward(p: Forward) -> None:
    inner = _folded_problem(p)._replace(x=_fold_input(p.x, p.conv))

    def taps() -> Weights:
        weights = workspace(inner.conv.weights.size)
        _fold_weights(p.weights, weights, p.conv, unfold=False)
        return plain_taps(weights, inner.conv)

    winograd.convolve(inner, taps, winograd.forward_choice(inner))


def suits_updates(conv: Conv) -> bool:
    if not _can_fold(conv):
        return False
    choice = choose_for_updates(folded(conv))
    return choice.variant is not None and choice.cost < choose_for_updates(conv).cost


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    sums = workspace(folded(conv).weights.size)
    fill(sums, sums.size, 0.0)
    winograd_updates.updates(_fold_input(x, conv), delta, sums, folded(conv))
    _fold_weights(weight_updates, sums, conv, unfold=True)
