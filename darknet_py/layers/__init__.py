"""One file per type of layer. A new type needs its file and a place in this list."""

from typing import Any

from darknet_py.layer import LayerType
from darknet_py.layers.activation import ACTIVATION, BATCHNORM
from darknet_py.layers.avgpool import AVGPOOL
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.convolutional import CONVOLUTIONAL
from darknet_py.layers.cost import COST
from darknet_py.layers.crop import CROP
from darknet_py.layers.dropout import DROPOUT
from darknet_py.layers.lrn import LRN
from darknet_py.layers.maxpool import MAXPOOL
from darknet_py.layers.route import ROUTE
from darknet_py.layers.shortcut import SHORTCUT
from darknet_py.layers.softmax import SOFTMAX

_ALL: list[LayerType[Any]] = [
    ACTIVATION, AVGPOOL, BATCHNORM, CONNECTED, CONVOLUTIONAL, COST, CROP, DROPOUT, LRN, MAXPOOL, ROUTE, SHORTCUT,
    SOFTMAX,
]  # fmt: skip
LAYER_TYPES = {name: kind for kind in _ALL for name in kind.names}
