"""Training on arrays in memory, whose labels are classes, numbers to predict, or whether a pair is similar."""

import zlib
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.examples import Examples, ExampleSet
from darknet_py.data.loader import shuffled
from darknet_py.errors import DarknetError, log
from darknet_py.inference.predict import network_predict
from darknet_py.layers.caffe.contrastive_loss import ContrastiveLossLayer
from darknet_py.layers.caffe.normalized_loss import NormalizedLossLayer
from darknet_py.network import Network
from darknet_py.training.batch import schedule
from darknet_py.training.tasks.task import DataHashes, Passes, Sample

VALIDATION_ROWS = 256  # at a time


def _row_hashes(examples: Examples | None) -> Host:
    rows = examples.inputs.reshape(examples.size, -1) if examples else ()
    return np.sort(np.array([zlib.crc32(row.tobytes()) for row in rows], np.uint64))


class ExampleTask:
    """A row has one label for each value of the loss's truth, or else a class for each of its pixels."""

    unit = "rows"

    def __init__(self, net: Network, data: ExampleSet) -> None:
        self.names: list[str] = []
        self.inputs: set[Path] = set()
        self.train = data.train
        self.valid = data.valid
        self.validation_rows = data.valid.size if data.valid else 0
        loss = [l for l in net.layers if l.has_loss][-1]
        self.contrastive = loss if isinstance(loss, ContrastiveLossLayer) else None
        self.ignored = []  # the label that does not count, if there is one
        if isinstance(loss, NormalizedLossLayer) and loss.ignore_label is not None:
            self.ignored.append(loss.ignore_label)
        labels = data.train.labels.shape[1]
        self.classes = 0  # if the labels are not classes
        if labels != loss.truths:
            self.classes = loss.in_shape.c if labels > 1 else loss.truths
            if labels * self.classes != loss.truths:
                raise DarknetError(
                    f"{data.path} has {labels} labels in a row, which do not fit {loss.in_shape} outputs"
                )
            self._check_classes(data)
        self.metrics: tuple[str, ...] = ("accuracy",) if self.contrastive else ("top1",) if self.classes else ("mse",)
        log.info("%d rows to train on and %d to validate.", data.train.size, self.validation_rows)

    def _check_classes(self, data: ExampleSet) -> None:
        for examples in filter(None, (data.train, data.valid)):
            others = np.setdiff1d(examples.labels, [*range(self.classes), *self.ignored])
            if len(others):
                raise DarknetError(
                    f"{data.path} has the label {others[0]:g}, and the network's classes are 0 to {self.classes - 1}"
                )

    def _input(self, net: Network, rows: Host) -> Host:
        """(N, C, H, W), before the network's preprocessing."""
        x = rows.reshape(len(rows), net.shape.c, net.shape.h, net.shape.w)
        return x / np.float32(255) if x.dtype == np.uint8 else x

    def _truth(self, labels: Host) -> Host:
        if not self.classes:
            return labels
        one_hot = labels[:, None] == np.arange(self.classes)[:, None]  # [row][class][pixel]
        return np.asarray(one_hot.reshape(len(labels), -1), np.float32)

    def passes(self, net: Network) -> Passes:
        for _, seen, own in schedule(net):
            rows = shuffled(self.train.size, net.solver.seed, seen + own.start, len(own))
            yield Sample(
                self._input(net, self.train.inputs[rows]), self._truth(self.train.labels[rows]), first=own.start
            )

    def _scores(self, net: Network, inputs: Host, labels: Host) -> Host:
        """One for each label that counts. A pair is taken to be similar if it lies within half of the margin."""
        pixels = self._input(net, inputs).transpose(0, 2, 3, 1)
        x = net.preprocessing.apply(pixels).transpose(0, 3, 1, 2)
        y = network_predict(net, x, [self.contrastive.index] if self.contrastive else None)[0].reshape(len(x), -1)
        if self.contrastive:
            distance = y * y if self.contrastive.legacy else y
            return np.ravel((distance < self.contrastive.margin / 2) == (labels != 0))
        scores = y.reshape(len(x), self.classes, -1).argmax(1) == labels if self.classes else (y - labels) ** 2
        return np.ravel(scores[~np.isin(labels, self.ignored)])

    def validate(self, net: Network) -> list[float]:
        if not self.valid:
            return []
        total = 0.0
        count = 0
        for start in range(0, self.valid.size, VALIDATION_ROWS):
            part = slice(start, start + VALIDATION_ROWS)
            scores = self._scores(net, self.valid.inputs[part], self.valid.labels[part])
            total += float(scores.sum(dtype=float))
            count += len(scores)
        return [total / max(count, 1)]

    def hashes(self) -> DataHashes:
        return DataHashes(_row_hashes(self.train), _row_hashes(self.valid), zlib.crc32(self.train.labels.tobytes()))

    def merit(self, score: float) -> float:
        return -score if self.metrics == ("mse",) else score
