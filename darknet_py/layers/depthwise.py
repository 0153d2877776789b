"""[depthwise], of SpursLipu's port: a [convolutional] with a group for each channel of its input."""

import dataclasses

from darknet_py.cfg import Section
from darknet_py.layer import Setup
from darknet_py.layers.convolutional import CONVOLUTIONAL, ConvolutionalLayer


def make_depthwise_layer(section: Section, setup: Setup) -> ConvolutionalLayer:
    return CONVOLUTIONAL.make(section.changed(section.name, groups=setup.input.c), setup)


DEPTHWISE = dataclasses.replace(CONVOLUTIONAL, names=("depthwise",), make=make_depthwise_layer)
