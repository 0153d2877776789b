"""From a cfg and a weights file to a network."""

import threading
from pathlib import Path

import numpy as np

from darknet_py.arrays import Shape
from darknet_py.cfg import Section, read_cfg, suggest
from darknet_py.data.settings import read_augmentation, read_preprocessing
from darknet_py.device import Hyperparameters, Memory
from darknet_py.device.backend import Tally, open_device, read_gpu_options
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.files import PathLike
from darknet_py.layers import LAYER_TYPES, UNSUPPORTED
from darknet_py.layers.head import HeadLayer
from darknet_py.layers.recurrent import RecurrentLayer
from darknet_py.network import Network
from darknet_py.network.budget import check_memory
from darknet_py.network.class_names import load_names
from darknet_py.network.fresh import note_fresh_weights
from darknet_py.network.ignored_keys import report_keys
from darknet_py.network.resize import locate, nearest_sizes, resize_input, resize_network, setup_for
from darknet_py.network.solver import read_solver
from darknet_py.network.weights import load_weights

MAX_LAYERS = 5000
MAX_STEPS = 10_000


def _input_shape(net: Section) -> Shape:
    h, w, c, inputs = (net.integer(key, 0) for key in ("height", "width", "channels", "inputs"))
    if not (h and w and c) and not inputs:
        raise net.error("", "needs width, height and channels")
    return Shape(1, h, w, c) if h and w and c else Shape(1, 1, 1, inputs)


def _make_layers(net: Network, sections: list[Section], dev: Memory, shape: Shape) -> None:
    net.layers = []
    for index, section in enumerate(sections):
        if section.name in UNSUPPORTED:
            raise section.error("", "is not supported")
        if section.name not in LAYER_TYPES:
            raise section.error("", f"is not a known section{suggest(section.name, LAYER_TYPES)}")
        try:
            net.layers.append(LAYER_TYPES[section.name].make(section, setup_for(net, dev, shape, net.layers)))
        except ShapeError as error:
            raise locate(error, section, index) from None
    net.heads = [l for l in net.layers if isinstance(l, HeadLayer)]
    net.stateful = [l for l in net.layers if isinstance(l, RecurrentLayer) and l.carries]


def outline_network(sections: list[Section], train: bool) -> Network:
    """A network with every shape but no device and no memory. All of a cfg's mistakes show here."""
    net, (options, *layers) = Network(), sections
    if len(layers) > MAX_LAYERS:
        raise DarknetError(f"{options.path} has {len(layers)} layers, and the limit is {MAX_LAYERS}")
    net.section, net.train, net.lock, net.names = options, train, threading.RLock(), []
    net.solver, net.letter_box = read_solver(options), options.flag("letter_box")
    net.time_steps = options.integer("time_steps", 1, 1, MAX_STEPS)
    net.shape = _input_shape(options)._replace(n=(net.solver.rows if train else 1) * net.time_steps)
    options.raw("pretrained")  # the published model that the cfg was made from
    net.augmentation = read_augmentation(options, net.shape.w)
    net.preprocessing = read_preprocessing(options, net.shape.c)
    net.outputs = [i % len(layers) for i in options.integers("outputs", -len(layers), len(layers) - 1)]
    net.frozen = max((i + 1 for i, section in enumerate(layers) if section.integer("stopbackward", 0) == 1), default=0)
    read_gpu_options(options)
    try:
        _make_layers(net, layers, Tally(), net.shape)
    except ShapeError as error:
        advice = nearest_sizes(lambda shape: _make_layers(net, layers, Tally(), shape), net.shape, None)
        raise ShapeError(f"{error}{advice}") from None
    for section in sections:
        report_keys(section, train)
    return net


def build_network(
    net: Network, weights: PathLike | None, gpu: bool | None, device: int | None, seed: int,
    size: tuple[int, int] | None = None, batch: int | None = None, whole: bool = False,
) -> None:  # fmt: skip
    """Give an outline its device, buffers and weights. `whole` weights fill even the layers with `dontload`."""
    if seed < 0:
        raise DarknetError(f"the seed must be 0 or more, not {seed}")
    net.dev, net.rng = open_device(net.section, gpu, device, net.local_rank), np.random.default_rng(seed)
    net.rolling_rate, net.seed = net.dev.mirror((1,)), net.dev.mirror((2,), np.int32)
    net.step = net.dev.mirror((len(Hyperparameters._fields),))
    mixing, ones = net.preprocessing.mixing, np.ones(4, np.float32)
    arrays = [] if mixing is None else [mixing[None, None, :-1], 0 * ones, ones, mixing[-1]]
    net.mixing = [net.dev.constant(array) for array in arrays]
    check_memory(net, size, batch)
    batch, net.shape = batch * net.time_steps if batch else net.shape.n, net.shape._replace(n=1)
    _make_layers(net, [l.section for l in net.layers], net.dev, net.shape)  # the cfg's own size shapes the weights
    resize_input(net, net.shape)
    width, height = size or (None, None)
    resize_network(net, width, height, batch)
    for p in (p for l in net.layers for p in l.params if whole):
        p.loads = True
    loaded = set() if weights is None else load_weights(net, Path(weights))
    for p in (p for l in net.layers for p in l.params):
        if p not in loaded and p.random:
            net.rng.standard_normal(dtype=np.float32, out=p.values)
            p.values *= p.initial
        elif p not in loaded:
            p.values[...] = p.initial
        net.dev.push(p.values, p.values_gpu)
    if weights is None:
        note_fresh_weights(net)


def load_network(
    cfg: PathLike, weights: PathLike | None = None, gpu: bool | None = None,
    *, train: bool = False, device: int | None = None, names: PathLike | None = None, seed: int = 0,
    size: tuple[int, int] | None = None,
) -> Network:  # fmt: skip
    """Without `weights`, fresh ones are drawn from `seed`. Without `gpu` or `device`, the cfg chooses the device."""
    net = outline_network(read_cfg(cfg), train)
    build_network(net, weights, gpu, device, seed, size)
    load_names(net, weights, names)
    return net
