"""Fills batches on other threads while the network computes. Only a few are in memory at a time."""

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.device.threads import get_threads

T = TypeVar("T")
AHEAD = 2  # batches
JOB_FLOATS = 1 << 18  # a smaller job costs more to hand over than to do


class Batch(NamedTuple, Generic[T]):
    shape: Shape
    fill: Callable[[int, Host], T]  # writes row i, (h, w, c), and returns whatever goes with it


def _fill(batch: Batch[T], x: Host, rows: range) -> list[T]:
    if x.dtype != np.uint8:
        return [batch.fill(i, x[i]) for i in rows]
    floats = np.empty(x.shape[1:], np.float32)
    results = []
    for i in rows:
        results.append(batch.fill(i, floats))
        floats *= 255
        np.rint(floats, out=floats)
        x[i] = floats.clip(0, 255, out=floats)
    return results


def _start(pool: ThreadPoolExecutor, batch: Batch[T], as_bytes: bool) -> tuple[Host, list[Future[list[T]]]]:
    """A batch's array, and the jobs that fill a share of its rows each."""
    x = np.empty(batch.shape, np.uint8 if as_bytes else np.float32)
    jobs = max(1, min(len(x), get_threads(), x.size // JOB_FLOATS))
    shares = (range(len(x) * job // jobs, len(x) * (job + 1) // jobs) for job in range(jobs))
    return x, [pool.submit(_fill, batch, x, rows) for rows in shares]


def load_ahead(
    batches: Iterable[Batch[T]], as_bytes: bool = False, ahead: int = AHEAD
) -> Generator[tuple[Host, list[T]]]:
    """Each batch in order, as an (N, C, H, W) view of channels-last memory: floats, or those times 255 as bytes."""
    pool = ThreadPoolExecutor(get_threads(), "loader")
    started = deque[tuple[Host, list[Future[list[T]]]]]()

    def oldest() -> tuple[Host, list[T]]:
        x, jobs = started.popleft()
        return x.transpose(0, 3, 1, 2), [row for job in jobs for row in job.result()]

    try:
        for batch in batches:
            started.append(_start(pool, batch, as_bytes))
            if len(started) > ahead:
                yield oldest()
        while started:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


@functools.lru_cache(4)
def _epoch(count: int, seed: int, epoch: int) -> Host:
    return np.random.default_rng([seed, epoch]).permutation(count)


def shuffled(count: int, seed: int, start: int, rows: int) -> list[int]:
    """Positions start to start + rows of an endless order that visits all of range(count) once per epoch."""
    return [int(_epoch(count, seed, at // count)[at % count]) for at in range(start, start + rows)]
