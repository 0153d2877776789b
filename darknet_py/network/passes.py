"""A network's plans for inference and for training, and the inputs that they read."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import TRUTH
from darknet_py.device.fused import FusesBlocks
from darknet_py.device.tensor import Tensor
from darknet_py.device.threads import get_threads
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer, PassContext
from darknet_py.network import Network, output_layers
from darknet_py.network.tracing import (
    backward_ops,
    forward_ops,
    learning_layers,
    needed_layers,
    preprocessing_ops,
    update_ops,
)
from darknet_py.plan.blocks import allow_int16, fuse_blocks, fuse_excitations
from darknet_py.plan.execution import CONSTANTS, UPDATE, Observer, Plan
from darknet_py.plan.fusion import drop_copies, fuse_activations, fuse_epilogues, split_constants
from darknet_py.plan.in_place import join_in_place, join_training_in_place
from darknet_py.plan.launches import fuse_pooled_inputs, merge_launches
from darknet_py.plan.operations import EAGER, Op, Tracer
from darknet_py.plan.second_outputs import fuse_second_outputs

# The stages of a plan, besides CONSTANTS and UPDATE:
FORWARD = "forward"
BACKWARD = "backward"
DONE = "done"  # sets the flag that tells a Transaction that its program has run

MIN_BOXES = 64  # that the truth has room for in each image. More need a new plan


class Mode(NamedTuple):
    """What a pass's operations depend on, besides the layers."""

    train: bool
    preprocess: bool = False  # the input is images, and the network has preprocessing for them
    padded: bool = False  # its sequences have different lengths
    own_loss: bool = False


def check_finite_input(x: Host) -> None:
    """The slow check, which names the place. It is for after a pass has refused its input."""
    with np.errstate(over="ignore"):
        places = np.argwhere(~np.isfinite(x.astype(np.float32)))
    if len(places):
        place = tuple(places[0].tolist())
        raise DarknetError(f"the input must be finite in float32, but holds {x[place]} at {place}") from None


def set_input(net: Network, x: Host, lengths: Host | None, train: bool, images: bool = False) -> Mode:
    """x is (N, C, H, W), in any memory order. Rows of the batch past N keep what they held."""
    inputs = net.pass_inputs
    mode = Mode(train, preprocess=images and net.preprocessing.mixing is not None, padded=lengths is not None)
    target = inputs.pixels if mode.preprocess else net.input.live
    net.memory.kept = {}
    if not net.dev.set_nchw(x, target.storage, check=not images):
        check_finite_input(x)
    inputs.lengths = lengths
    if lengths is not None:
        inputs.row_mask.write((np.arange(net.time_steps)[:, None] < lengths).ravel().astype(np.float32))
    return mode


def set_truth(net: Network, truth: Host) -> None:
    """[rows][values], or for a detector [n][boxes][5]."""
    inputs = net.pass_inputs
    if not net.heads:
        inputs.truth.write(np.asarray(truth, np.float32))
        return
    if not inputs.boxes.size or truth.shape[1] > inputs.boxes.shape[1]:
        inputs.boxes = net.memory.tensor((len(truth), max(MIN_BOXES, 2 * truth.shape[1]), TRUTH))
        net.executor.plans = {}
    boxes = np.zeros(inputs.boxes.shape, np.float32)
    boxes[:, : truth.shape[1]] = truth
    inputs.boxes.write(boxes)


def set_progress(net: Network, passes: int, seen: int, seed: int, first_row: int) -> None:
    """Tell a training pass how far the run has got."""
    inputs = net.pass_inputs
    # Darknet moves batch norm's rolling statistics at a rate of 0.01 from the start, so they are wrong for hundreds of
    # updates. Until it falls to that, this rate makes them an average over about the last tenth of the passes so far.
    inputs.rolling_rate.write(np.array([max(0.01, 10 / (passes + 10))], np.float32))
    inputs.seed.write(np.array([seed, first_row], np.int32))
    inputs.seen.write(np.array([seen], np.float32))


def get_output(net: Network, l: Layer) -> Host:
    """A new (N, C, H, W) array."""
    output, _ = net.dev.get_nchw(l.output.storage, l.out_shape)
    return output


def _context(net: Network, mode: Mode) -> PassContext:
    inputs = net.pass_inputs
    needs_truth = mode.train and not mode.own_loss
    return PassContext(
        rng=net.rng,
        training=mode.train,
        rolling_rate=inputs.rolling_rate,
        seed=inputs.seed,
        seen=inputs.seen,
        truth=inputs.truth if needs_truth and not net.heads else None,
        boxes=inputs.boxes if needs_truth and net.heads else None,
        progress=net.updates / net.solver.max_batches if net.solver.max_batches else 1.0,
        own_loss=mode.own_loss,
        lengths=inputs.lengths if mode.padded else None,
        row_mask=inputs.row_mask if mode.padded else None,
    )


def _forward(net: Network, layers: Sequence[Layer], mode: Mode) -> list[Op]:
    ops = preprocessing_ops(net) if mode.preprocess else []
    return ops + forward_ops(net, layers, mode.train, functools.partial(_context, net, mode))


def _make_inference_plan(net: Network, wanted: Sequence[int], mode: Mode) -> Plan:
    outputs = {net.layers[i].output.live for i in wanted}
    constants, ops = split_constants(_forward(net, needed_layers(net, wanted), mode), [])
    pinned: set[Tensor] = outputs | {tensor for op in ops if op.kernel == EAGER for tensor in op.tensors}
    ops = fuse_epilogues(drop_copies(fuse_activations(ops), pinned), pinned)
    fusions = net.dev.fusions()
    if "slices" in fusions:
        ops = join_in_place(ops, pinned)
    if "launches" in fusions:
        ops = fuse_second_outputs(merge_launches(fuse_pooled_inputs(ops, pinned)))
    if "blocks" in fusions:
        ops = fuse_blocks(fuse_excitations(ops, pinned), pinned, cast(FusesBlocks, net.dev).is_worth_fusing)
    if "int16" in fusions and net.precision == 16:
        ops = allow_int16(ops)
    packs = not (net.train and net.gpu)  # a card's memory is budgeted for training, and validation must fit in that
    return Plan({CONSTANTS: constants, FORWARD: ops}, outputs, net.executor.cache, packs)


def _make_training_plan(net: Network, mode: Mode) -> Plan:
    ops = _forward(net, net.layers, mode)
    # The statistics roll with the backward pass, so that a forward pass which is refused has changed nothing.
    forward = [op for op in ops if op.kernel != "batchnorm_roll"]
    backward = backward_ops(net, functools.partial(_context, net, mode))
    rolls = [op for op in ops if op.kernel == "batchnorm_roll"]
    backward = sorted(rolls + backward, key=lambda op: -op.layer)  # an all-reduce takes the layers in this order
    update = update_ops(net)
    done: list[Op] = []
    Tracer(done.append, len(net.layers) - 1).fill(net.pass_inputs.done, 1, 1.0)
    constants, forward = split_constants(forward, backward + update)
    forward = fuse_activations(forward)
    overwritten: set[Tensor] = set()
    if "training slices" in net.dev.fusions():
        ends = [*output_layers(net), *(l for l in net.layers if l.has_loss)]
        pinned = {tensor.live for l in ends for tensor in (l.output, l.delta)}
        forward, backward, overwritten = join_training_in_place(forward, backward, pinned)
    if "launches" in net.dev.fusions():
        forward, backward, update = map(merge_launches, (forward, backward, update))
    stages = {CONSTANTS: constants, FORWARD: forward, BACKWARD: backward, UPDATE: update, DONE: done}
    plan = Plan(stages, {l.output.live for l in net.layers}, net.executor.cache)
    plan.forget(overwritten)
    return plan


def run(net: Network, plan: Plan, *stages: str, after: Observer | None = None) -> None:
    edited = net.memory.fields_edited
    try:
        net.executor.run(plan, *stages, after=after)
    finally:
        net.memory.fields_edited = edited  # a layer's own assignments within a pass are no edits


def inference_plan(net: Network, wanted: tuple[int, ...], mode: Mode) -> Plan:
    """For the outputs of these layers."""
    key: Hashable = wanted, mode, net.precision, get_threads()
    if key not in net.executor.plans:
        net.executor.remember(key, _make_inference_plan(net, wanted, mode))
        net.memory.fields_edited = False  # a layer's own assignments while it is traced are no edits
    return net.executor.plans[key]


def training_plan(net: Network, mode: Mode) -> Plan:
    executor = net.executor
    key: Hashable = (
        mode,
        len(learning_layers(net)),
        net.solver.method,
        net.solver.l1,
        net.solver.clip_gradients,
        get_threads(),
    )
    is_new = key not in executor.plans
    if is_new:
        executor.remember(key, _make_training_plan(net, mode))
        net.memory.fields_edited = False
    plan = executor.plans[key]
    if is_new or len(executor.plans) > 1:  # what inference has packed is about to go out of date
        executor.keep_only(plan)
    return plan
