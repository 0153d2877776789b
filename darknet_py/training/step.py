"""One update. It happens whole or not at all: a refused batch or Ctrl-C leaves the network as it was."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.device import Method
from darknet_py.device.tensor import Tensor
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import check_input, check_lengths
from darknet_py.network import Network
from darknet_py.network.passes import BACKWARD, DONE, FORWARD, run, set_input, set_progress, set_truth, training_plan
from darknet_py.network.resize import resize_network
from darknet_py.network.solver import step_numbers
from darknet_py.plan.execution import UPDATE, Plan
from darknet_py.plan.operations import EAGER
from darknet_py.training.distributed.all_reduce import AllReduce
from darknet_py.training.tasks.task import Sample
from darknet_py.training.truth import check_truth
from darknet_py.training.weight_average import average_weights


def require_training(net: Network) -> None:
    if not net.train:
        raise DarknetError("this network was loaded for inference. Load it with train=True")


def check_trainable(net: Network) -> None:
    require_training(net)
    if not any(l.has_loss for l in net.layers):
        problem = "is the last layer, and training needs a loss such as [softmax], [cost] or [yolo]"
        raise net.layers[-1].section.error("", problem)


class Transaction:
    """Changes to a network that are undone unless `commit` gets its program onto the device.

    That program cannot be split, so most updates need no copy of any array. Only a backward pass that runs before it
    needs `protect`.
    """

    COUNTERS = "seen", "updates", "adam_updates", "passes", "pending_rows"

    def __init__(self, net: Network) -> None:
        self.net = net
        self.counters = {name: getattr(net, name) for name in self.COUNTERS}
        self.draws = net.rng.bit_generator.state
        self.copies: dict[Tensor, Host] = {}
        self.done: Tensor | None = None

    def protect(self) -> None:
        """Copy the arrays that backward passes add to."""
        if not self.copies:
            params = [p for l in self.net.layers for p in l.params]
            tensors = [p.updates for p in params if p.updates.size] + [p.values for p in params if p.rolls]
            self.copies = {tensor: tensor.read().copy() for tensor in tensors}

    def commit(self, plan: Plan, *stages: str) -> None:
        """Run these stages, once the counters have their new values."""
        if BACKWARD in stages and any(op.kernel == EAGER for op in plan.stages[BACKWARD]):
            self.protect()  # Python runs between its programs
        done = self.net.pass_inputs.done
        done.write(np.zeros(1, np.float32))
        self.done = done
        run(self.net, plan, *stages, DONE)

    def abandon(self) -> None:
        """After an exception."""
        if self.done is not None and self.done.read()[0]:
            return
        vars(self.net).update(self.counters)
        self.net.rng.bit_generator.state = self.draws
        for tensor, values in self.copies.items():
            tensor.write(values)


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


def _forward(net: Network, sample: Sample, images: bool, seen: int, seed: int) -> tuple[Plan, float]:
    """Returns the loss as well: the mean over the loss layers of the sum over the rows."""
    x = sample.x
    resize_network(net, x.shape[3], x.shape[2], len(x))
    mode = set_input(net, x, sample.lengths, train=True, images=images)
    set_truth(net, sample.truth)
    set_progress(net, net.passes, seen + int(sample.first) + len(x), seed, sample.first)
    plan = training_plan(net, mode)
    run(net, plan, FORWARD)
    net.passes += 1
    waits = [l.cost.fetch() for l in net.layers if l.has_loss]
    return plan, sum(float(wait().sum(dtype=float)) for wait in waits) / len(waits)


def _loss_rows(sample: Sample) -> int:
    """Padding does not count."""
    if sample.lengths is not None and len(sample.truth) == len(sample.x):
        return int(sample.lengths.sum())
    return len(sample.truth)


def _train_passes(
    net: Network, passes: Iterable[Sample], count: int, images: bool, transaction: Transaction
) -> tuple[float, int]:
    loss, rows, inputs = 0.0, 0, 0
    seed = int(net.rng.integers(2**31))
    alone = net.ranks.count == 1
    for number, sample in enumerate(passes, 1):
        plan, cost = _forward(net, sample, images, net.seen, seed)
        loss += cost
        rows += _loss_rows(sample)
        inputs += len(sample.x)
        if number < count:
            run(net, plan, BACKWARD)
    if not alone:
        all_reduce = AllReduce(net)
        run(net, plan, BACKWARD, after=all_reduce.after)
        all_reduce.finish()
        loss, rows, inputs = map(sum, zip(*net.ranks.gather((loss, rows, inputs)), strict=True))
        net.passes = net.ranks.first(net.passes)
    if not math.isfinite(loss):
        advice = "Try a lower learning_rate, or a burn_in"
        raise DarknetError(f"the loss became {loss} in update {net.updates + 1}. {advice}")
    net.seen += inputs
    begin_update(net, rows + net.pending_rows)
    if alone:
        transaction.commit(plan, BACKWARD, UPDATE)
    else:
        transaction.commit(plan, UPDATE)
    average_weights(net)
    return loss, rows


def train_passes(
    net: Network, passes: Iterable[Sample], count: int, images: bool = False, undoable: bool = False
) -> tuple[float, int]:
    """Sum the deltas of so many samples, and of the other ranks', then update. Returns the summed loss, and of how many
    rows it is the sum.

    Several passes can be undone only if `undoable`, which costs a copy of the gradients. A run ends if one fails.
    """
    transaction = Transaction(net)
    try:
        if undoable and count > 1:
            transaction.protect()
        return _train_passes(net, passes, count, images, transaction)
    except BaseException:
        transaction.abandon()
        raise


def check_sequences(net: Network, x: Host, lengths: ArrayLike | None) -> Host | None:
    steps = check_lengths(net, len(x), lengths)
    if steps is not None and any(p.rolls for l in net.layers for p in l.params):
        raise DarknetError("lengths cannot be used to train batch norm, whose statistics would count the padding")
    return steps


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
        truth = check_truth(net, len(x), truth)
        sequences = len(x) // net.time_steps
        count = min(net.solver.subdivisions, sequences)
        truth_rows = len(truth) // sequences  # of one sequence
        samples = []
        for part in range(count):
            first, last = part * sequences // count, (part + 1) * sequences // count
            samples.append(
                Sample(
                    x=x[first * net.time_steps : last * net.time_steps],
                    truth=truth[first * truth_rows : last * truth_rows],
                    lengths=None if steps is None else steps[first:last],
                    first=first * net.time_steps,
                )
            )
        return train_passes(net, samples, count, undoable=True)[0]
