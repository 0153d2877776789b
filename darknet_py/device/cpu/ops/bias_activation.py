"""The passes that apply bias, gain and activation, and their slopes."""

from darknet_py.arrays import Host, Shape
from darknet_py.device import Activation as Act
from darknet_py.device import BiasActivation
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, load, splat, store, where
from darknet_py.device.cpu.ops.activations import curve, ramp
from darknet_py.device.cpu.ops.blas import clear_floats, sum_parts
from darknet_py.device.cpu.ops.wide import narrow, wide, wide_bias_activation, wide_row, wide_scratch
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@inline
def _curve_rows(x: Floats, f: BiasActivation[Floats], y: Floats, rows: int, down: int, count: int, kind: int) -> None:
    for at in range(0, rows * down, down):
        for c in range(0, count, LANES):
            z = (load(x + at + c) - load(f.mean + c)) * load(f.gain + c) + load(f.bias + c)
            store(y + at + c, curve(z, kind)[0], count - c)


@routine()
def activate_rows(x: Floats, f: BiasActivation[Floats], y: Floats, rows: int, down: int, count: int) -> None:
    """The first `count` channels of rows that are `down` apart."""
    if f.activation <= Act.RAMP:
        below, above = ramp(f.activation)
        negative, positive = splat(below), splat(above)
        for at in range(0, rows * down, down):
            for c in range(0, count, LANES):
                z = (load(x + at + c) - load(f.mean + c)) * load(f.gain + c) + load(f.bias + c)
                store(y + at + c, z * where(z > 0, positive, negative), count - c)
    elif f.activation == Act.MISH:  # the common curves get loops without a branch
        _curve_rows(x, f, y, rows, down, count, Act.MISH.value)
    elif f.activation == Act.SWISH:
        _curve_rows(x, f, y, rows, down, count, Act.SWISH.value)
    elif f.activation == Act.LOGISTIC:
        _curve_rows(x, f, y, rows, down, count, Act.LOGISTIC.value)
    else:
        _curve_rows(x, f, y, rows, down, count, f.activation)


@Kernel
def _activate(
    task: Task, x: Floats, f: BiasActivation[Floats], y: Floats, rows: int, channels: int, width: int
) -> None:
    first, last = span(rows, task.part, task.parts)
    f, (whole, rest) = wide_bias_activation(task, f, channels, width), divmod((last - first) * channels, width)
    activate_rows(x + first * channels, f, y + first * channels, whole, width, width)
    activate_rows(x + last * channels + -rest, f, y + last * channels + -rest, 1, width, rest)


def activate(x: Host, bias_activation: BiasActivation[Host], y: Host, shape: Shape) -> None:
    parts, width = parts_for(shape.size, shape.pixels), wide(shape.c)
    _activate(parts, x, bias_activation, y, shape.pixels, shape.c, width, scratch=wide_scratch(width))


@Kernel
def _activate_backward(
    task: Task,
    x: Floats,
    f: BiasActivation[Floats],
    delta: Floats,
    partial: Floats,
    rows: int,
    channels: int,
    width: int,
) -> None:
    below, above = ramp(f.activation)
    negative, positive, f = splat(below), splat(above), wide_bias_activation(task, f, channels, width)
    sums, products = wide_row(task, 3, width), wide_row(task, 4, width)
    clear_floats(sums, width)
    clear_floats(products, width)
    first, last = span(rows, task.part, task.parts)
    for start in range(first * channels, last * channels, width):
        count = min(width, last * channels - start)
        for c in range(0, count, LANES):
            centred, d = load(x + start + c) - load(f.mean + c), load(delta + start + c)
            if f.activation != Act.LINEAR:
                z = centred * load(f.gain + c) + load(f.bias + c)
                d *= where(z > 0, positive, negative) if f.activation <= Act.RAMP else curve(z, f.activation)[1]
                store(delta + start + c, d, count - c)
            store(sums + c, load(sums + c) + d, count - c)
            store(products + c, load(products + c) + d * centred, count - c)
    narrow(sums, partial + 2 * task.part * channels, channels, width, 1.0)
    narrow(products, partial + (2 * task.part + 1) * channels, channels, width, 1.0)


def activate_backward(x: Host, bias_activation: BiasActivation[Host], delta: Host, sums: Host, shape: Shape) -> None:
    parts, width = parts_for(shape.size, shape.pixels), wide(shape.c)
    partial = workspace(parts * 2 * shape.c)
    _activate_backward(
        parts, x, bias_activation, delta, partial, shape.pixels, shape.c, width, scratch=wide_scratch(width)
    )
    sum_parts(partial, sums, parts, 2 * shape.c, add=False)
