"""Scoring a network in the way that suits its last layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.reader import read_box_dataset, read_bytes, read_pictures, validation_split
from darknet_py.files import PathLike
from darknet_py.inference.batches import Shown, run_split
from darknet_py.inference.classifier import classifier_fit
from darknet_py.inference.metrics.accuracy import Accuracy, validate_classifier
from darknet_py.inference.metrics.mean_ap import MeanAP, check_classes, measure_mean_ap
from darknet_py.inference.text import CrossEntropy, check_bytes, measure_cross_entropy
from darknet_py.network import Network, purpose


class MeanSquaredError(NamedTuple):
    images: int
    mse: float  # between an autoencoder's input and output, per value


def measure_mse(net: Network, split: Split) -> MeanSquaredError:
    def error(outputs: Sequence[Host], x: Host, shown: Shown) -> float:
        made, wanted = (array.transpose(2, 0, 1).ravel() for array in (outputs[0], net.preprocessing.apply(x)))
        return float(np.square(made - wanted).mean())

    errors = [e for _, e in run_split(net, split, classifier_fit(net), error)]
    return MeanSquaredError(len(errors), sum(errors) / len(errors))


def detector_split(net: Network, data: PathLike | None) -> Split:
    dataset = read_box_dataset(data, training=False)
    check_classes(net, dataset)
    net.names = dataset.names or net.names
    return validation_split(dataset)


def validate(net: Network, data: PathLike | None = None) -> Accuracy | MeanAP | MeanSquaredError | CrossEntropy:
    """Score the network on the validation images of a data set, or on a text."""
    with net.lock:
        match purpose(net):
            case "classifier":
                return validate_classifier(net, data)
            case "detector":
                return measure_mean_ap(net, detector_split(net, data))
            case "autoencoder":
                return measure_mse(net, validation_split(read_pictures(data, training=False)))
            case "text model":
                check_bytes(net, text := read_bytes(data), data)
                return measure_cross_entropy(net, text)
