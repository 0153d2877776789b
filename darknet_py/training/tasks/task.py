"""What a training run needs to know of a kind of network."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from darknet_py.arrays import Host
from darknet_py.network import Network


class Sample(NamedTuple):
    """The data of one pass."""

    x: Host
    truth: Host
    lengths: Host | None = None
    first: int = 0  # its first row's place in the whole batch


Passes = Generator[Sample]


class EarlierTraining(NamedTuple):
    """What earlier training has settled about the data."""

    names: tuple[str, ...] = ()  # of the classes, in the order that the run's first or last weights have them
    is_resumed: bool = False
    format_1: bool = False  # the run began in state format 1, and keeps that format's split


class DataHashes(NamedTuple):
    """Hashes by which a run knows its data set again, wherever its folder is."""

    train: Host  # a uint64 for each image, or block of a text
    valid: Host
    labels: int  # one for all the labels


class Task(Protocol):
    names: list[str]  # of the classes
    metrics: tuple[str, ...]  # the first one chooses the best weights
    unit: str  # what a row is
    validation_rows: int
    inputs: set[Path]  # the data set's files of names, which a run must not take for its own

    def passes(self, net: Network) -> Passes:
        """The input and truth of this rank's passes from where `net` has got to. They depend on the seed alone."""

    def validate(self, net: Network) -> list[float]:
        """The metrics, or none if there is nothing to validate on."""

    def hashes(self) -> DataHashes: ...

    def merit(self, score: float) -> float:
        """The first metric, such that more is better."""


@dataclass
class Result:
    weights: Path  # the final ones
    best: Path
    updates: int
    loss: float  # per row, averaged over the last few updates
    metrics: dict[str, float]  # of the final weights, on the validation set
    cfg: Path  # that the weights go with


class Update(NamedTuple):
    """What a run tells its callback after each update."""

    number: int
    loss: float  # per row
    average: float  # of the last few updates' losses
    rate: float
    seconds: float
    metrics: dict[str, float]  # empty unless this update was validated
    folder: Path  # of the run
    seconds_left: float | None = None  # an estimate, from the second update on


Callback = Callable[[Network, Update], None]
