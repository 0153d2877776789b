"""The network struct, and what can be told from its layers."""

import threading
from typing import Any, Literal

import numpy as np

from darknet_py.arrays import Gpu, Host, Shape
from darknet_py.cfg import Section
from darknet_py.data.settings import Augmentation, Preprocessing
from darknet_py.device import Device
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer
from darknet_py.layers.convolutional import ConvolutionalLayer
from darknet_py.layers.head import HeadLayer
from darknet_py.layers.recurrent import RecurrentLayer
from darknet_py.network.ranks import ALONE
from darknet_py.network.solver import Solver

Purpose = Literal["classifier", "detector", "autoencoder", "text model"]


class Network:
    """Data only, like a layer."""

    section: Section  # [net]
    solver: Solver
    augmentation: Augmentation
    preprocessing: Preprocessing
    letter_box: bool
    outputs: list[int]  # the layers that [net] names, if any
    train: bool
    frozen: int  # so many layers, up to a stopbackward=1, always run as in inference
    layers: list[Layer]
    heads: list[HeadLayer]
    stateful: list[RecurrentLayer]  # those that carry a state from pass to pass
    shape: Shape  # of the input
    time_steps: int  # that the input's rows are cut into, if they can be

    dev: Device[Any]
    lock: threading.RLock  # a network has one set of buffers, so it serves one caller at a time
    input: Host
    input_gpu: "Gpu | None"
    pixels: tuple[Host, "Gpu | None"]  # images before their preprocessing, where there is any
    mixing: list[tuple[Host, "Gpu | None"]]  # its weights, and the mean, gain and bias of its neurons
    truth: Host
    truth_gpu: "Gpu | None"
    present: Host  # 1 for each row of the input, or 0 if it pads a sequence
    present_gpu: "Gpu | None"
    rolling_rate: tuple[Host, "Gpu | None"]
    seed: tuple[Host, "Gpu | None"]
    step: tuple[Host, "Gpu | None"]
    tapes: dict[Any, Any]  # training's recorded launches, until the next resize
    plans: dict[Any, Any]  # inference's layers and launches, until the next resize or training pass

    names: list[str]  # of the classes, where known
    rng: np.random.Generator
    seen = 0  # rows trained on, as in a .weights header
    updates = 0  # made so far, by this network or before it was saved
    adam_updates = 0  # those that Adam's moments have seen
    passes = 0  # that batch norm's rolling statistics have seen
    ranks = ALONE  # that train it together
    local_rank = 0  # among those on this host
    fresh_checksum: int | None = None  # of the random weights that it was made with, while it may still have them
    alexeyab = False  # whether its weights file was in that fork's order


def output_layers(net: Network) -> list[Layer]:
    last = next((l for l in reversed(net.layers) if l.type.names[0] != "cost"), net.layers[0])
    return [*net.heads] or [net.layers[i] for i in net.outputs] or [last]


def class_layers(net: Network) -> list[tuple[ConvolutionalLayer, int]]:
    """The layers that have outputs for each class, and how many for each."""
    found = [(net.layers[head.index - 1], head.per_class) for head in net.heads]
    for end in [l for l in net.layers if l.type.names[0] == "softmax"] or net.layers[-1:] if not found else ():
        while not end.multiplies and end.sources[0] >= 0:
            end = net.layers[end.sources[0]]
        found += [(end, 1)] * ((end, 1) not in found)
    return [(l, count) for l, count in found if isinstance(l, ConvolutionalLayer) and l.params]


def purpose(net: Network) -> Purpose:
    """What the network is for, as its ends tell."""
    last, (_, h, w, c) = output_layers(net)[0], net.shape
    if isinstance(last, HeadLayer):
        return "detector"
    if h == w == 1 and net.stateful and last.out_shape.flat.c == c and last.out_shape.n == net.shape.n:
        return "text model"
    if last.type.names[0] != "softmax" and last is not net.layers[-1] and last.out_shape.flat.c == h * w * c:
        return "autoencoder"
    return "classifier"


def require(net: Network, wanted: Purpose) -> None:
    if (found := purpose(net)) != wanted:
        verbs = {"classifier": "classify", "detector": "detect", "text model": "generate"}
        verb = verbs.get(found, "network_predict")
        raise DarknetError(f"{net.section.path} is no {wanted}. By its last layer, it is for `{verb}`")
