"""Functions that have numbers of their own."""

import math

from darknet_py.arrays import Host, Shape
from darknet_py.device import Formula, Function
from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, Vec, exp, load, log, splat, store, where
from darknet_py.device.cpu.ops.blas import vector_span
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


@inline
def _power(z: Vec, power: float) -> Vec:
    if power == 0 or power == 1:
        return z if power else splat(1.0)
    size = exp(log(where(z < 0, z * -1, z)) * power)
    sign = math.nan if power != math.floor(power) else -1.0 if power % 2 else 1.0
    return where(z > 0, size, where(z < 0, size * sign, z + (0.0 if power > 0 else math.inf)))


@inline
def _formula(z: Vec, f: Function, slope: int) -> Vec:
    if f.formula == Formula.POWER:
        return _power(z, f.power - 1 if f.power else 0.0) * f.power if slope else _power(z, f.power)
    if f.formula == Formula.EXP:
        return exp(z)
    if f.formula == Formula.LOG:
        return 1 / z if slope else where(z > 0, log(z), where(z < 0, math.nan, z - math.inf))
    sign = where(z > 0, 1.0, where(z < 0, -1.0, 0.0))
    if f.formula == Formula.ABS:
        return sign if slope else z * sign
    if f.formula == Formula.SOFTPLUS:
        small = exp(z * sign * -1)
        rest = where(small < 1e-3, small - small * small / 2, log(1 + small))
        return where(z > 0, 1.0, small) / (1 + small) if slope else where(z > 0, z, 0.0) + rest
    return where(z > 0, 1.0 - slope, 0.0)


@Kernel
def _function(
    task: Task, x: Floats, values: Floats, valued: int, y: Floats, count: int, f: Function, slope: int, add: int
) -> None:
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        value = _formula(load(x + i) * f.scale + f.shift, f, slope) * (f.factor * f.scale if slope else f.factor)
        value = value * load(values + i) if valued else value
        store(y + i, value + load(y + i) if add else value, last - i)


def function(x: Host, values: Host | None, y: Host, count: int, f: Function, slope: bool, add: bool) -> None:
    _function(parts_for(count), x, x if values is None else values, values is not None, y, count, f, slope, add)


@Kernel
def _prelu(
    task: Task, x: Floats, slopes: Floats, values: Floats, y: Floats, rows: int, channels: int, add: int
) -> None:
    first, last = span(rows, task.part, task.parts)
    for at in range(first * channels, last * channels, channels):
        for c in range(0, channels, LANES):
            value = load(values + at + c) * where(load(x + at + c) > 0, 1.0, load(slopes + c))
            store(y + at + c, value + load(y + at + c) if add else value, channels - c)


def prelu(x: Host, slopes: Host, values: Host, y: Host, shape: Shape, add: bool) -> None:
    _prelu(parts_for(shape.size, shape.pixels), x, slopes, values, y, shape.pixels, shape.c, add)
