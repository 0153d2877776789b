"""The passes that apply bias, gain and activation, and their slopes."""

from darknet_py.arrays import Host, Shape
from darknet_py.device import Activation as Act
from darknet_py.device import BiasActivation
from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, load, store, where
from darknet_py.device.cpu.ops.activations import NO_RAMP, ramp_slope, value_and_slope
from darknet_py.device.cpu.ops.blas import clear_floats, sum_parts
from darknet_py.device.cpu.ops.pixel_runs import (
    fold_sums,
    run_length,
    scratch_floats,
    scratch_run,
    tile_bias_activation,
)
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span, workspace


@inline
def _apply(x: Floats, f: BiasActivation[Floats], y: Floats, rows: int, stride: int, count: int, kind: int) -> None:
    for at in range(0, rows * stride, stride):
        for c in range(0, count, LANES):
            z = (load(x + at + c) - load(f.mean + c)) * load(f.gain + c) + load(f.bias + c)
            store(y + at + c, value_and_slope(z, kind)[0], count - c)


@routine()
def activate_rows(x: Floats, f: BiasActivation[Floats], y: Floats, rows: int, stride: int, count: int) -> None:
    """The first `count` channels of rows that are `stride` apart."""
    slope = ramp_slope(f.activation)
    if slope != NO_RAMP:
        for at in range(0, rows * stride, stride):
            for c in range(0, count, LANES):
                z = (load(x + at + c) - load(f.mean + c)) * load(f.gain + c) + load(f.bias + c)
                store(y + at + c, where(z > 0, z, z * slope), count - c)
    elif f.activation == Act.MISH:  # a constant gives each common kind a loop without a branch
        _apply(x, f, y, rows, stride, count, Act.MISH.value)
    elif f.activation == Act.SWISH:
        _apply(x, f, y, rows, stride, count, Act.SWISH.value)
    elif f.activation == Act.LOGISTIC:
        _apply(x, f, y, rows, stride, count, Act.LOGISTIC.value)
    elif f.activation == Act.RELU6:
        _apply(x, f, y, rows, stride, count, Act.RELU6.value)
    elif f.activation == Act.HARD_SWISH:
        _apply(x, f, y, rows, stride, count, Act.HARD_SWISH.value)
    elif f.activation == Act.GELU_ERF:
        _apply(x, f, y, rows, stride, count, Act.GELU_ERF.value)
    else:
        _apply(x, f, y, rows, stride, count, f.activation)


@Kernel
def _activate(task: Task, x: Floats, f: BiasActivation[Floats], y: Floats, rows: int, channels: int, run: int) -> None:
    first, last = span(rows, task.part, task.parts)
    f = tile_bias_activation(task, f, channels, run)
    runs, rest = divmod((last - first) * channels, run)
    activate_rows(x + first * channels, f, y + first * channels, runs, run, run)
    rest_start = last * channels - rest
    activate_rows(x + rest_start, f, y + rest_start, 1, run, rest)


def activate(x: Host, bias_activation: BiasActivation[Host], y: Host, shape: Shape) -> None:
    parts, run = parts_for(shape.size, shape.pixels), run_length(shape.c)
    _activate(parts, x, bias_activation, y, shape.pixels, shape.c, run, scratch=scratch_floats(run))


@Kernel
def _activate_backward(
    task: Task,
    x: Floats,
    f: BiasActivation[Floats],
    delta: Floats,
    partial: Floats,
    rows: int,
    channels: int,
    run: int,
) -> None:
    """partial[task] gets the sums of delta and of delta * (x - mean)."""
    slope = ramp_slope(f.activation)
    f = tile_bias_activation(task, f, channels, run)
    sums, products = scratch_run(task, 3, run), scratch_run(task, 4, run)
    clear_floats(sums, run)
    clear_floats(products, run)
    first, last = span(rows, task.part, task.parts)
    for start in range(first * channels, last * channels, run):
        count = min(run, last * channels - start)
        for c in range(0, count, LANES):
            centred, d = load(x + start + c) - load(f.mean + c), load(delta + start + c)
            if f.activation != Act.LINEAR:
                z = centred * load(f.gain + c) + load(f.bias + c)
                d *= value_and_slope(z, f.activation)[1] if slope == NO_RAMP else where(z > 0, 1.0, slope)
                store(delta + start + c, d, count - c)
            store(sums + c, load(sums + c) + d, count - c)
            store(products + c, load(products + c) + d * centred, count - c)
    fold_sums(sums, partial + 2 * task.part * channels, channels, run, 1.0)
    fold_sums(products, partial + (2 * task.part + 1) * channels, channels, run, 1.0)


def activate_backward(x: Host, bias_activation: BiasActivation[Host], delta: Host, sums: Host, shape: Shape) -> None:
    parts, run = parts_for(shape.size, shape.pixels), run_length(shape.c)
    partial = workspace(parts * 2 * shape.c)
    _activate_backward(
        parts, x, bias_activation, delta, partial, shape.pixels, shape.c, run, scratch=scratch_floats(run)
    )
    sum_parts(partial, sums, parts, 2 * shape.c, add=False)
