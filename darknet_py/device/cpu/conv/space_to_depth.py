"""A large strided convolution as a small one with stride 1, which Winograd's algorithm can take.

Each stride x stride square of pixels is folded into the channels of one pixel, in the input and
in the weights alike. AlexNet's 11x11/4 on 3 channels becomes 3x3/1 on 48.
"""

from typing import Any

from darknet_py.arrays import Host, Shape, ceil_div
from darknet_py.device import Conv, WeightCache, Window
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.codegen.simd import LANES, load, store
from darknet_py.device.cpu.conv import winograd
from darknet_py.device.cpu.conv.epilogue import Epilogue, Layout
from darknet_py.device.cpu.ops.blas import clear_floats, copy_floats, fill
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@Kernel
def _fold(task: Task, x: Floats, y: Floats, shape: Shape, folded: Shape, stride: int, pad: int, unfold: int) -> None:
    """y = x folded, with zeros where x ends. With `unfold`, y is added back into x instead."""
    first, last = span(folded.n * folded.h, task.part, task.parts)
    for line in range(first, last):
        clear_floats(y + line * folded.w * folded.c, 0 if unfold else folded.w * folded.c)
        top = line % folded.h * stride - pad
        for dy in range(max(0, -top), min(stride, shape.h - top)):
            row = x + (line // folded.h * shape.h + top + dy) * shape.w * shape.c
            for column in range(folded.w):
                left = column * stride - pad
                dx, count = max(0, -left), (min(left + stride, shape.w) - max(0, left)) * shape.c
                a, b = (
                    row + (left + dx) * shape.c,
                    y + (line * folded.w + column) * folded.c + (dy * stride + dx) * shape.c,
                )
                if unfold:
                    for i in range(0, count, LANES):
                        store(a + i, load(a + i) + load(b + i), count - i)
                else:
                    copy_floats(a, b, count)


def _folded(conv: Conv) -> Conv:
    out, stride = conv.output, conv.window.stride_x
    size = ceil_div(conv.window.size, stride)
    return Conv(
        Shape(out.n, out.h + size - 1, out.w + size - 1, stride**2 * conv.input.c), out, Window(size, 1, 1, 0), 1
    )


def suits(conv: Conv) -> bool:
    win = conv.window
    if not (win.square and win.stride_y == win.stride_x > 1 and win.dilation == conv.groups == 1):
        return False
    cost, m = winograd.best_tile(_folded(conv))
    return m > 0 and cost < winograd.direct_cost(conv)


def _fold_input(x: Host, conv: Conv) -> Host:
    shape = _folded(conv).input
    folded = workspace(shape.size)
    _fold(parts_for(shape.size), x, folded, conv.input, shape, conv.window.stride_x, conv.window.pad, False)
    return folded


def _weight_shapes(conv: Conv) -> tuple[Shape, Shape]:
    """The weights as an image, before and after folding."""
    plain, folded = (Shape(1, c.window.size, c.window.size, c.input.c * c.output.c) for c in (conv, _folded(conv)))
    return plain, folded


def takes(conv: Conv, layout: Layout) -> bool:
    return layout.x_pitch == conv.input.c and winograd.takes(_folded(conv), layout)


def forward(
    x: Host, weights: Host, y: Host, conv: Conv, finish: Epilogue, layout: Layout, cache: WeightCache | None
) -> None:
    shapes = _weight_shapes(conv)

    def folded() -> Any:
        y = workspace(shapes[1].size)
        _fold(parts_for(y.size), weights, y, *shapes, conv.window.stride_x, 0, False)
        return y

    winograd.forward(
        _fold_input(x, conv), folded, y, _folded(conv), finish, layout._replace(x_pitch=_folded(conv).input.c), cache
    )


def updates(x: Host, delta: Host, weight_updates: Host, conv: Conv) -> None:
    shapes = _weight_shapes(conv)
    folded = workspace(shapes[1].size)
    fill(folded, folded.size, 0.0)
    winograd.updates(_fold_input(x, conv), delta, folded, _folded(conv))
    _fold(parts_for(folded.size), weight_updates, folded, *shapes, conv.window.stride_x, 0, True)
