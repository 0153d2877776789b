"""Softmax and the losses."""

import math

from darknet_py.arrays import Host
from darknet_py.device import MASKED_TRUTH, Loss
from darknet_py.device.cpu.codegen.jit import Floats, Ints, inline
from darknet_py.device.cpu.codegen.simd import LANES, exp, first_lanes, load, magnitude, store, sum_lanes, where
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


@inline
def _largest(x: Floats, count: int, spare: Floats) -> float:
    whole = count // LANES * LANES
    largest: float = x[0]
    if whole:
        lanes = load(x)
        for j in range(LANES, whole, LANES):
            lanes = where(load(x + j) > lanes, load(x + j), lanes)
        store(spare, lanes, LANES)
        for j in range(LANES):
            largest = max(largest, spare[j])
    for j in range(whole, count):
        largest = max(largest, x[j])
    return largest


@Kernel
def _softmax(task: Task, x: Floats, starts: Ints, rows: int, size: int, groups: int, temperature: float) -> None:
    first, last = span(rows * groups, task.part, task.parts)
    for i in range(first, last):
        row, group = divmod(i, groups)
        p, count = x + row * size + starts[group], starts[group + 1] - starts[group]
        largest, total = _largest(p, count, task.scratch), 0.0
        for j in range(0, count, LANES):
            e = exp((load(p + j) - largest) / temperature)
            store(p + j, e, count - j)
            total += float(sum_lanes(first_lanes(e, count - j)))
        for j in range(0, count, LANES):
            store(p + j, load(p + j) / total, count - j)


def softmax(x: Host, starts: Host, rows: int, size: int, groups: int, temperature: float) -> None:
    _softmax(parts_for(rows * size, rows * groups), x, starts, rows, size, groups, temperature, scratch=LANES)


@inline
def _cross_entropy(x: Floats, truth: Floats, delta: Floats, size: int) -> float:
    """Of one row. The truth is mostly zeros, so few vectors of it need a logarithm."""
    total = 0.0
    for start in range(0, size, LANES):
        wanted = first_lanes(load(truth + start), size - start)
        store(delta + start, wanted - load(x + start), size - start)
        if sum_lanes(magnitude(wanted)) == 0:
            continue
        for i in range(start, min(start + LANES, size)):
            if truth[i] == MASKED_TRUTH:
                delta[i] = 0
            elif truth[i] != 0:  # a probability that underflowed is no infinite loss
                total -= truth[i] * math.log(1e-37 if x[i] < 1e-37 else x[i])
    return total


@Kernel
def _loss(task: Task, x: Floats, truth: Floats, delta: Floats, cost: Floats, rows: int, size: int, kind: int) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        if kind == Loss.CROSS_ENTROPY:
            cost[row] = _cross_entropy(x + row * size, truth + row * size, delta + row * size, size)
            continue
        total = 0.0
        for i in range(row * size, (row + 1) * size):
            d = truth[i] - x[i]
            if truth[i] == MASKED_TRUTH and kind == Loss.MASKED:
                d = 0.0
            elif kind == Loss.LOGISTIC:
                small = math.exp(-abs(x[i]))
                total += max(x[i], 0) - x[i] * truth[i] + math.log1p(small)
                d = truth[i] - (1 if x[i] > 0 else small) / (1 + small)
            elif kind >= Loss.HINGE:
                side = 1 if truth[i] > 0.5 else -1
                short = 0 if side * x[i] >= 1 else 1 - side * x[i]
                total += short if kind == Loss.HINGE else short * short
                d = side * (1.0 * (short > 0) if kind == Loss.HINGE else 2 * short)
            elif kind == Loss.SMOOTH and abs(d) > 1:
                total += 2 * abs(d) - 1
                d = math.copysign(1.0, d)
            else:
                total += d * d
            delta[i] = d
        cost[row] = total


def loss(x: Host, truth: Host, delta: Host, cost: Host, rows: int, size: int, kind: Loss) -> None:
    _loss(parts_for(rows * size, rows), x, truth, delta, cost, rows, size, kind)
