"""Training a classifier, or an autoencoder, whose truth is its input."""

from contextlib import closing

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.mixing import mix_truths
from darknet_py.data.reader import Source, read_dataset, read_pictures
from darknet_py.inference.metrics.accuracy import measure_accuracy
from darknet_py.inference.metrics.classes import check_room
from darknet_py.inference.metrics.validate import measure_mse
from darknet_py.layers.softmax import SoftmaxLayer
from darknet_py.layers.tree import tree_truth
from darknet_py.network import Network
from darknet_py.training.tasks.images import ImageTask
from darknet_py.training.tasks.task import EarlierTraining, Passes, Sample


class Classification(ImageTask):
    metrics: tuple[str, ...] = "top1", "top5"

    def __init__(self, net: Network, data: Source, earlier: EarlierTraining) -> None:
        self.tree = None
        for l in net.layers:
            if isinstance(l, SoftmaxLayer):
                if l.groups > 1:
                    raise l.section.error("groups", "needs several labels per image: use train_batch")
                self.tree = l.tree
        dataset = read_dataset(data, training=True, format_1=earlier.format_1)
        check_room(net, dataset)
        super().__init__(dataset, earlier)

    def truth(self, net: Network, rows: list[int]) -> Host:
        """[rows][outputs], for these images of the training set."""
        labels = self.train.labels[rows]
        if self.tree:
            return tree_truth(self.tree, labels)
        smooth = net.augmentation.label_smooth_eps if self.classes > 1 else 0
        truth = np.zeros((len(rows), net.pass_inputs.truth.shape[1]), np.float32)
        truth[:, : self.classes] = smooth / max(self.classes - 1, 1)
        truth[np.arange(len(rows)), labels] = 1 - smooth
        return truth

    def passes(self, net: Network) -> Passes:
        with closing(self.crops(net)) as batches:
            for x, mixtures, first in batches:
                rows = [row for mixture in mixtures for row, _ in mixture]
                yield Sample(x, mix_truths(self.truth(net, rows), mixtures), first=first)

    def validate(self, net: Network) -> list[float]:
        if not self.valid:
            return []
        scores = measure_accuracy(net, self.valid)
        return [scores.top1, scores.top5]


class Autoencoding(ImageTask):
    metrics: tuple[str, ...] = ("mse",)

    def __init__(self, net: Network, data: Source, earlier: EarlierTraining) -> None:
        super().__init__(read_pictures(data, training=True, format_1=earlier.format_1), earlier)
        if data is not None:  # the sample's names stay, to show `valid` that the weights are for it
            self.names = []

    def passes(self, net: Network) -> Passes:
        with closing(self.crops(net)) as batches:
            for x, _, first in batches:
                pixels = x.transpose(0, 2, 3, 1) / np.float32(255 if x.dtype == np.uint8 else 1)
                yield Sample(x, net.preprocessing.apply(pixels).transpose(0, 3, 1, 2).reshape(len(x), -1), first=first)

    def validate(self, net: Network) -> list[float]:
        return [measure_mse(net, self.valid).mse] if self.valid else []

    def merit(self, score: float) -> float:
        return -score
