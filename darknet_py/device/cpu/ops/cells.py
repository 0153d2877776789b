"""One time step of an LSTM or a GRU, after its matrix products."""

from collections.abc import Callable
from typing import Any

from darknet_py.device.cpu.codegen.jit import Floats, inline
from darknet_py.device.cpu.codegen.simd import LANES, Vec, load, rough_exp, store
from darknet_py.device.cpu.ops.activations import logistic
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for, span


def _row_kernel(function: Callable[..., None]) -> Any:
    """A kernel with its launcher. They all take arrays, then rows and size, and share out the rows."""
    kernel = Kernel(function)

    def launch(*arguments: Any) -> None:
        rows, size = (value for value in arguments if type(value) is int)
        kernel(parts_for(8 * rows * size, rows), *arguments)

    return launch


@inline
def _logistic(x: Vec) -> tuple[Vec, Vec]:
    """The value and the slope."""
    s = logistic(x)
    return s, s * (1 - s)


@inline
def _tanh(x: Vec) -> tuple[Vec, Vec]:
    """The value and the slope."""
    s = 1 / (1 + rough_exp(x, -2.0))
    return 2 * s - 1, 4 * s * (1 - s)


@inline
def _candidate(x: Vec, tanh: int) -> tuple[Vec, Vec]:
    return _tanh(x) if tanh else _logistic(x)


@_row_kernel
def lstm(task: Task, gates: Floats, old_c: Floats, c: Floats, h: Floats, rows: int, size: int) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, gate = row * size + j, gates + 4 * row * size + j
            cell = logistic(load(gate)) * load(old_c + i)
            cell += logistic(load(gate + size)) * _tanh(load(gate + 2 * size))[0]
            store(c + i, cell, size - j)
            store(h + i, logistic(load(gate + 3 * size)) * _tanh(cell)[0], size - j)


@_row_kernel
def lstm_backward(
    task: Task, gates: Floats, old_c: Floats, c: Floats, h_delta: Floats, c_delta: Floats, gates_delta: Floats,
    rows: int, size: int,
) -> None:  # fmt: skip
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, at = row * size + j, 4 * row * size + j
            forget_gate, forget_slope = _logistic(load(gates + at))
            input_gate, input_slope = _logistic(load(gates + at + size))
            new, new_slope = _tanh(load(gates + at + 2 * size))
            output_gate, output_slope = _logistic(load(gates + at + 3 * size))
            cell, cell_slope = _tanh(load(c + i))
            d = load(c_delta + i) + load(h_delta + i) * output_gate * cell_slope
            store(gates_delta + at, d * load(old_c + i) * forget_slope, size - j)
            store(gates_delta + at + size, d * new * input_slope, size - j)
            store(gates_delta + at + 2 * size, d * input_gate * new_slope, size - j)
            store(gates_delta + at + 3 * size, load(h_delta + i) * cell * output_slope, size - j)
            store(c_delta + i, d * forget_gate, size - j)


@_row_kernel
def gru_reset(task: Task, gates: Floats, old_h: Floats, reset: Floats, rows: int, size: int) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i = row * size + j
            store(reset + i, logistic(load(gates + i + (row + 1) * size)) * load(old_h + i), size - j)


@_row_kernel
def gru_reset_backward(
    task: Task, gates: Floats, old_h: Floats, delta: Floats, gates_delta: Floats, h_delta: Floats, rows: int, size: int
) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, at = row * size + j, (2 * row + 1) * size + j
            r, slope = _logistic(load(gates + at))
            store(gates_delta + at, load(delta + i) * load(old_h + i) * slope, size - j)
            store(h_delta + i, load(h_delta + i) + load(delta + i) * r, size - j)


@_row_kernel
def gru(
    task: Task, gates: Floats, candidate: Floats, old_h: Floats, h: Floats, rows: int, size: int, tanh: int
) -> None:
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i = row * size + j
            new = _candidate(load(candidate + i), tanh)[0]
            store(h + i, new + logistic(load(gates + i + row * size)) * (load(old_h + i) - new), size - j)


@_row_kernel
def gru_backward(
    task: Task, gates: Floats, candidate: Floats, old_h: Floats, h_delta: Floats, gates_delta: Floats,
    candidate_delta: Floats, rows: int, size: int, tanh: int,
) -> None:  # fmt: skip
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for j in range(0, size, LANES):
            i, at = row * size + j, 2 * row * size + j
            new, new_slope = _candidate(load(candidate + i), tanh)
            z, z_slope = _logistic(load(gates + at))
            d = load(h_delta + i)
            store(gates_delta + at, d * (load(old_h + i) - new) * z_slope, size - j)
            store(candidate_delta + i, d * (1 - z) * new_slope, size - j)
            store(h_delta + i, d * z, size - j)
