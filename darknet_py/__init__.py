"""Darknet in Python. See docs/python.md."""

from darknet_py.conversion.models import convert
from darknet_py.conversion.named import load_network
from darknet_py.data.video import read_video
from darknet_py.device.threads import set_threads
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.inference.classifier import Prediction, classify, classify_many
from darknet_py.inference.detector import Detection, detect, detect_many
from darknet_py.inference.drawing import draw_detections
from darknet_py.inference.inputs import prepare
from darknet_py.inference.metrics.validate import validate
from darknet_py.inference.predict import network_predict, reset_state
from darknet_py.inference.text import generate
from darknet_py.network import Network
from darknet_py.network.layer_weights import get_weights, set_weights
from darknet_py.network.resize import resize_network
from darknet_py.network.weights import save_weights
from darknet_py.training.own_loss import backward, forward, update
from darknet_py.training.run import train
from darknet_py.training.step import train_batch
from darknet_py.training.template import new_cfg

__version__ = "0.1.0"
__all__ = [
    "DarknetError",
    "Detection",
    "Network",
    "Prediction",
    "ShapeError",
    "backward",
    "classify",
    "classify_many",
    "convert",
    "detect",
    "detect_many",
    "draw_detections",
    "forward",
    "generate",
    "get_weights",
    "load_network",
    "network_predict",
    "new_cfg",
    "prepare",
    "read_video",
    "reset_state",
    "resize_network",
    "save_weights",
    "set_threads",
    "set_weights",
    "train",
    "train_batch",
    "update",
    "validate",
]  # fmt: skip
