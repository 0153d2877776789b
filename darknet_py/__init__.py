"""Darknet in Python. See docs/python.md."""

from darknet_py.errors import DarknetError, ShapeError
from darknet_py.inference.classifier import Prediction, classify
from darknet_py.inference.predict import network_predict
from darknet_py.inference.valid import validate
from darknet_py.network import Network
from darknet_py.parser import load_network
from darknet_py.resize import resize_network
from darknet_py.threads import set_threads
from darknet_py.training.run import train
from darknet_py.training.step import train_batch
from darknet_py.weights import save_weights

__all__ = [
    "DarknetError", "Network", "Prediction", "ShapeError", "classify", "load_network", "network_predict",
    "resize_network", "save_weights", "set_threads", "train", "train_batch", "validate",
]  # fmt: skip
