"""Naming images."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.images import Picture, open_image
from darknet_py.data.loader import Batch, load_ahead
from darknet_py.data.prepare import Fit, prepare
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import batch_for, output_layers, predict_padded
from darknet_py.layers.softmax import SoftmaxLayer
from darknet_py.network import Network
from darknet_py.tree import path_products


class Prediction(NamedTuple):
    class_id: int
    name: str
    score: float


def class_name(net: Network, class_id: int) -> str:
    return net.names[class_id] if class_id < len(net.names) else str(class_id)


def classifier_fit(net: Network) -> Fit:
    return "letterbox" if net.letter_box else "crop"


def _scores(net: Network, x: Host, batch: int) -> Host:
    l, scores = output_layers(net)[0], predict_padded(net, x, batch)[0].reshape(len(x), -1)
    return path_products(l.tree, scores) if isinstance(l, SoftmaxLayer) and l.tree else scores


def score_images(net: Network, picture: Callable[[int], Picture], count: int) -> Iterator[Host | DarknetError]:
    """The scores of each of `count` images, or why it could not be read."""
    shape, fit = net.shape._replace(n=batch_for(net, count)), classifier_fit(net)

    def batch(start: int) -> Batch[DarknetError | None]:
        def fill(i: int, out: Host) -> DarknetError | None:
            try:
                prepare(open_image(picture(start + i), shape.c), out, fit)
            except DarknetError as error:
                out[...] = 0
                return error
            return None

        return Batch(shape._replace(n=min(shape.n, count - start)), fill)

    with closing(load_ahead(map(batch, range(0, count, shape.n)))) as batches:
        for x, errors in batches:
            yield from (error or row for row, error in zip(_scores(net, x, shape.n), errors, strict=True))


def best_classes(scores: Host, top: int) -> list[int]:
    if top < 1:
        raise DarknetError(f"top must be at least 1, not {top}")
    return [int(i) for i in np.argsort(-scores, kind="stable")[:top]]


def predictions(net: Network, scores: Host, top: int) -> list[Prediction]:
    return [Prediction(i, class_name(net, i), float(scores[i])) for i in best_classes(scores, top)]


def classify(net: Network, image: Picture, top: int = 5) -> list[Prediction]:
    """The best classes of a path, a PIL image or an RGB uint8 (H, W, 3) array, best first."""
    with net.lock:
        x = np.empty(net.shape._replace(n=1), np.float32)
        prepare(open_image(image, net.shape.c), x[0], classifier_fit(net))
        return predictions(net, _scores(net, x.transpose(0, 3, 1, 2), 1)[0], top)
