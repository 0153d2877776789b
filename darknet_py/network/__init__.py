"""The network struct, and what can be told from its layers."""

import copy
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.cfg import Section
from darknet_py.data.settings import Augmentation, Preprocessing
from darknet_py.device.backend import Backend
from darknet_py.device.tensor import Memory, Tensor
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer, Param
from darknet_py.layers.convolutional import ConvolutionalLayer
from darknet_py.layers.cost import COST
from darknet_py.layers.head import HeadLayer
from darknet_py.layers.recurrent import RecurrentLayer
from darknet_py.layers.softmax import SOFTMAX
from darknet_py.network.ranks import ALONE, Ranks
from darknet_py.network.solver import Solver
from darknet_py.plan.execution import Executor

Purpose = Literal["classifier", "detector", "autoencoder", "text model"]
PRECISIONS = (32, 16)


@dataclass
class PassInputs:
    """What a pass reads besides the weights and the network's input. `PassContext` describes most of them."""

    pixels: Tensor  # images before their preprocessing
    truth: Tensor
    boxes: Tensor
    row_mask: Tensor
    rolling_rate: Tensor
    seed: Tensor
    seen: Tensor
    hyperparameters: Tensor  # the optimiser's, for the next update
    inverse_rows: Tensor  # one float: 1 over the rows of the next update
    done: Tensor  # one float, which the device sets at the end of a program that changes the network
    deltas: list[Tensor]  # of the output layers, from a caller with a loss of its own
    lengths: Host | None = None


@dataclass(eq=False, repr=False)
class Network:
    """Data only, like a layer. `load_network` makes one. It can be copied and pickled, with its optimiser."""

    section: Section  # [net]
    train: bool
    memory: Memory
    solver: Solver
    augmentation: Augmentation
    preprocessing: Preprocessing
    letter_box: bool
    outputs: list[int]  # the layers that [net] names, if any
    frozen: int  # so many layers, up to a stopbackward=1, always run as in inference
    shape: Shape  # of the input
    time_steps: int  # that the input's rows are cut into, if they can be
    layers: list[Layer] = field(default_factory=list)
    heads: list[HeadLayer] = field(default_factory=list)
    stateful: list[RecurrentLayer] = field(default_factory=list)  # those that carry a state from pass to pass
    names: list[str] = field(default_factory=list)  # of the classes, where known
    run_state: Path | None = None  # where the run that wrote its weights file would have left its state
    averages: dict[Param, Tensor] = field(default_factory=dict)  # of the weights, with ema_alpha

    input: Tensor = field(init=False)
    input_gpu: Tensor | None = field(init=False)
    pass_inputs: PassInputs = field(init=False)

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    seen: int = 0  # rows trained on, as in a .weights header
    updates: int = 0  # made so far, by this network or before it was saved
    adam_updates: int = 0  # those that Adam's moments have seen
    passes: int = 0  # that batch norm's rolling statistics have seen
    pending_rows: int = 0  # whose deltas `backward` has added up since the last update
    ranks: Ranks = ALONE  # the MPI processes that train it together
    fresh_versions: int | None = None  # of the random weights that it was made with, while it may still have them
    precision: int = 32  # with 16, inference may multiply 16-bit integers
    alexeyab: bool = False  # whether its weights file was in that fork's order

    def __post_init__(self) -> None:
        self.lock = threading.RLock()  # a network has one set of buffers, so it serves one caller at a time
        self.executor = Executor(self.memory)

    @property
    def gpu(self) -> bool:
        """The GPU flag."""
        return self.memory.choice.gpu

    @property
    def dev(self) -> Backend:
        return self.memory.dev

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own plans, and trains by itself."""
        return {name: value for name, value in vars(self).items() if name not in ("lock", "executor", "ranks")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __copy__(self) -> "Network":
        with self.lock:
            return copy.deepcopy(self)  # two networks cannot share buffers


def output_layers(net: Network) -> list[Layer]:
    """The heads, or else the layers that [net] names, or else the last before [cost]."""
    if net.heads:
        return list(net.heads)
    if net.outputs:
        return [net.layers[i] for i in net.outputs]
    return [next((l for l in reversed(net.layers) if l.type is not COST), net.layers[0])]


def class_layers(net: Network) -> list[tuple[ConvolutionalLayer, int]]:
    """The layers that have outputs for each class, and how many for each."""
    if net.heads:
        found = {net.layers[head.index - 1]: head.per_class for head in net.heads}
    else:
        ends = [l for l in net.layers if l.type is SOFTMAX] or net.layers[-1:]
        found = {_last_weighted(net, end): 1 for end in ends}
    return [(l, count) for l, count in found.items() if isinstance(l, ConvolutionalLayer) and l.params]


def _last_weighted(net: Network, l: Layer) -> Layer:
    """Going back from `l` along first inputs: the first layer that multiplies by weights."""
    while not l.multiplies and l.sources[0] >= 0:
        l = net.layers[l.sources[0]]
    return l


def purpose(net: Network) -> Purpose:
    """What the network is for, as its ends tell."""
    last = output_layers(net)[0]
    _, h, w, c = net.shape
    if isinstance(last, HeadLayer):
        return "detector"
    if h == w == 1 and net.stateful and last.out_shape.flat.c == c and last.out_shape.n == net.shape.n:
        return "text model"
    if last.type is not SOFTMAX and last is not net.layers[-1] and last.out_shape.flat.c == h * w * c:
        return "autoencoder"
    return "classifier"


def require(net: Network, wanted: Purpose) -> None:
    found = purpose(net)
    if found != wanted:
        verbs = {"classifier": "classify", "detector": "detect", "text model": "generate"}
        verb = verbs.get(found, "network_predict")
        raise DarknetError(f"{net.section.path} is no {wanted}. By its last layer, it is for `{verb}`")
