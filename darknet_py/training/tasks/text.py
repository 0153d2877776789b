"""Training a text model: each pass reads pieces from random places, and predicts the next byte at every step."""

import zlib
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.reader import read_bytes, sample_names
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.inference.text import check_bytes, measure_cross_entropy, one_hot
from darknet_py.network import Network
from darknet_py.training.batch import schedule
from darknet_py.training.tasks.task import DataHashes, EarlierTraining, Passes, Sample

MAX_HELD_OUT = 100_000  # bytes
MARK_BYTES = 4096  # in a block of the text


def _block_hashes(text: Host) -> Host:
    """A text that grows at its end keeps the hashes of its earlier blocks."""
    starts = range(0, len(text), MARK_BYTES)
    return np.array([zlib.crc32(text[start : start + MARK_BYTES].tobytes()) for start in starts], np.uint64)


class TextTask:
    metrics: tuple[str, ...] = ("valid_loss",)
    unit = "bytes"

    def __init__(self, net: Network, data: PathLike | None, earlier: EarlierTraining) -> None:
        text = read_bytes(data)
        check_bytes(net, text, data)
        self.names = sample_names() if data is None else []  # which show `valid` that the weights are for the sample
        self.validation_rows = min(len(text) // 10, MAX_HELD_OUT)
        self.inputs = set[Path]()
        self.train, self.valid = np.split(text, [len(text) - self.validation_rows])
        if len(self.train) <= net.time_steps:
            raise DarknetError(f"{data} has {len(text)} bytes, too few for pieces of time_steps={net.time_steps}")
        log.info("%d bytes to train on, and the last %d to validate.", len(self.train), len(self.valid))

    def passes(self, net: Network) -> Passes:
        steps = net.time_steps
        for _, seen, own in schedule(net):
            rng = np.random.default_rng([net.solver.seed, seen, 1])
            firsts = rng.integers(len(self.train) - steps, size=net.solver.batch)[own]
            # Row t * S + s is step t of piece s. The truth is the same bytes, one step later.
            rows = one_hot(net, self.train[np.arange(steps + 1)[:, None] + firsts])
            yield Sample(rows[: -len(own), :, None, None], rows[len(own) :], first=own.start * steps)

    def validate(self, net: Network) -> list[float]:
        return [measure_cross_entropy(net, self.valid).loss] if len(self.valid) > 1 else []

    def hashes(self) -> DataHashes:
        return DataHashes(_block_hashes(self.train), _block_hashes(self.valid), 0)

    def merit(self, score: float) -> float:
        return -score
