"""Scoring a network in the way that suits its last layer."""

from darknet_py.files import PathLike
from darknet_py.inference.accuracy import Accuracy, validate_classifier
from darknet_py.network import Network


def validate(net: Network, data: PathLike | None = None) -> Accuracy:
    """Score the network on the validation images of a data set."""
    with net.lock:
        return validate_classifier(net, data)
