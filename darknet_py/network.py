"""The network struct, and what can be told from its layers."""

import threading
from typing import Any

import numpy as np

from darknet_py.arrays import Gpu, Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import Device
from darknet_py.layer import Layer
from darknet_py.settings import Augmentation, Solver


class Network:
    """Data only, like a layer."""

    section: Section  # [net]
    solver: Solver
    augmentation: Augmentation
    letter_box: bool
    train: bool
    frozen: int  # so many layers, up to a stopbackward=1, always run as in inference
    layers: list[Layer]
    shape: Shape  # of the input

    dev: Device[Any]
    lock: threading.RLock  # a network has one set of buffers, so it serves one caller at a time
    input: Host
    input_gpu: "Gpu | None"
    planes: Host  # the input in Darknet's order, on its way in
    planes_gpu: "Gpu | None"
    truth: Host
    truth_gpu: "Gpu | None"

    names: list[str]  # of the classes, where known
    rng: np.random.Generator
    seen = 0  # rows trained on, as in a .weights header
    updates = 0  # made so far, by this network or before it was saved
    adam_updates = 0  # those that Adam's moments have seen
    passes = 0  # that batch norm's rolling statistics have seen
    alexeyab = False  # whether its weights file was in that fork's order


def class_layers(net: Network) -> list[tuple[Layer, int]]:
    """The layers that have outputs for each class, and how many for each."""
    return [(l, 1) for l in net.layers if l.multiplies and l.params][-1:]
