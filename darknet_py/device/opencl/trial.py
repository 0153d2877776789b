"""Running one convolution on random numbers, to check it against NumPy and to time it."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device import WeightCache
from darknet_py.device.opencl.convolution import Convolutions
from darknet_py.device.opencl.patches import Job, plainly
from darknet_py.device.opencl.tiles import Choice

TOLERANCE = 1e-4  # of the largest value
SECONDS = 0.01  # that a timing lasts at least, so that the wait at its end counts little


def _reference(job: Job, x: Host, operand: Host) -> Host:
    """In float64, of a convolution with one filter in each group."""
    p, result = job.patches, np.zeros((*job.result[:3], job.patches.groups))
    for ky, kx in np.ndindex(p.y.taps, p.x.taps):
        inputs, outputs = [slice(None)], [slice(None)]
        for axis, k, extent, count in zip((p.y, p.x), (ky, kx), p.input[1:3], p.output[1:3], strict=True):
            offset = k * axis.dilation - axis.pad
            first = max(0, -(offset // axis.stride))
            last = max(first, min(count, -((offset - extent) // axis.stride)))
            inputs.append(slice(first * axis.stride + offset, last * axis.stride + offset, axis.stride))
            outputs.append(slice(first, last))
        cell = x.reshape(*p.input[:3], p.groups, -1)[tuple(inputs)]
        if job.updates:
            result[ky, kx] = np.einsum("nhwgc,nhwg->cg", cell, operand[tuple(outputs)])
        else:
            result[tuple(outputs)] += np.einsum("nhwgc,cg->nhwg", cell, operand[ky, kx])
    return result


class Trial:
    """The filters of a group are mixed into one at random, before the reference and after the device. A wrong value
    anywhere still shows, and the reference takes a fraction of the time."""

    def __init__(self, rt: Convolutions, job: Job) -> None:
        rng, self.rt, self.job = np.random.default_rng(0), rt, job
        x, operand = (rng.random(shape, np.float32) - 0.5 for shape in (job.patches.input, job.operand))
        self.mixture = (rng.uniform(0.5, 1, job.sizes[1]) * rng.choice([-1, 1], job.sizes[1])).astype(np.float32)
        self.expected = _reference(job, x, self._mixed(operand).astype(float))
        self.inputs = rt.allocate(x.shape), rt.allocate(operand.shape)
        rt.upload(x, self.inputs[0])
        rt.upload(operand, self.inputs[1])
        self.result = rt.allocate(job.result)

    def _mixed(self, array: Host) -> Host:
        return np.einsum("nhwgf,f->nhwg", array.reshape(*array.shape[:3], self.job.patches.groups, -1), self.mixture)  # type: ignore[no-any-return]

    def _run(self, choice: Choice, cache: WeightCache | None) -> None:
        y = self.result
        self.rt.run(*self.inputs, y, self.job, choice, plainly(y, self.job.result), cache)

    def error(self, choice: Choice) -> float:
        self.rt.fill(self.result, self.job.result.size, np.nan)
        self._run(choice, None)
        return self.result_error()

    def result_error(self) -> float:
        return float(
            abs(self._mixed(self.rt.download(self.result, self.job.result)()) - self.expected).max()
            / abs(self.expected).max()
        )

    def seconds(self, choice: Choice, training: bool) -> float:
        """In inference the weights are transformed only once."""
        rt, packing = self.rt, []

        def cache(key: object, floats: int, pack: Callable[[Any], None]) -> Any:
            packed = rt.allocate((floats,))
            packing.append(rt.record(lambda: pack(packed)))
            return packed

        recording = rt.record(lambda: self._run(choice, None if training else cache))
        workspaces = {tensor: rt.allocate(tensor.shape) for tensor in recording.workspaces}
        replay = rt.link(recording.launches, workspaces.__getitem__)
        rt.link([launch for made in packing for launch in made.launches], workspaces.__getitem__)()
        replay()
        times, count = list[float](), 1
        self.rt.finish()
        while len(times) < 3:
            start = time.perf_counter()
            for _ in range(count):
                replay()
            self.rt.finish()
            times.append((time.perf_counter() - start) / count)
            count = 1 + int(SECONDS / times[-1])
        return min(times)
