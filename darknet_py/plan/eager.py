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
    """`call(dev)` runs the layer's forward or backward with `dev` as its `s.dev`."""
    return Op(EAGER, {"call": call, "read": read, "written": written}, layer)


def _write_back(memory: Memory) -> None:
    """The layer may have changed any array that it has borrowed."""
    while memory.lent:
        tensor, values = memory.lent.popitem()
        tensor.write(values)


def run_eagerly(memory: Memory, op: Op) -> None:
    def run_kernel(call: Op) -> None:
        _write_back(memory)  # the kernel must see what NumPy has written
        for tensor in call.written:
            tensor.touch()
        recording = memory.dev.record(lambda: getattr(memory.dev, call.kernel)(*call.args.values()))
        link_alone(memory, recording)()

    try:
        memory.lent = {}
        op.args["call"](Tracer(run_kernel, op.layer))
        _write_back(memory)
        memory.lent = None  # not in a `finally`, which Ctrl-C could cut short
    except BaseException:
        memory.lent = None
        raise
