"""Weight updates, each in one pass over memory."""

from darknet_py.arrays import Host
from darknet_py.cpu.blas import vector_span
from darknet_py.cpu.jit import Floats
from darknet_py.cpu.parallel import Kernel, Task, parts_for
from darknet_py.cpu.simd import LANES, load, sqrt, store
from darknet_py.device import Adam


@Kernel
def _sgd(task: Task, values: Floats, updates: Floats, count: int, rate: float, decay: float, momentum: float) -> None:
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        step = load(updates + i) - load(values + i) * decay
        store(values + i, load(values + i) + step * rate, last - i)
        store(updates + i, step * momentum, last - i)


def sgd(values: Host, updates: Host, count: int, rate: float, decay: float, momentum: float) -> None:
    _sgd(parts_for(count), values, updates, count, rate, decay, momentum)


@Kernel
def _adam(
    task: Task, values: Floats, updates: Floats, m: Floats, v: Floats, count: int, rate: float, decay: float, a: Adam
) -> None:
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        g = load(updates + i) - load(values + i) * decay
        mean = load(m + i) * a.beta1 + g * (1 - a.beta1)
        square = load(v + i) * a.beta2 + g * g * (1 - a.beta2)
        step = mean * a.unbias1 / (sqrt(square * a.unbias2) + a.epsilon)
        store(values + i, load(values + i) + step * rate, last - i)
        store(m + i, mean, last - i)
        store(v + i, square, last - i)
        store(updates + i, 0.0, last - i)


def adam(values: Host, updates: Host, m: Host, v: Host, count: int, rate: float, decay: float, adam: Adam) -> None:
    _adam(parts_for(count), values, updates, m, v, count, rate, decay, adam)
