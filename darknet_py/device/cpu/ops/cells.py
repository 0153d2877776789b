"""One time step of an LSTM or a GRU, after its matrix products."""

from collections.abc import Callable
from typing import Any

from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, Vec, load, store
from darknet_py.device.cpu.ops.activations import logistic
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


def _cell(function: Callable[..., None]) -> Any:
    """These all take arrays, then rows and size, and share out the rows."""
    kernel = Kernel(function)

    def launch(*arguments: Any) -> None:
        rows, size = (value for value in arguments if type(value) is int)
        kernel(parts_for(8 * rows * size, rows), *arguments)

    return launch


@inline
def _squash(x: Vec, tanh: int) -> tuple[Vec, Vec]:
    """The value and the slope of tanh, or else of the logistic function."""
    s = logistic(x * (1 + tanh))
    return s * (1 + tanh) - tanh, s * (1 - s) * (1 + 3 * tanh)


@_cell
def lstm(task: Task, gates: Floats, old_c: Floats, c: Floats, h: Floats, rows: int, size: int) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, gate = row * size + j, gates + 4 * row * size + j
            cell = logistic(load(gate)) * load(old_c + i)
            cell += logistic(load(gate + size)) * _squash(load(gate + 2 * size), 1)[0]
            store(c + i, cell, size - j)
            store(h + i, logistic(load(gate + 3 * size)) * _squash(cell, 1)[0], size - j)


@_cell
def lstm_backward(
    task: Task, gates: Floats, old_c: Floats, c: Floats, h_delta: Floats, c_delta: Floats, gates_delta: Floats,
    rows: int, size: int,
) -> None:  # fmt: skip
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, at = row * size + j, 4 * row * size + j
            forget, forget_slope = _squash(load(gates + at), 0)
            admit, admit_slope = _squash(load(gates + at + size), 0)
            news, news_slope = _squash(load(gates + at + 2 * size), 1)
            show, show_slope = _squash(load(gates + at + 3 * size), 0)
            cell, cell_slope = _squash(load(c + i), 1)
            d = load(c_delta + i) + load(h_delta + i) * show * cell_slope
            store(gates_delta + at, d * load(old_c + i) * forget_slope, size - j)
            store(gates_delta + at + size, d * news * admit_slope, size - j)
            store(gates_delta + at + 2 * size, d * admit * news_slope, size - j)
            store(gates_delta + at + 3 * size, load(h_delta + i) * cell * show_slope, size - j)
            store(c_delta + i, d * forget, size - j)


@_cell
def gru_reset(task: Task, gates: Floats, old_h: Floats, reset: Floats, rows: int, size: int) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i = row * size + j
            store(reset + i, logistic(load(gates + i + (row + 1) * size)) * load(old_h + i), size - j)


@_cell
def gru_reset_backward(
    task: Task, gates: Floats, old_h: Floats, delta: Floats, gates_delta: Floats, h_delta: Floats, rows: int, size: int
) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, at = row * size + j, (2 * row + 1) * size + j
            r, slope = _squash(load(gates + at), 0)
            store(gates_delta + at, load(delta + i) * load(old_h + i) * slope, size - j)
            store(h_delta + i, load(h_delta + i) + load(delta + i) * r, size - j)


@_cell
def gru(
    task: Task, gates: Floats, candidate: Floats, old_h: Floats, h: Floats, rows: int, size: int, tanh: int
) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i = row * size + j
            news = _squash(load(candidate + i), tanh)[0]
            store(h + i, news + logistic(load(gates + i + row * size)) * (load(old_h + i) - news), size - j)


@_cell
def gru_backward(
    task: Task, gates: Floats, candidate: Floats, old_h: Floats, h_delta: Floats, gates_delta: Floats,
    candidate_delta: Floats, rows: int, size: int, tanh: int,
) -> None:  # fmt: skip
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, at = row * size + j, 2 * row * size + j
            news, news_slope = _squash(load(candidate + i), tanh)
            z, z_slope = _squash(load(gates + at), 0)
            d = load(h_delta + i)
            store(gates_delta + at, d * (load(old_h + i) - news) * z_slope, size - j)
            store(candidate_delta + i, d * (1 - z) * news_slope, size - j)
            store(h_delta + i, d * z, size - j)
