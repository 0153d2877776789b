"""A weight update, in one pass over memory."""

from darknet_py.arrays import Host
from darknet_py.device import Method
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.codegen.simd import LANES, load, sqrt, store
from darknet_py.device.cpu.ops.blas import vector_span
from darknet_py.device.cpu.runtime.launch import Kernel, Task, parts_for


@Kernel
def _update(
    task: Task, values: Floats, updates: Floats, m: Floats, v: Floats, step: Floats, count: int, rate: float,
    decay: float, method: int,
) -> None:  # fmt: skip
    rate, decay, scale, momentum = rate * step[0], decay * step[1], step[2], step[3]
    forget1, forget2, epsilon, unbias1, unbias2 = step[4], step[5], step[6], step[7], step[8]
    first, last = vector_span(count, task)
    for i in range(first, last, LANES):
        total = load(updates + i) - load(values + i) * decay
        move = g = total * scale
        if method == Method.NESTEROV:
            mean = load(m + i) * momentum + g
            move = g + mean * momentum
            store(m + i, mean, last - i)
        elif method != Method.SGD:
            square = load(v + i) + (g * g if method == Method.ADAGRAD else (g * g - load(v + i)) * forget2)
            store(v + i, square, last - i)
            if method == Method.ADAM:
                mean = load(m + i) + (g - load(m + i)) * forget1
                move = mean * unbias1
                store(m + i, mean, last - i)
            if method == Method.ADADELTA:
                move = g * sqrt((load(m + i) + epsilon) / (square + epsilon))
                store(m + i, load(m + i) + (move * move - load(m + i)) * forget2, last - i)
            else:
                move = move / (sqrt(square * unbias2) + epsilon)
        store(values + i, load(values + i) + move * rate, last - i)
        store(updates + i, total * (momentum if method == Method.SGD else 0.0), last - i)


def update(
    values: Host, updates: Host, m: Host, v: Host, step: Host, count: int, rate: float, decay: float, method: Method
) -> None:
    _update(parts_for(count), values, updates, m, v, step, count, rate, decay, method)
