"""Which type of layer a section is, where its heading alone does not tell."""

from typing import Any

from darknet_py.cfg import Section
from darknet_py.layer import LayerType
from darknet_py.layers.antialiasing import ANTIALIASED
from darknet_py.layers.convolutional import CONVOLUTIONAL
from darknet_py.layers.dropblock import DROPBLOCK
from darknet_py.layers.dropout import DROPOUT
from darknet_py.layers.maxpool import MAXPOOL
from darknet_py.layers.xnor import BINARY, is_binary


def variant(usual: LayerType[Any], section: Section) -> LayerType[Any]:
    """`usual` is the heading's type. A few keys ask for a layer that lives in another file."""
    if usual in (CONVOLUTIONAL, MAXPOOL) and section.flag("antialiasing"):
        return ANTIALIASED
    if usual is CONVOLUTIONAL and is_binary(section):
        return BINARY
    if usual is DROPOUT and section.flag("dropblock"):
        return DROPBLOCK
    return usual
