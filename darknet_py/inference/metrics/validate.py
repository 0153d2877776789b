"""Scoring a network in the way that suits its last layer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.reader import (
    read_box_dataset,
    read_bytes,
    read_dataset,
    read_pictures,
    untrained,
    validation_split,
)
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.inference.batches import Shown, run_split
from darknet_py.inference.classifier import classifier_fit
from darknet_py.inference.metrics.accuracy import Accuracy, measure_accuracy
from darknet_py.inference.metrics.classes import check_for_sample, scored_split
from darknet_py.inference.metrics.mean_ap import COCO_IOUS, MeanAP, match_split, mean_ap
from darknet_py.inference.report.classifier import report_classifier
from darknet_py.inference.report.detector import report_detector
from darknet_py.inference.report.tables import prepare_folder
from darknet_py.inference.text import CrossEntropy, check_bytes, measure_cross_entropy
from darknet_py.network import Network, purpose


class MeanSquaredError(NamedTuple):
    images: int
    mse: float  # between an autoencoder's input and output, per value


Scores = Accuracy | MeanAP | MeanSquaredError | CrossEntropy


def measure_mse(net: Network, split: Split) -> MeanSquaredError:
    def error(outputs: Sequence[Host], x: Host, shown: Shown) -> float:
        made = outputs[0].transpose(2, 0, 1).ravel()
        wanted = net.preprocessing.apply(x).transpose(2, 0, 1).ravel()
        return float(np.square(made - wanted).mean())

    errors = [value for _, value in run_split(net, split, classifier_fit(net), error)]
    return MeanSquaredError(len(errors), sum(errors) / len(errors))


def detector_split(net: Network, data: PathLike | None) -> Split:
    split, _ = scored_split(net, read_box_dataset(data, training=False))
    return split


def _report_folder(net: Network, out: PathLike | None) -> Path | None:
    if out is None:
        return None
    if purpose(net) not in ("classifier", "detector"):
        raise DarknetError(f"a report is for a classifier or a detector, and {net.section.path} is neither")
    prepare_folder(Path(out))
    return Path(out)


def evaluate(net: Network, data: PathLike | None, out: PathLike | None = None) -> tuple[Scores, list[str]]:
    """The scores, and the names of the classes: the network's, or if it has none the data set's."""
    if data is None:
        check_for_sample(net)
    folder = _report_folder(net, out)
    with net.lock:
        match purpose(net):
            case "classifier":
                split, names = scored_split(net, read_dataset(data, training=False))
                if folder:
                    return report_classifier(net, split, names, folder), names
                return measure_accuracy(net, split), names
            case "detector":
                split, names = scored_split(net, read_box_dataset(data, training=False))
                if folder:
                    return report_detector(net, split, names, folder), names
                return mean_ap(match_split(net, split, COCO_IOUS), names), names
            case "autoencoder":
                pictures = read_pictures(data, training=False)
                return measure_mse(net, untrained(pictures, validation_split(pictures), net.run_state)), []
            case "text model":
                text = read_bytes(data)
                check_bytes(net, text, data)
                return measure_cross_entropy(net, text), []


def validate(net: Network, data: PathLike | None = None, *, out: PathLike | None = None) -> Scores:
    """Score the network on the validation images of a data set, or on a text. `out` is a folder for a report."""
    scores, _ = evaluate(net, data, out)
    return scores
