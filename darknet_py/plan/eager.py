"""Layers that cannot be traced: they compute with NumPy, or call other kernels from pass to pass.

Such a layer is one operation in the plan, and is called anew each time. Its kernels run at once, and the tensors that
it reads become writable arrays on the host, which go back to the device afterwards.
"""

from collections.abc import Callable
from typing import Any

from darknet_py.device.tensor import Memory, Tensor
from darknet_py.plan.operations import EAGER, Op, Tracer
from darknet_py.plan.packed import link_alone


def eager_op(layer: int, call: Callable[[Any], None], read: list[Tensor], written: list[Tensor]) -> Op:
    """`call` takes s.dev."""
    return Op(EAGER, {"call": call, "read": read, "written": written}, layer)


def _return_arrays(memory: Memory) -> None:
    while memory.lent:
        tensor, values = memory.lent.popitem()
        tensor.write(values)


def run_eagerly(memory: Memory, op: Op) -> None:
    def run_kernel(call: Op) -> None:
        _return_arrays(memory)
        for tensor in call.written:
            tensor.version += 1
        recording = memory.dev.record(lambda: getattr(memory.dev, call.kernel)(*call.args.values()))
        link_alone(memory, recording)()

    try:
        memory.lent = {}
        op.args["call"](Tracer(run_kernel, op.layer))
        _return_arrays(memory)
    finally:
        memory.lent = None
