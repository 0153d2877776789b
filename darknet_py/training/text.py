"""Training a text model: each pass reads pieces from random places, and predicts the next byte at every step."""

import itertools
from pathlib import Path

import numpy as np

from darknet_py.data.reader import read_bytes
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.inference.text import check_bytes, measure_surprise, one_hot
from darknet_py.network import Network
from darknet_py.notices import log
from darknet_py.training.task import Passes, Sample

MAX_HELD_OUT = 100_000  # bytes


class TextTask:
    metrics: tuple[str, ...] = ("valid_loss",)
    unit = "bytes"
    backup: Path | None = None

    def __init__(self, net: Network, data: PathLike | None) -> None:
        check_bytes(net, text := read_bytes(data), data)
        self.names, self.validation_rows = list[str](), min(len(text) // 10, MAX_HELD_OUT)
        self.train, self.valid = np.split(text, [len(text) - self.validation_rows])
        if len(self.train) <= net.time_steps:
            raise DarknetError(f"{data} has {len(text)} bytes, too few for pieces of time_steps={net.time_steps}")
        log.info("%d bytes to train on, and the last %d to validate.", len(self.train), len(self.valid))

    def passes(self, net: Network, seed: int) -> Passes:
        steps, streams = net.time_steps, net.solver.rows
        for start in itertools.count(net.seen, steps * streams):
            firsts = np.random.default_rng([seed, start, 1]).integers(len(self.train) - steps, size=streams)
            rows = one_hot(net, self.train[np.arange(steps + 1)[:, None] + firsts])
            yield Sample(rows[:-streams, :, None, None], rows[streams:])

    def validate(self, net: Network) -> list[float]:
        return [measure_surprise(net, self.valid).loss] if len(self.valid) > 1 else []

    def merit(self, score: float) -> float:
        return -score
