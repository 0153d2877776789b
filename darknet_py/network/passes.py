"""Forward, backward and update: the loops over a network's layers."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device import POINT, Activation, BiasActivation, Conv, Method
from darknet_py.device.threads import get_threads
from darknet_py.layer import Delta, Layer, Param, PassContext, State
from darknet_py.network import Network
from darknet_py.network.solver import MOMENTS, step_numbers

Observer = Callable[[Layer], None]  # called after each layer, by benchmarks
Layers = Sequence[Layer] | Mapping[int, Layer]  # by index


def set_input(net: Network, x: Host, images: bool = False) -> None:
    """x is (N, C, H, W), in any memory order. Rows of the batch past N keep what they held.

    `images` go through the network's preprocessing, which is a 1x1 convolution.
    """
    dev, target = net.dev, net.dev.pick(net.input, net.input_gpu)
    if not (images and net.mixing):
        return dev.set_nchw(x, target)
    pixels, weights, mean, gain, bias = (dev.pick(*pair) for pair in (net.pixels, *net.mixing))
    dev.set_nchw(x, pixels)
    conv = Conv(net.shape, net.shape, POINT, 1)
    dev.convolve(pixels, weights, target, conv, BiasActivation(mean, gain, bias, Activation.LINEAR), None)


def get_output(net: Network, l: Layer) -> Host:
    """A new (N, C, H, W) array."""
    return net.dev.get_nchw(net.dev.pick(l.output, l.output_gpu), l.out_shape)


def begin_pass(
    net: Network, truth: Host | None = None, lengths: Host | None = None, seed: tuple[int, int] = (0, 0)
) -> PassContext:
    """Put what a pass needs besides its input on the device. With a truth, it is a training pass."""
    context = PassContext(net.rng, net.dev.pick(*net.rolling_rate), net.dev.pick(*net.seed), net.seen, lengths=lengths)
    if truth is not None:
        # Darknet rolls at 0.01 from the start, and is wrong for hundreds of updates. Ours cover a run's last tenth.
        net.rolling_rate[0][0] = max(0.01, 10 / (net.passes + 10))
        net.seed[0][:] = seed
        net.dev.push(*net.rolling_rate)
        net.dev.push(*net.seed)
        net.passes += 1
        net.plans.clear()  # what inference has derived from the weights is about to go stale
        for l in net.layers[net.frozen :]:
            l.prepared.clear()
    if truth is not None and net.heads:
        context.boxes = truth
    elif truth is not None:
        net.truth[...] = truth
        net.dev.push(net.truth, net.truth_gpu)
        context.truth = net.dev.pick(net.truth, net.truth_gpu)
    if lengths is not None:
        net.present[...] = (np.arange(net.time_steps)[:, None] < lengths).ravel()
        net.dev.push(net.present, net.present_gpu)
        context.present = net.dev.pick(net.present, net.present_gpu)
        net.plans.clear()  # the layers now hold other constants
    return context


def _state(net: Network, layers: Layers, l: Layer, train: bool, context: PassContext) -> State[Any]:
    dev = net.dev
    inputs = [
        dev.pick(layers[i].output, layers[i].output_gpu) if i >= 0 else dev.pick(net.input, net.input_gpu)
        for i in l.sources
    ]
    return State(dev, train and l.index >= net.frozen, inputs, [], context)


def _run(
    net: Network, tapes: dict[Any, Any], name: Hashable, layers: Iterable[Layer], work: Callable[[Layer], None],
    varies: Callable[[Layer], bool], after: Observer | None,
) -> None:  # fmt: skip
    """Do `work` on each layer. The first pass lets the layers prepare, and the second records their launches.

    Later passes replay those without Python, except for the layers whose work varies.
    """
    key = name, after is None, threading.get_ident(), get_threads()  # each thread has its own workspaces
    if tape := tapes.get(key):
        for l, replay in tape:
            work(l) if replay is None else replay()
            if after:
                after(l)
        return
    recorded: list[tuple[Layer, Callable[[], None] | None]] = []
    for _, run in itertools.groupby(layers, lambda l: l.index if after or varies(l) else -1):
        group = list(run)

        def work_on_group(group: list[Layer] = group) -> None:
            for l in group:
                work(l)

        if tape is None or varies(group[0]):
            work_on_group()
            recorded.append((group[0], None))
        else:
            recorded.append((group[0], net.dev.record(work_on_group)))
        if after:
            after(group[0])
    tapes[key] = [] if tape is None else recorded


def forward_network(net: Network, context: PassContext, after: Observer | None = None) -> None:
    """A training pass."""

    def work(l: Layer) -> None:
        l.type.forward(l, _state(net, net.layers, l, True, context))

    _run(net, net.tapes if context.lengths is None else {}, "forward", net.layers, work, lambda l: l.varies, after)


def infer(
    net: Network,
    layers: Mapping[int, Layer],
    tapes: dict[Any, Any],
    context: PassContext,
    after: Observer | None = None,
) -> None:
    """An inference pass through these layers."""

    def work(l: Layer) -> None:
        l.type.forward(l, _state(net, layers, l, False, context))

    _run(net, tapes if context.lengths is None else {}, "infer", layers.values(), work, lambda l: False, after)


def _learners(net: Network) -> list[Layer]:
    """The layers after the last `stopbackward` in force. A value above 1 holds until that update."""
    stops = [l.index for l in net.layers if l.stopbackward == 1 or net.updates + 1 < l.stopbackward]
    return net.layers[max(stops, default=-1) + 1 :]


def _routes(layers: list[Layer]) -> dict[Layer, list[bool | None]]:
    """The layers that have a backward pass, in its order. For each of their inputs: whether its delta is added to,
    as it is once another layer has written it; or None if it can reach nothing that learns."""
    wanted, written, routes = set[int](), {l.index for l in layers if l.has_loss}, dict[Layer, list[bool | None]]()
    for l in layers:
        if not l.onlyforward and (l.learns or wanted.intersection(l.sources)):
            wanted.add(l.index)
    for l in reversed(layers):
        if l.index in wanted and l.index in written:
            for i in l.sources:
                routes.setdefault(l, []).append(i in written if i in wanted else None)
                written.add(i)
    return routes


def backward_network(net: Network, context: PassContext, after: Observer | None = None) -> None:
    learners, tapes = _learners(net), net.tapes if context.lengths is None else {}
    routes = _routes(learners)

    def work(l: Layer) -> None:
        s = _state(net, net.layers, l, True, context)
        for source, add in zip((net.layers[i] for i in l.sources), routes[l], strict=True):
            s.deltas.append(None if add is None else Delta(net.dev.pick(source.delta, source.delta_gpu), add))
        l.type.backward(l, s)

    _run(net, tapes, ("backward", len(learners)), routes, work, lambda l: l.varies, after)


def fetch_cost(net: Network) -> Callable[[], float]:
    """Of the latest forward pass: the mean over the loss layers of the sum over the rows. Only the call waits."""
    waits = [net.dev.fetch(l.cost, l.cost_gpu) for l in net.layers if l.has_loss]
    return lambda: float(np.mean([wait().sum(dtype=float) for wait in waits]))


def make_moments(net: Network, p: Param) -> None:
    p.moments = p.moments or [net.dev.mirror(p.values.shape) for _ in range(MOMENTS[net.solver.method])]


def update_network(net: Network, rows: int, after: Observer | None = None) -> None:
    """One step of the optimiser, from the deltas of so many rows."""
    dev, method, layers = net.dev, net.solver.method, _learners(net)
    net.updates += 1
    net.adam_updates += 1
    step = step_numbers(net.solver, rows, net.updates, net.adam_updates)
    # SGD's momentum stays among the gradients, which the ranks add up. So each keeps a share of it.
    net.step[0][:] = step._replace(momentum=step.momentum / net.ranks.count) if method == Method.SGD else step
    dev.push(*net.step)

    def work(l: Layer) -> None:
        for p in (p for p in l.params if p.updates.size and not l.onlyforward):
            make_moments(net, p)
            moments = p.moments or [net.step]  # SGD reads neither
            pairs = (p.values, p.values_gpu), (p.updates, p.updates_gpu), moments[0], moments[-1], net.step
            values, updates, m, v, step = (dev.pick(*pair) for pair in pairs)
            usual = p.decays or method == Method.ADAM  # Darknet's Adam decays biases too
            decay = float(usual if p.decay is None else p.decay)
            dev.update(values, updates, m, v, step, p.values.size, l.learning_rate * p.rate, decay, method)

    _run(net, net.tapes, ("update", len(layers)), layers, work, lambda l: False, after)
