"""The loops over a network's layers, forward, backward and update, each as a list of operations."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device import POINT, Activation, BiasActivation, Conv, Method
from darknet_py.device.tensor import Tensor
from darknet_py.layer import Delta, Layer, Param, PassContext, State, axpby
from darknet_py.network import Network, output_layers
from darknet_py.network.gradients import add_l1_gradient, clip_gradients
from darknet_py.plan.eager import eager_op
from darknet_py.plan.operations import Op, Tracer, trace

Context = Callable[[], PassContext]  # called anew for each layer that runs eagerly
Flow = list[bool | None]  # for each input of a layer: whether its delta is added to; None if it needs no delta
INPUT = -1  # in place of a layer's index


def _live_tensors(fields: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in fields:
        if isinstance(value, Tensor):
            found.append(value.live)
        elif isinstance(value, Param):
            found += [value.values.live, value.updates.live]
        elif type(value) in (tuple, list):
            found += _live_tensors(value)
    return list(dict.fromkeys(found))


def _layer_ops(
    net: Network, l: Layer, train: bool, deltas: list[Delta[Tensor] | None] | None, context: Context
) -> list[Op]:
    """The layer's backward pass into `deltas`, or without them its forward pass."""
    function = l.type.forward if deltas is None else l.type.backward
    inputs = [net.layers[i].output.live if i != INPUT else net.input.live for i in l.sources]

    def call(dev: Any) -> None:
        function(l, State(dev, train and l.index >= net.frozen, inputs, deltas or [], context()))

    if not l.varies:
        rng_state = net.rng.bit_generator.state
        ops = trace(net.memory, l.index, call)
        if ops is not None and net.rng.bit_generator.state == rng_state:  # a layer that draws numbers varies
            return ops
        net.rng.bit_generator.state = rng_state
    # What an eager layer will write is unknown, so all its buffers count as written. Its parameters are left out: they
    # get a new version when it borrows them.
    own = [tensor for tensor in _live_tensors(vars(l).values()) if tensor.size and not tensor.parameter]
    writes_delta = deltas is not None or (l.has_loss and train and not context().own_loss)
    if not writes_delta:
        own = [tensor for tensor in own if tensor is not l.delta.live]
    return [eager_op(l.index, call, inputs, own + [delta.array for delta in deltas or [] if delta])]


def preprocessing_ops(net: Network) -> list[Op]:
    """From `pixels` to the input. The scale, the mean and the order of the channels make one 1x1 convolution."""
    mixing = net.preprocessing.mixing
    assert mixing is not None

    def constant(values: Host) -> Tensor:
        return net.memory.constant(values)[0].live

    weights = constant(mixing[None, None, :-1])
    f = BiasActivation(
        mean=constant(np.zeros(net.shape.c, np.float32)),
        gain=constant(np.ones(net.shape.c, np.float32)),
        bias=constant(mixing[-1]),
        activation=Activation.LINEAR,
    )
    ops: list[Op] = []
    dev = Tracer(ops.append, INPUT)
    dev.convolve(net.pass_inputs.pixels, weights, net.input.live, Conv(net.shape, net.shape, POINT, 1))
    dev.activate(net.input.live, f, net.input.live, net.shape)
    return ops


def needed_layers(net: Network, wanted: Iterable[int]) -> list[Layer]:
    """Those whose outputs the wanted ones depend on, and the wanted ones."""
    needed = set(wanted)
    for l in reversed(net.layers):
        if l.index in needed:
            needed.update(l.sources)
    return [l for l in net.layers if l.index in needed]


def forward_ops(net: Network, layers: Sequence[Layer], train: bool, context: Context) -> list[Op]:
    ops = []
    for l in layers:
        ops += _layer_ops(net, l, train, None, context)
    return ops


def learning_layers(net: Network) -> list[Layer]:
    """The layers after the last `stopbackward` in force. A value above 1 holds until that update."""
    stops = [l.index for l in net.layers if l.stopbackward == 1 or net.updates + 1 < l.stopbackward]
    return net.layers[max(stops, default=-1) + 1 :]


def _delta_flows(layers: list[Layer], seeds: list[Layer]) -> dict[Layer, Flow]:
    """The layers that have a backward pass, in its order: those between a layer that learns and one of the `seeds`,
    whose deltas the loss gives. The first to reach a delta writes it, and the rest add."""
    needs_delta: set[int] = set()
    for l in layers:
        if not l.onlyforward and (l.learns or needs_delta.intersection(l.sources)):
            needs_delta.add(l.index)
    has_delta = {l.index for l in seeds}
    flows: dict[Layer, Flow] = {}
    for l in reversed(layers):
        if l.index in needs_delta and l.index in has_delta:
            flows[l] = []
            for source in l.sources:
                flows[l].append(source in has_delta if source in needs_delta else None)
                has_delta.add(source)
    return flows


def backward_ops(net: Network, context: Context) -> list[Op]:
    ops: list[Op] = []
    seeds = [l for l in net.layers if l.has_loss]
    if context().own_loss:
        seeds = []
        for l, delta in zip(output_layers(net), net.pass_inputs.deltas, strict=True):
            if l.index >= net.frozen:
                tracer: Any = Tracer(ops.append, len(net.layers) - 1)
                axpby(tracer, delta, l.delta.live, delta.size, keep=l in seeds)
                seeds.append(l)
    for l, flow in _delta_flows(learning_layers(net), seeds).items():
        pairs = zip(l.sources, flow, strict=True)
        deltas = [None if add is None else Delta(net.layers[source].delta.live, add) for source, add in pairs]
        ops += _layer_ops(net, l, True, deltas, context)
    return ops


def _new_moment(net: Network, p: Param, role: str) -> Tensor:
    moment = net.memory.tensor(p.values.shape)
    slot = p.values.live.slot
    if slot:
        moment.slot = slot._replace(role=role)
        moment.initial = np.broadcast_to(np.float32(0), moment.shape)  # an earlier optimiser may have used the slot
    return moment


def make_moments(net: Network, p: Param) -> None:
    count = net.solver.moments
    if len(p.moments) != count:
        # An assignment to p.moments would count as a user's edit, and cost a resize.
        vars(p)["moments"] = [_new_moment(net, p, f"moment {i}") for i in range(count)]


def _update(net: Network, dev: Any, l: Layer, p: Param) -> None:
    method = net.solver.method
    step = net.pass_inputs.hyperparameters
    values = p.values.live
    updates = p.updates.live
    size = p.values.size
    make_moments(net, p)
    decays = p.decays or method == Method.ADAM  # Darknet's Adam decays biases too
    decay = float(decays if p.decay is None else p.decay)
    if net.solver.l1 and decay:
        add_l1_gradient(net, dev, p, decay)
        decay = 0.0
    momentum_apart = method == Method.SGD and bool(p.moments)
    if momentum_apart:  # the kernel wants it among the updates, of which each rank has a share
        axpby(dev, p.moments[0], updates, size, net.ranks.count, 1.0)
    moments = p.moments or [step]  # SGD reads neither
    dev.update(values, updates, moments[0], moments[-1], step, size, l.learning_rate * p.rate, decay, method)
    if momentum_apart:
        axpby(dev, updates, p.moments[0], size)
        dev.fill(updates, size, 0.0)


def update_ops(net: Network) -> list[Op]:
    ops: list[Op] = []
    learners = [(l, p) for l in learning_layers(net) if not l.onlyforward for p in l.params if p.updates.size]
    if net.solver.clip_gradients and learners:
        moving = [p for l, p in learners if l.learning_rate and p.rate]
        clip_gradients(net, Tracer(ops.append, learners[0][0].index), moving)
    for l, p in learners:
        _update(net, Tracer(ops.append, l.index), l, p)
    return ops
