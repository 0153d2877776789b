"""Adding up the ranks' gradients, a bucket at a time, on another thread while the backward pass goes on."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device.tensor import Tensor
from darknet_py.errors import extra
from darknet_py.layer import Layer
from darknet_py.network import Network

BUCKET = 1 << 20  # floats, at least
LARGE = 1 << 16  # floats of an array that travels by itself. Smaller ones are packed together
POLL = 2e-4  # seconds. MPI's own waiting would spin on a core that the backward pass needs


class Part(NamedTuple):
    tensor: Tensor
    share: float  # of the ranks' sum that is kept


def parts_of(l: Layer, ranks: int) -> list[Part]:
    """The gradients add up, and the rolling statistics are averaged."""
    gradients = [Part(p.updates, 1) for p in l.params if p.updates.size]
    return gradients + [Part(p.values, 1 / ranks) for p in l.params if p.rolls]


class AllReduce:
    """For one update. Every rank must hand over the same layers in the same order."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.waiting = net.layers[net.frozen :]  # for their backward pass
        self.bucket: list[Part] = []
        self.thread = ThreadPoolExecutor(1, "all-reduce")
        self.sent: list[tuple[list[Part], Future[list[Host]]]] = []

    def _add_up(self, parts: list[Part], fetches: list[Callable[[], Host]]) -> list[Host]:
        world = self.net.ranks.world
        in_place = extra("mpi4py.MPI", "mpi").IN_PLACE
        arrays = [wait() for wait in fetches]
        arrived = world.Ibarrier()
        while not arrived.Test():
            time.sleep(POLL)
        large: list[Host] = []
        small: list[Host] = []
        for part, array in zip(parts, arrays, strict=True):
            if part.share != 1:
                array *= np.float32(part.share)
            (large if array.size >= LARGE else small).append(array.reshape(-1))
        packed = np.concatenate([np.zeros(0, np.float32), *small])
        for array in [packed, *large]:
            for start in range(0, array.size, BUCKET):  # MPI allocates as much again, and is slower for it
                world.Allreduce(in_place, array[start : start + BUCKET])
        start = 0
        for array in small:
            array[:] = packed[start : start + array.size]
            start += array.size
        return arrays

    def _send(self) -> None:
        parts, self.bucket = self.bucket, []
        fetches = [part.tensor.fetch() for part in parts]
        self.sent.append((parts, self.thread.submit(self._add_up, parts, fetches)))

    def after(self, layer: int) -> None:
        """The backward pass has finished with this layer, and so with all that follow it."""
        while self.waiting and self.waiting[-1].index >= layer:
            self.bucket += parts_of(self.waiting.pop(), self.net.ranks.count)
        if sum(part.tensor.size for part in self.bucket) >= BUCKET:
            self._send()

    def finish(self) -> None:
        self.after(0)
        self._send()
        self.thread.shutdown(wait=False)
        for parts, future in self.sent:
            for part, array in zip(parts, future.result(), strict=True):
                part.tensor.write(array)
