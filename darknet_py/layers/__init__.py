"""One file per type of layer. A new type needs its file and a place in this list."""

from typing import Any

from darknet_py.layer import LayerType
from darknet_py.layers.activation import ACTIVATION, BATCHNORM
from darknet_py.layers.attention import SAM, SCALE_CHANNELS
from darknet_py.layers.avgpool import AVGPOOL
from darknet_py.layers.caffe import CAFFE_LAYERS
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.convolutional import CONVOLUTIONAL
from darknet_py.layers.cost import COST
from darknet_py.layers.crop import CROP
from darknet_py.layers.deconvolutional import DECONVOLUTIONAL
from darknet_py.layers.depthwise import DEPTHWISE
from darknet_py.layers.detection import DETECTION
from darknet_py.layers.dropout import DROPOUT
from darknet_py.layers.gated import GRU, LSTM
from darknet_py.layers.implicit import CONTROL_CHANNELS, IMPLICIT, SHIFT_CHANNELS
from darknet_py.layers.layernorm import LAYERNORM
from darknet_py.layers.local import LOCAL
from darknet_py.layers.local_avgpool import LOCAL_AVGPOOL
from darknet_py.layers.lrn import LRN
from darknet_py.layers.maxpool import MAXPOOL
from darknet_py.layers.mvn import MVN
from darknet_py.layers.region import REGION
from darknet_py.layers.reorg import REORG
from darknet_py.layers.rnn import CRNN, RNN
from darknet_py.layers.route import ROUTE
from darknet_py.layers.sequence import ROWS, TIMEPOOL
from darknet_py.layers.shortcut import SHORTCUT
from darknet_py.layers.softmax import SOFTMAX
from darknet_py.layers.squeeze_excitation import SQUEEZE_EXCITATION
from darknet_py.layers.upsample import REORG3D, UPSAMPLE
from darknet_py.layers.yolo import GAUSSIAN_YOLO, YOLO

_ALL: list[LayerType[Any]] = [
    ACTIVATION, AVGPOOL, BATCHNORM, CONNECTED, CONVOLUTIONAL, COST, CRNN, CROP, DECONVOLUTIONAL, DETECTION, DROPOUT,
    GAUSSIAN_YOLO, GRU, LAYERNORM, LOCAL, LOCAL_AVGPOOL, LRN, LSTM, MAXPOOL, MVN, REGION, REORG, REORG3D, RNN, ROUTE,
    ROWS, SAM, SCALE_CHANNELS, SHORTCUT, SOFTMAX, TIMEPOOL, UPSAMPLE, YOLO,
    CONTROL_CHANNELS, DEPTHWISE, IMPLICIT, SHIFT_CHANNELS, SQUEEZE_EXCITATION,  # from Darknet's ports
]  # fmt: skip
LAYER_TYPES = {name.lower(): kind for kind in _ALL + CAFFE_LAYERS for name in kind.names}
# Sections that some fork of Darknet has.
UNSUPPORTED = {"contrastive", "conv_lstm", "empty", "silence", "history", "iseg", "l2norm", "logistic"}
