"""From a cfg and a weights file to a network."""

from pathlib import Path

import numpy as np

from darknet_py.arrays import Shape
from darknet_py.cfg import Section, read_cfg, suggest
from darknet_py.data.settings import read_augmentation, read_preprocessing
from darknet_py.device.arena import Arena, Slot, padded_size
from darknet_py.device.backend import choose_device
from darknet_py.device.tensor import Memory
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.files import PathLike
from darknet_py.layer import MAX_FLOATS, Param
from darknet_py.layers import LAYER_TYPES, UNSUPPORTED
from darknet_py.layers.head import HeadLayer
from darknet_py.layers.recurrent import RecurrentLayer
from darknet_py.layers.variants import variant
from darknet_py.network import Network
from darknet_py.network.budget import check_memory
from darknet_py.network.class_names import load_names
from darknet_py.network.fresh import note_fresh_weights
from darknet_py.network.ignored_keys import report_keys
from darknet_py.network.ports import translate_ports
from darknet_py.network.resize import locate, nearest_sizes, resize_input, set_size_and_batch, setup_for
from darknet_py.network.solver import read_solver
from darknet_py.network.weights import load_weights

MAX_LAYERS = 5000
MAX_STEPS = 10_000


def _input_shape(net: Section) -> Shape:
    h, w, c, inputs = (net.integer(key, 0) for key in ("height", "width", "channels", "inputs"))
    if not (h and w and c) and not inputs:
        raise net.error("", "needs width, height and channels")
    return Shape(1, h, w, c) if h and w and c else Shape(1, 1, 1, inputs)


def _make_layers(net: Network, sections: list[Section], shape: Shape) -> None:
    net.layers = []
    for index, section in enumerate(sections):
        if section.name in UNSUPPORTED:
            raise section.error("", "is not supported")
        if section.name not in LAYER_TYPES:
            raise section.error("", f"is not a known section{suggest(section.name, LAYER_TYPES)}")
        kind = variant(LAYER_TYPES[section.name], section)
        try:
            net.layers.append(kind.make(section, setup_for(net, net.memory, shape, net.layers)))
        except ShapeError as error:
            raise locate(error, section, index) from None
    net.heads = [l for l in net.layers if isinstance(l, HeadLayer)]
    net.stateful = [l for l in net.layers if isinstance(l, RecurrentLayer) and l.carries]


def parse_network(
    sections: list[Section], train: bool, gpu: bool | None = False, device: int | None = None, local_rank: int = 0
) -> Network:
    """A network with every shape. It has no weights yet, and has not opened its device. A cfg's mistakes show here."""
    options, *layers = sections
    if len(layers) > MAX_LAYERS:
        raise DarknetError(f"{options.path} has {len(layers)} layers, and the limit is {MAX_LAYERS}")
    layers = translate_ports(options, layers)
    solver = read_solver(options)
    time_steps = options.integer("time_steps", 1, 1, MAX_STEPS)
    shape = _input_shape(options)._replace(n=(solver.rows if train else 1) * time_steps)
    options.raw("pretrained")  # names the model that the cfg was made from. Asking for it spares a warning
    net = Network(
        section=options,
        train=train,
        memory=Memory(choose_device(options, gpu, device, local_rank)),
        solver=solver,
        augmentation=read_augmentation(options, shape.w),
        preprocessing=read_preprocessing(options, shape.c),
        letter_box=options.flag("letter_box"),
        outputs=[i % len(layers) for i in options.integers("outputs", -len(layers), len(layers) - 1)],
        frozen=max((i + 1 for i, section in enumerate(layers) if section.integer("stopbackward", 0) == 1), default=0),
        shape=shape,
        time_steps=time_steps,
    )
    try:
        _make_layers(net, layers, shape)
    except ShapeError as error:
        advice = nearest_sizes(lambda size: _make_layers(net, layers, size), shape, None)
        raise ShapeError(f"{error}{advice}") from None
    resize_input(net, shape)
    for section in sections:
        report_keys(section, train)
    return net


def _initialize(p: Param, rng: np.random.Generator) -> None:
    with p.values.editing() as values:
        if p.random:
            rng.standard_normal(dtype=np.float32, out=values)
            values *= p.initial
        else:
            values[...] = p.initial


def _place_in_arenas(net: Network, params: list[Param]) -> None:
    """Those that learn, in as few as the device's largest buffer allows."""
    most = min(net.dev.memory_limits().buffer // 4, MAX_FLOATS)
    arena = Arena()
    for p in params:
        floats = padded_size(p.values.size)
        if not p.updates.size or floats > most or p.values.live.own_storage is not None:
            continue
        if arena.floats + floats > most:
            arena = Arena()
        start = arena.reserve(p.values.size)
        p.values.live.slot = Slot(arena, "values", start)
        p.updates.live.slot = Slot(arena, "updates", start)


def build_network(
    net: Network, weights: PathLike | None, seed: int,
    size: tuple[int, int] | None = None, batch: int | None = None, ignore_dontload: bool = False,
) -> None:  # fmt: skip
    """Give a parsed network its size and its weights. A run's own checkpoint needs `ignore_dontload`."""
    if seed < 0:
        raise DarknetError(f"the seed must be 0 or more, not {seed}")
    net.rng = np.random.default_rng(seed)
    params = [p for l in net.layers for p in l.params]
    if ignore_dontload:
        for p in params:
            p.loads = True
    set_size_and_batch(net, size, batch)
    if net.train and "launches" in net.dev.fusions():
        _place_in_arenas(net, params)
    check_memory(net)
    loaded = set() if weights is None else load_weights(net, Path(weights))
    for p in params:
        if p not in loaded:
            _initialize(p, net.rng)
    if weights is None:
        note_fresh_weights(net)


def load_network(
    cfg: PathLike, weights: PathLike | None = None, gpu: bool | None = None,
    *, train: bool = False, device: int | None = None, names: PathLike | None = None, seed: int = 0,
    size: tuple[int, int] | None = None,
) -> Network:  # fmt: skip
    """Without `weights`, fresh ones are drawn from `seed`. Without `gpu` or `device`, the cfg chooses the device."""
    net = parse_network(read_cfg(cfg), train, gpu, device)
    build_network(net, weights, seed, size)
    load_names(net, weights, names)
    return net
