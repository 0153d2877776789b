"""The layers that only Caffe and its forks have. Each is composed of kernels that other layers use."""

from typing import Any

from darknet_py.layer import LayerType
from darknet_py.layers.caffe.argmax import ARGMAX
from darknet_py.layers.caffe.contrastive_loss import CONTRASTIVE_LOSS
from darknet_py.layers.caffe.detection_output import DETECTION_OUTPUT
from darknet_py.layers.caffe.infogain_loss import INFOGAIN_LOSS
from darknet_py.layers.caffe.interp import INTERP
from darknet_py.layers.caffe.l2_normalize import L2_NORMALIZE
from darknet_py.layers.caffe.multinomial_loss import MULTINOMIAL_LOSS
from darknet_py.layers.caffe.one_hot import ONE_HOT
from darknet_py.layers.caffe.permute import PERMUTE
from darknet_py.layers.caffe.pooling import POOLING
from darknet_py.layers.caffe.priorbox import PRIORBOX
from darknet_py.layers.caffe.reduction import REDUCTION
from darknet_py.layers.caffe.shuffle import SHUFFLE
from darknet_py.layers.caffe.sigmoid_loss import SIGMOID_LOSS
from darknet_py.layers.caffe.unpool import UNPOOL

CAFFE_LAYERS: list[LayerType[Any]] = [
    ARGMAX, CONTRASTIVE_LOSS, DETECTION_OUTPUT, INFOGAIN_LOSS, INTERP, MULTINOMIAL_LOSS, L2_NORMALIZE, ONE_HOT, PERMUTE,
    POOLING, PRIORBOX, REDUCTION, SHUFFLE, SIGMOID_LOSS, UNPOOL,
]  # fmt: skip
