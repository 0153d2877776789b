"""OpenCV 4's `cv2.dnn` for Darknet and Caffe models, under OpenCV's names. See docs/opencv.md."""

from darknet_py.dnn.blobs import blobFromImage, blobFromImages
from darknet_py.dnn.constants import *  # noqa: F403
from darknet_py.dnn.models import ClassificationModel, DetectionModel, Model
from darknet_py.dnn.net import Net
from darknet_py.dnn.nms import NMSBoxes, NMSBoxesBatched
from darknet_py.dnn.readers import readNet, readNetFromCaffe, readNetFromDarknet

__all__ = [
    "ClassificationModel", "DetectionModel", "Model", "NMSBoxes", "NMSBoxesBatched", "Net", "blobFromImage",
    "blobFromImages", "readNet", "readNetFromCaffe", "readNetFromDarknet",
]  # fmt: skip
