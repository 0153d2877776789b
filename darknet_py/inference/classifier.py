"""Naming images."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.images import Picture
from darknet_py.data.prepare import Fit
from darknet_py.errors import DarknetError
from darknet_py.inference.batches import Reader, Shown, run_image, run_many
from darknet_py.layers.softmax import SoftmaxLayer
from darknet_py.layers.tree import path_products
from darknet_py.network import Network, output_layers, require
from darknet_py.network.fresh import require_weights
from darknet_py.scalars import plain_numbers


class Prediction(NamedTuple):
    class_id: int
    name: str
    score: float


def class_name(net: Network, class_id: int) -> str:
    return net.names[class_id] if class_id < len(net.names) else str(class_id)


def classifier_fit(net: Network) -> Fit:
    if net.letter_box:
        return "letterbox"
    return "stretch" if net.preprocessing.stretch else "crop"


def class_scores(net: Network, outputs: Sequence[Host], x: Host, shown: Shown) -> Host:
    l = output_layers(net)[0]
    scores = outputs[0].transpose(2, 0, 1).flatten()
    return path_products(l.tree, scores) if isinstance(l, SoftmaxLayer) and l.tree else scores


def scorer(net: Network) -> Reader[Host]:
    require(net, "classifier")
    return functools.partial(class_scores, net)


def best_classes(scores: Host, top: int) -> list[int]:
    if top < 1:
        raise DarknetError(f"top must be at least 1, not {top}")
    return [int(i) for i in np.argsort(-scores, kind="stable")[:top]]


def predictions(net: Network, scores: Host, top: int) -> list[Prediction]:
    require_weights(net)
    return [Prediction(i, class_name(net, i), float(scores[i])) for i in best_classes(scores, top)]


@plain_numbers
def classify(net: Network, image: Picture, top: int = 5) -> list[Prediction]:
    """The best classes, best first. An image is a path, a file's bytes, a file object, a PIL image or an RGB array."""
    scores = run_image(net, image, classifier_fit(net), scorer(net))
    return predictions(net, scores, top)


@plain_numbers
def classify_many(
    net: Network, images: Iterable[Picture], top: int = 5, *, batch: int | None = None
) -> Iterator[list[Prediction]]:
    """`classify` for each image. A list goes in batches, and an iterator one at a time unless `batch` is given."""
    for scores in run_many(net, images, batch, classifier_fit(net), scorer(net)):
        yield predictions(net, scores, top)
