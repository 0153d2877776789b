"""One update. It happens whole or not at all: a refused batch or Ctrl-C leaves the network as it was."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.device import Method
from darknet_py.device.tensor import Tensor
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import check_input, check_lengths
from darknet_py.network import Network
from darknet_py.network.fresh import has_fresh_weights, note_fresh_weights
from darknet_py.network.passes import (
    BACKWARD,
    DONE,
    FORWARD,
    check_finite_input,
    run,
    set_input,
    set_progress,
    set_truth,
    training_plan,
)
from darknet_py.network.resize import Snapshot, resize_network
from darknet_py.network.solver import step_numbers
from darknet_py.plan.execution import UPDATE, Plan
from darknet_py.training.distributed.all_reduce import AllReduce
from darknet_py.training.signals import deferred_signals
from darknet_py.training.tasks.task import Sample
from darknet_py.training.truth import check_truth
from darknet_py.training.weight_average import average_weights, is_averaging


def require_training(net: Network) -> None:
    if not net.train:
        raise DarknetError("this network was loaded for inference. Load it with train=True")


def check_trainable(net: Network) -> None:
    require_training(net)
    if not any(l.has_loss for l in net.layers):
        problem = "is the last layer, and training needs a loss such as [softmax], [cost] or [yolo]"
        raise net.layers[-1].section.error("", problem)


class Transaction:
    """Makes a call that trains happen whole or not at all. The caller changes the counters, ends with `commit`, and
    after any exception calls `roll_back`.

    A forward pass changes no weights, gradients or statistics. The backward pass and the update do, but they run as one
    program, which Ctrl-C cannot split. So an update usually needs no copy of any array. Only a backward pass that is no
    part of that program needs `save_gradients` before it.
    """

    COUNTERS = "seen", "updates", "adam_updates", "passes", "pending_rows"

    def __init__(self, net: Network) -> None:
        self.net = net
        self.counters = {name: getattr(net, name) for name in self.COUNTERS}
        self.rng_state = net.rng.bit_generator.state
        self.had_fresh_weights = has_fresh_weights(net)
        self.size = Snapshot(net) if net.stateful else None  # another batch size would lose the recurrent state
        self.saved: dict[Tensor, Host] = {}
        self.done: Tensor | None = None  # from the start of `commit`: a flag that its program sets last of all

    def save_gradients(self) -> None:
        """Copy all that a backward pass changes: the weights' deltas, and batch norm's rolling statistics."""
        if not self.saved:
            params = [p for l in self.net.layers for p in l.params]
            tensors = [p.updates for p in params if p.updates.size] + [p.values for p in params if p.rolls]
            self.saved = {tensor: tensor.read().copy() for tensor in tensors}

    def _run_eager_backward(self, plan: Plan, stages: tuple[str, ...]) -> tuple[str, ...]:
        """An eager layer cuts a backward pass into several programs, so it runs first. Returns the other stages."""
        if BACKWARD not in stages or BACKWARD not in plan.eager_stages:
            return stages
        self.save_gradients()
        run(self.net, plan, BACKWARD)
        return tuple(stage for stage in stages if stage != BACKWARD)

    def commit(self, plan: Plan, *stages: str) -> None:
        """Run these stages. The counters must have their new values already."""
        stages = self._run_eager_backward(plan, stages)
        done = self.net.pass_inputs.done
        done.write(np.zeros(1, np.float32))
        self.done = done
        run(self.net, plan, *stages, DONE)

    def commit_update(self, plan: Plan, *stages: str) -> None:
        """As `commit`, for stages that change the weights, whose moving average must then follow."""
        if not is_averaging(self.net):
            self.commit(plan, *stages)
            return
        stages = self._run_eager_backward(plan, stages)  # which is the user's code, and must stay interruptible
        with deferred_signals(every=True):  # the average is no part of the program, so Ctrl-C has to wait for it
            self.commit(plan, *stages)
            average_weights(self.net)

    def roll_back(self) -> None:
        """Undo the call, unless the exception came after its program had run: then the call has happened whole."""
        if self.done is not None and self.done.read()[0]:
            return
        net = self.net
        vars(net).update(self.counters)
        net.rng.bit_generator.state = self.rng_state
        for tensor, values in self.saved.items():
            tensor.write(values)
        if self.size:
            self.size.restore()
        if self.had_fresh_weights:
            note_fresh_weights(net)  # their versions may have risen


class Totals(NamedTuple):
    """Of the passes of one update."""

    loss: float
    loss_rows: int  # that the loss is summed over, and the gradient divided by
    input_rows: int  # which `seen` counts. They are more if there is padding or [timepool], and fewer with [rows]


def begin_update(net: Network, rows: int) -> None:
    """Count the update, and give the optimiser its numbers for the deltas of so many rows."""
    net.updates += 1
    net.adam_updates += 1
    net.pending_rows = 0
    step = step_numbers(net.solver, rows, net.updates, net.adam_updates)
    if net.solver.method == Method.SGD:  # its momentum stays among the gradients, which the ranks add up
        step = step._replace(momentum=step.momentum / net.ranks.count)
    net.pass_inputs.hyperparameters.write(np.array(step, np.float32))
    if net.solver.clip_gradients:
        net.pass_inputs.inverse_rows.write(np.array([1 / rows], np.float32))


def _forward(net: Network, sample: Sample, images: bool, seed: int) -> tuple[Plan, float]:
    """Returns the plan, for the backward pass, and the loss: the mean over the loss layers of the sum over the rows."""
    rows, _, height, width = sample.x.shape
    resize_network(net, width, height, rows)
    mode = set_input(net, sample.x, sample.lengths, train=True, images=images)
    set_truth(net, sample.truth)
    set_progress(net, net.passes, net.seen + int(sample.first) + rows, seed, sample.first)
    plan = training_plan(net, mode)
    run(net, plan, FORWARD)
    net.passes += 1
    downloads = [l.cost.fetch() for l in net.layers if l.has_loss]  # all are started before any is waited for
    costs = [float(wait().sum(dtype=float)) for wait in downloads]
    return plan, sum(costs) / len(costs)


def _loss_rows(sample: Sample) -> int:
    """Padding does not count."""
    if sample.lengths is not None and len(sample.truth) == len(sample.x):
        return int(sample.lengths.sum())
    return len(sample.truth)


def _accumulate(net: Network, passes: Iterable[Sample], count: int, images: bool) -> tuple[Plan, Totals]:
    """Each sample's forward pass, and the backward pass of all but the last. Returns the last one's plan."""
    loss = 0.0
    loss_rows = 0
    input_rows = 0
    seed = int(net.rng.integers(2**31))  # of the dropout masks
    for number, sample in enumerate(passes, 1):
        plan, cost = _forward(net, sample, images, seed)
        loss += cost
        loss_rows += _loss_rows(sample)
        input_rows += len(sample.x)
        if number < count:
            run(net, plan, BACKWARD)
    return plan, Totals(loss, loss_rows, input_rows)


def _backward_with_ranks(net: Network, plan: Plan, own: Totals) -> Totals:
    """The last backward pass, during which the MPI ranks add up their gradients. Returns the totals of all ranks."""
    all_reduce = AllReduce(net)
    run(net, plan, BACKWARD, after=all_reduce.after)
    all_reduce.finish()
    losses, loss_rows, input_rows = zip(*net.ranks.all_gather(tuple(own)), strict=True)
    net.passes = net.ranks.broadcast(net.passes)
    return Totals(sum(losses), sum(loss_rows), sum(input_rows))


def _update(net: Network, passes: Iterable[Sample], count: int, images: bool, transaction: Transaction) -> Totals:
    plan, totals = _accumulate(net, passes, count, images)
    remaining = [BACKWARD, UPDATE]  # the last backward pass waits until the loss is known to be finite
    if net.ranks.count > 1:
        totals = _backward_with_ranks(net, plan, totals)
        remaining = [UPDATE]
    if not math.isfinite(totals.loss):
        advice = "Try a lower learning_rate, or a burn_in"
        raise DarknetError(f"the loss became {totals.loss} in update {net.updates + 1}. {advice}")
    net.seen += totals.input_rows
    begin_update(net, totals.loss_rows + net.pending_rows)
    transaction.commit_update(plan, *remaining)
    return totals


def train_passes(
    net: Network, passes: Iterable[Sample], count: int, images: bool = False, undoable: bool = False
) -> tuple[float, int]:
    """One update from `count` samples, and from the other ranks'. Returns the summed loss and its number of rows.

    With `images`, the samples get the network's preprocessing. A failure after the first of several passes is undone
    only if `undoable`, which costs a copy of the gradients. A training run does without, since a failure ends it.
    """
    transaction = Transaction(net)
    try:
        if undoable and count > 1:
            transaction.save_gradients()
        totals = _update(net, passes, count, images, transaction)
    except BaseException:
        transaction.roll_back()
        raise
    return totals.loss, totals.loss_rows


def check_sequences(net: Network, x: Host, lengths: ArrayLike | None) -> Host | None:
    steps = check_lengths(net, len(x), lengths)
    if steps is not None and any(p.rolls for l in net.layers for p in l.params):
        raise DarknetError("lengths cannot be used to train batch norm, whose statistics would count the padding")
    return steps


def _subdivide(net: Network, x: Host, truth: Host, lengths: Host | None) -> list[Sample]:
    """Cut a batch into the cfg's subdivisions, each of whole sequences. Without time_steps, a row is a sequence."""
    sequences = len(x) // net.time_steps
    count = min(net.solver.subdivisions, sequences)
    truth_rows = len(truth) // sequences  # of one sequence
    samples = []
    for part in range(count):
        start = part * sequences // count
        end = (part + 1) * sequences // count
        sample = Sample(
            x=x[start * net.time_steps : end * net.time_steps],
            truth=truth[start * truth_rows : end * truth_rows],
            lengths=None if lengths is None else lengths[start:end],
            first=start * net.time_steps,
        )
        samples.append(sample)
    return samples


def train_batch(net: Network, x: ArrayLike, truth: Any, *, lengths: ArrayLike | None = None) -> float:
    """One update from x (N, C, H, W), in the cfg's subdivisions. Returns the summed loss.

    The truth is (N, outputs) or N class numbers, or for a detector each image's rows of (x, y, w, h, class).
    """
    with net.lock:
        check_trainable(net)
        x = check_input(net, x)
        steps = check_sequences(net, x, lengths)
        if net.shape.n % net.time_steps:  # the layers know their steps only once whole sequences fit
            resize_network(net, batch=net.time_steps)
        samples = _subdivide(net, x, check_truth(net, len(x), truth), steps)
        try:
            loss, _ = train_passes(net, samples, len(samples), undoable=True)
        except DarknetError:
            check_finite_input(x)  # to name the row in the whole batch, and not in its subdivision
            raise
        return loss
