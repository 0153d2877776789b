"""Running one convolution on random numbers, to check it against NumPy and to time it."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device import WeightCache
from darknet_py.device.opencl.convolution import Convolutions
from darknet_py.device.opencl.costs import ConvChoice
from darknet_py.device.opencl.gemm import UnusableTileError
from darknet_py.device.opencl.problems import Problem, plain_output
from darknet_py.device.opencl.runtime import Runtime

TOLERANCE = 1e-4  # of the largest value
SECONDS = 0.01  # that a timing lasts at least, so that the wait at its end counts little
TIMINGS = 3


def best_seconds(rt: Runtime, work: Callable[[], object]) -> float:
    """For one call, after one to warm up."""
    work()
    rt.finish()
    times = []
    calls = 1
    for _ in range(TIMINGS):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        rt.finish()
        times.append((time.perf_counter() - start) / calls)
        calls = 1 + int(SECONDS / times[-1])
    return min(times)


def _overlap(offset: int, stride: int, inputs: int, outputs: int) -> tuple[slice, slice]:
    """Along one axis, where output i meets input i * stride + offset: those inputs that exist, and their outputs."""
    first = max(0, -(offset // stride))
    last = max(first, min(outputs, -((offset - inputs) // stride)))
    return slice(first * stride + offset, last * stride + offset, stride), slice(first, last)


def _reference(problem: Problem, x: Host, operand: Host) -> Host:
    """In float64, of a convolution with one filter in each group."""
    input, output, window, groups = problem.conv
    result = np.zeros((*problem.result[:3], groups))
    x = x.reshape(*input[:3], groups, -1)
    for ky, kx in np.ndindex(window.size, window.width):
        x_rows, y_rows = _overlap(ky * window.dilation - window.pad, window.stride_y, input.h, output.h)
        x_columns, y_columns = _overlap(kx * window.dilation - window.pad_x, window.stride_x, input.w, output.w)
        cell = x[:, x_rows, x_columns]
        if problem.updates:
            result[ky, kx] = np.einsum("nhwgc,nhwg->cg", cell, operand[:, y_rows, y_columns])
        else:
            result[:, y_rows, y_columns] += np.einsum("nhwgc,cg->nhwg", cell, operand[ky, kx])
    return result


class Trial:
    """The filters of a group are mixed into one at random, before the reference and after the device. A wrong value
    anywhere still shows, and the reference takes a fraction of the time."""

    def __init__(self, rt: Convolutions, problem: Problem) -> None:
        self.rt = rt
        self.problem = problem
        rng = np.random.default_rng(0)
        x = rng.random(problem.conv.input, np.float32) - 0.5
        operand = rng.random(problem.operand, np.float32) - 0.5
        filters = problem.sizes[1]
        self.mixture = (rng.uniform(0.5, 1, filters) * rng.choice([-1, 1], filters)).astype(np.float32)
        self.expected = _reference(problem, x, self._mixed(operand).astype(float))
        self.inputs = rt.allocate(x.shape), rt.allocate(operand.shape)
        rt.upload(x, self.inputs[0])
        rt.upload(operand, self.inputs[1])
        self.result = rt.allocate(problem.result)

    def _mixed(self, array: Host) -> Host:
        by_group = array.reshape(*array.shape[:3], self.problem.conv.groups, -1)
        return np.asarray(np.einsum("nhwgf,f->nhwg", by_group, self.mixture))

    def _run(self, choice: ConvChoice, cache: WeightCache | None = None) -> None:
        y = plain_output(self.result, self.problem.result)
        self.rt.run(self.problem, *self.inputs, y, choice, [choice.tile], cache)

    def can_run(self, choice: ConvChoice) -> bool:
        try:
            self.rt.record(lambda: self._run(choice))
        except UnusableTileError:
            return False
        return True

    def error(self, choice: ConvChoice) -> float:
        self.rt.upload(np.full(self.problem.result, np.nan, np.float32), self.result)
        self._run(choice)
        return self.result_error()

    def result_error(self) -> float:
        result = self._mixed(self.rt.download(self.result, self.problem.result)())
        return float(abs(result - self.expected).max() / abs(self.expected).max())

    def seconds(self, choice: ConvChoice, training: bool) -> float:
        """In inference the weights are transformed only once."""
        rt = self.rt
        packing = []

        def cache(key: object, floats: int, pack: Callable[[Any], None]) -> Any:
            packed = rt.allocate((floats,))
            packing.extend(rt.record(lambda: pack(packed)).launches)
            return packed

        recording = rt.record(lambda: self._run(choice, None if training else cache))
        workspaces = {tensor: rt.allocate(tensor.shape) for tensor in recording.workspaces}
        rt.link(packing, workspaces.__getitem__)()
        return best_seconds(rt, rt.link(recording.launches, workspaces.__getitem__))
