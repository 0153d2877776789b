"""Adding up the ranks' gradients, a bucket at a time, on another thread while the backward pass goes on."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Gpu, Host
from darknet_py.errors import extra
from darknet_py.layer import Layer
from darknet_py.network import Network

BUCKET = 1 << 20  # floats, at least
LARGE = 1 << 16  # floats of an array that travels by itself. Smaller ones are packed together
POLL = 2e-4  # seconds. MPI's own waiting would spin on a core that the backward pass needs


class Part(NamedTuple):
    host: Host
    gpu: "Gpu | None"
    share: float  # of the sum that is kept


def parts_of(l: Layer, ranks: int) -> list[Part]:
    """The gradients add up, and the rolling statistics are averaged."""
    return [
        Part(p.updates, p.updates_gpu, 1) if p.updates.size else Part(p.values, p.values_gpu, 1 / ranks)
        for p in l.params
        if p.updates.size or p.rolls
    ]


class AllReduce:
    """For one update. Every rank must hand over the same layers in the same order."""

    def __init__(self, net: Network) -> None:
        self.net, self.waiting, self.bucket = net, net.layers[net.frozen :], list[Part]()
        self.thread, self.sent = ThreadPoolExecutor(1, "exchange"), list[tuple[Future[None], list[Part]]]()

    def _add_up(self, parts: list[Part], fetches: list[Callable[[], Host]]) -> None:
        world, in_place = self.net.ranks.world, extra("mpi4py.MPI", "mpi").IN_PLACE
        for wait in fetches:
            wait()
        arrived = world.Ibarrier()
        while not arrived.Test():
            time.sleep(POLL)
        small = [part for part in parts if part.host.size < LARGE or part.share != 1]
        packed = np.concatenate(
            [np.zeros(0, np.float32), *(part.host.ravel() * np.float32(part.share) for part in small)]
        )
        for array in [packed, *(part.host for part in parts if part.host.size >= LARGE and part.share == 1)]:
            for start in range(0, array.size, BUCKET):  # MPI allocates as much again, and is slower for it
                world.Allreduce(in_place, array.reshape(-1)[start : start + BUCKET])
        for part, end in zip(small, np.cumsum([part.host.size for part in small]), strict=True):
            part.host.reshape(-1)[:] = packed[end - part.host.size : end]

    def _send(self) -> None:
        parts, self.bucket = self.bucket, []
        fetches = [self.net.dev.fetch(part.host, part.gpu) for part in parts]
        self.sent.append((self.thread.submit(self._add_up, parts, fetches), parts))

    def after(self, l: Layer) -> None:
        """The backward pass has finished with this layer, and so with all that follow it."""
        while self.waiting and self.waiting[-1].index >= l.index:
            self.bucket += parts_of(self.waiting.pop(), self.net.ranks.count)
        if sum(part.host.size for part in self.bucket) >= BUCKET:
            self._send()

    def finish(self) -> None:
        self.after(self.net.layers[0])
        self._send()
        self.thread.shutdown(wait=False)
        for future, parts in self.sent:
            future.result()
            for part in parts:
                self.net.dev.push(part.host, part.gpu)
