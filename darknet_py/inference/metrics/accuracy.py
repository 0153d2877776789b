"""Scoring a classifier on labelled images."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.reader import read_dataset
from darknet_py.files import PathLike
from darknet_py.inference.batches import Shown, run_split
from darknet_py.inference.classifier import best_classes, class_scores, classifier_fit
from darknet_py.inference.metrics.classes import scored_split
from darknet_py.network import Network, require


class Accuracy(NamedTuple):
    images: int
    top1: float
    top5: float
    confusion: Counter[tuple[int, int]]  # true class, best class: images


class Answer(NamedTuple):
    """What a classifier made of one image."""

    image: int  # its place in the split
    truth: int
    best: list[int]  # the top classes, best first
    score: float  # of the first of those


def answer_split(net: Network, split: Split, top: int = 5) -> list[Answer]:
    def read(outputs: Sequence[Host], x: Host, shown: Shown) -> tuple[list[int], float]:
        scores = class_scores(net, outputs, x, shown)
        best = best_classes(scores, top)
        return best, float(scores[best[0]])

    results = run_split(net, split, classifier_fit(net), read)
    return [Answer(i, int(split.labels[i]), best, score) for i, (best, score) in results]


def accuracy(answers: list[Answer]) -> Accuracy:
    confusion = Counter((answer.truth, answer.best[0]) for answer in answers)
    top1 = sum(answer.truth == answer.best[0] for answer in answers)
    top5 = sum(answer.truth in answer.best for answer in answers)
    return Accuracy(len(answers), top1 / len(answers), top5 / len(answers), confusion)


def measure_accuracy(net: Network, split: Split, top: int = 5) -> Accuracy:
    return accuracy(answer_split(net, split, top))


def validate_classifier(net: Network, data: PathLike | None, top: int = 5) -> Accuracy:
    require(net, "classifier")
    split, _ = scored_split(net, read_dataset(data, training=False))
    return measure_accuracy(net, split, top)
