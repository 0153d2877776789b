"""Forward, backward and update: the loops over a network's layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device import Adam
from darknet_py.layer import Current, Delta, Layer, State
from darknet_py.network import Network, heads
from darknet_py.settings import learning_rate

Observer = Callable[[Layer], None]  # called after each layer, by benchmarks


def set_input(net: Network, x: Host) -> None:
    """x is (N, C, H, W), in any memory order. Rows of the batch past N keep what they held."""
    n, h, w, c = net.shape
    pixels = x.transpose(0, 2, 3, 1)
    if pixels.flags.c_contiguous:  # channels-last already
        net.input[: len(x)] = pixels
        net.dev.push(net.input, net.input_gpu)
    else:
        net.planes[: len(x)] = x
        net.dev.push(net.planes, net.planes_gpu)
        net.dev.transpose(net.dev.pick(net.planes, net.planes_gpu), net.dev.pick(net.input, net.input_gpu), n, c, h * w)


def get_output(net: Network, l: Layer) -> Host:
    """A new (N, C, H, W) array."""
    return net.dev.pull(l.output, l.output_gpu).transpose(0, 3, 1, 2).copy()


def begin_pass(net: Network, truth: Host | None = None, lengths: Host | None = None) -> Current:
    """Put what a pass needs besides its input on the device."""
    # Darknet rolls at 0.01 from the start, and is wrong for hundreds of updates. Ours cover the last tenth of a run.
    current = Current(net.rng, max(0.01, 10 / (net.passes + 10)), net.seen, lengths=lengths)
    if truth is not None and heads(net):
        current.boxes = truth
    elif truth is not None:
        net.truth[...] = truth
        net.dev.push(net.truth, net.truth_gpu)
        current.truth = net.dev.pick(net.truth, net.truth_gpu)
    if lengths is not None:
        net.present[...] = (np.arange(net.time_steps)[:, None] < lengths).ravel()
        net.dev.push(net.present, net.present_gpu)
        current.present = net.dev.pick(net.present, net.present_gpu)
    return current


def _state(net: Network, l: Layer, train: bool, current: Current) -> State[Any]:
    dev, layers = net.dev, net.layers
    inputs = [
        dev.pick(layers[i].output, layers[i].output_gpu) if i >= 0 else dev.pick(net.input, net.input_gpu)
        for i in l.sources
    ]
    return State(dev, train and l.index >= net.frozen, inputs, [], current)


def forward_network(
    net: Network, current: Current, train: bool = False, last: int | None = None, after: Observer | None = None
) -> None:
    for l in net.layers[: None if last is None else last + 1]:
        l.type.forward(l, _state(net, l, train, current))
        if after:
            after(l)
    net.passes += train


def _learners(net: Network) -> list[Layer]:
    """The layers after the last `stopbackward` in force. A value above 1 holds until that update."""
    stops = [l.index for l in net.layers if l.stopbackward == 1 or net.updates + 1 < l.stopbackward]
    return net.layers[max(stops, default=-1) + 1 :]


def backward_network(net: Network, current: Current, after: Observer | None = None) -> None:
    layers, wanted = _learners(net), set[int]()
    for l in layers:  # a delta is wanted only where it can reach something that learns
        if not l.onlyforward and (l.learns or wanted.intersection(l.sources)):
            wanted.add(l.index)
    written = {l.index for l in layers if l.has_loss}
    for l in reversed(layers):
        if l.index in wanted and l.index in written:
            s = _state(net, l, True, current)
            for i in l.sources:
                source = net.layers[i]
                s.deltas.append(
                    Delta(net.dev.pick(source.delta, source.delta_gpu), i in written) if i in wanted else None
                )
                written.add(i)
            l.type.backward(l, s)
            if after:
                after(l)


def network_cost(net: Network) -> float:
    """Of the latest training pass: the mean over the loss layers of the sum over the rows."""
    return float(np.mean([net.dev.pull(l.cost, l.cost_gpu).sum(dtype=float) for l in net.layers if l.has_loss]))


def update_network(net: Network, rows: int, after: Observer | None = None) -> None:
    """One step of the optimiser, from the deltas of so many rows."""
    dev, solver, layers = net.dev, net.solver, _learners(net)
    net.updates += 1
    net.adam_updates += 1
    rate, decay = learning_rate(solver, net.updates), solver.decay * rows
    for l in layers:
        for p in l.params:
            if not p.updates.size or l.onlyforward:
                continue
            values, updates, count = dev.pick(p.values, p.values_gpu), dev.pick(p.updates, p.updates_gpu), p.values.size
            if solver.adam:
                p.moments = p.moments or [dev.mirror(p.values.shape) for _ in range(2)]
                m, v = (dev.pick(*pair) for pair in p.moments)
                adam = Adam(*solver.adam, *(1 / (1 - beta**net.adam_updates) for beta in solver.adam[:2]))
                dev.adam(values, updates, m, v, count, rate * l.learning_rate, decay, adam)
            else:
                dev.sgd(values, updates, count, rate * l.learning_rate / rows, decay * p.decays, solver.momentum)
        if after:
            after(l)
    for l in net.layers[net.frozen :]:
        l.prepared.clear()
