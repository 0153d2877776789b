"""Scoring a classifier on labelled images."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from darknet_py.data.dataset import Dataset, Split
from darknet_py.data.reader import read_dataset, validation_split
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.inference.batches import run_split
from darknet_py.inference.classifier import best_classes, class_scores, classifier_fit
from darknet_py.network import Network, class_layers, output_layers, require


class Accuracy(NamedTuple):
    images: int
    top1: float
    top5: float
    confusion: Counter[tuple[int, int]]  # true class, best class: images


def check_outputs(net: Network, data: Dataset) -> None:
    last = output_layers(net)[0]
    if last.out_shape.flat.c < data.classes:
        l = next((l for l, _ in class_layers(net)), None) or last
        key = "output" if "output" in l.section.options else "filters"
        raise l.section.error(
            key, f"is too few for the {data.classes} classes of {data.path}. Set {key}={data.classes}"
        )


def measure_accuracy(net: Network, split: Split, top: int = 5) -> Accuracy:
    confusion, top5 = Counter[tuple[int, int]](), 0
    for i, best in run_split(
        net, split, classifier_fit(net), lambda *seen: best_classes(class_scores(net, *seen), top)
    ):
        label = int(split.labels[i])
        confusion[label, best[0]] += 1
        top5 += label in best
    images = confusion.total()
    right = sum(count for (truth, best), count in confusion.items() if truth == best)
    return Accuracy(images, right / images, top5 / images, confusion)


def _renumber(split: Split, data: Dataset, names: list[str]) -> Split:
    """Class folders take the numbers that their names had in training."""
    numbers = {name.casefold(): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    ids = [numbers.get(name, numbers.get(name.casefold(), -1)) for name in data.names]
    if min(ids) >= 0:
        return split._replace(labels=np.array(ids)[split.labels])
    if max(ids) < 0 and len(names) == data.classes:
        log.info("The folders are not named after the network's classes, so they are numbered in sorted order.")
        return split
    strangers = ", ".join([name for name, i in zip(data.names, ids, strict=True) if i < 0][:10])
    raise DarknetError(f"{data.path} has classes that the network does not know: {strangers}")


def validate_classifier(net: Network, data: PathLike | None, top: int = 5) -> Accuracy:
    require(net, "classifier")
    dataset = read_dataset(data, training=False)
    split = validation_split(dataset)
    check_outputs(net, dataset)
    if dataset.sorted_names and net.names:
        split = _renumber(split, dataset, net.names)
    net.names = net.names or dataset.names
    return measure_accuracy(net, split, top)
