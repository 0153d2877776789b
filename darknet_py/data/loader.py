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


def _fill(batch: Batch[T], x: Host, first: int, last: int) -> list[T]:
    if x.dtype != np.uint8:
        return [batch.fill(i, x[i]) for i in range(first, last)]
    row, results = np.empty(x.shape[1:], np.float32), []
    for i in range(first, last):
        results.append(batch.fill(i, row))
        x[i] = np.rint(np.multiply(row, 255, out=row), out=row).clip(0, 255, out=row)
    return results


def load_ahead(batches: Iterable[Batch[T]], as_bytes: bool = False) -> Generator[tuple[Host, list[T]]]:
    """Each batch in order, as an (N, C, H, W) view of channels-last memory: floats, or those times 255 as bytes."""
    pool, waiting = ThreadPoolExecutor(get_threads(), "loader"), deque[tuple[Host, list[Future[list[T]]]]]()

    def oldest() -> tuple[Host, list[T]]:
        x, jobs = waiting.popleft()
        return x.transpose(0, 3, 1, 2), [row for job in jobs for row in job.result()]

    try:
        for batch in batches:
            x, n = np.empty(batch.shape, np.uint8 if as_bytes else np.float32), batch.shape.n
            parts = max(1, min(n, get_threads(), batch.shape.size // JOB_FLOATS))
            waiting.append(
                (x, [pool.submit(_fill, batch, x, n * i // parts, n * (i + 1) // parts) for i in range(parts)])
            )
            if len(waiting) > AHEAD:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


@functools.lru_cache(4)
def _epoch(count: int, seed: int, epoch: int) -> Host:
    return np.random.default_rng([seed, epoch]).permutation(count)


def shuffled(count: int, seed: int, start: int, rows: int) -> list[int]:
    """Positions start to start + rows of an endless order that visits all of range(count) once per epoch."""
    return [int(_epoch(count, seed, at // count)[at % count]) for at in range(start, start + rows)]
