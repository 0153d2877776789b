"""Training a classifier."""

import itertools
from contextlib import closing

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.images import open_image
from darknet_py.data.loader import Batch, load_ahead, shuffled
from darknet_py.data.prepare import DRAWS, augment
from darknet_py.data.reader import read_dataset, training_splits
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.inference.accuracy import check_outputs, measure_accuracy
from darknet_py.inference.classifier import classifier_fit
from darknet_py.layers.softmax import SoftmaxLayer
from darknet_py.network import Network
from darknet_py.notices import log
from darknet_py.training.task import Passes


def readable_image(split: Split, first: int, channels: int, broken: set[int]) -> tuple[int, Host]:
    """Image `first`, or the next one that can be read: one bad file must not end a long run."""
    for step in range(split.size):
        if (i := (first + step) % split.size) not in broken:
            try:
                return i, open_image(split.picture(i), channels)
            except DarknetError as error:
                broken.add(i)
                if len(broken) > split.size // 2:
                    raise DarknetError(f"most of the training images are unreadable. The latest: {error}") from None
                log.warning("Skipped: %s", error)
    raise DarknetError("none of the training images could be read")


class Classification:
    metrics: tuple[str, ...] = "top1", "top5"

    def __init__(self, net: Network, data: PathLike | None) -> None:
        for l in net.layers:
            if isinstance(l, SoftmaxLayer) and (l.tree or l.groups > 1):
                raise l.section.error("tree" if l.tree else "groups", "needs several labels per image: use train_batch")
        dataset = read_dataset(data, training=True)
        check_outputs(net, dataset)
        self.train, self.valid = training_splits(dataset)
        self.classes, self.names, self.backup = dataset.classes, dataset.names, dataset.backup
        self.validation_rows = self.valid.size if self.valid else 0
        log.info(
            "%d classes, %d images to train on and %d to validate.", self.classes, self.train.size, self.validation_rows
        )

    def passes(self, net: Network, seed: int) -> Passes:
        shape, fit, broken = net.shape._replace(n=net.solver.rows), classifier_fit(net), set[int]()

        def batch(start: int) -> Batch[int]:
            rows = shuffled(self.train.size, seed, start, shape.n)
            draws = np.random.default_rng([seed, start, 1]).random((shape.n, DRAWS)).tolist()

            def fill(i: int, out: Host) -> int:
                row, image = readable_image(self.train, rows[i], shape.c, broken)
                augment(image, out, fit, net.augmentation, draws[i])
                return row

            return Batch(shape, fill)

        smooth, outputs = net.augmentation.label_smooth_eps * (self.classes > 1), net.truth.shape[1]
        with closing(load_ahead(map(batch, itertools.count(net.seen, shape.n)))) as batches:
            for x, rows in batches:
                truth = np.zeros((shape.n, outputs), np.float32)
                truth[:, : self.classes] = smooth / max(self.classes - 1, 1)
                truth[np.arange(shape.n), self.train.labels[rows]] = 1 - smooth
                yield x, truth

    def validate(self, net: Network) -> list[float]:
        return list(measure_accuracy(net, self.valid)[1:3]) if self.valid else []

    def merit(self, score: float) -> float:
        return score
