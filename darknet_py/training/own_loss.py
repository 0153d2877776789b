"""A training step in three calls, as in Darknet's C API, for a loss that the caller works out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import as_array, check_finite, check_input
from darknet_py.layer import Layer
from darknet_py.network import Network, output_layers
from darknet_py.network.passes import BACKWARD, FORWARD, Mode, get_output, run, set_input, set_progress, training_plan
from darknet_py.network.resize import resize_network
from darknet_py.plan.execution import UPDATE, Plan
from darknet_py.training.step import Transaction, begin_update, check_sequences, require_training


def _check_losses(net: Network) -> None:
    for l in net.layers:
        if l.has_loss and not l.optional_loss:
            raise l.section.error("", "has a loss that cannot be left out. Use train_batch, or take it out of the cfg")


def forward(net: Network, x: ArrayLike, *, lengths: ArrayLike | None = None) -> list[Host]:
    """A training pass over all of x (N, C, H, W). Returns the outputs, as `network_predict` does."""
    with net.lock:
        require_training(net)
        x = check_input(net, x)
        steps = check_sequences(net, x, lengths)
        _check_losses(net)
        transaction = Transaction(net)
        try:
            resize_network(net, batch=len(x))
            mode = set_input(net, x, steps, train=True)._replace(own_loss=True)
            set_progress(net, net.passes, net.seen + len(x), int(net.rng.integers(2**31)), 0)
            run(net, training_plan(net, mode), FORWARD)
            outputs = [get_output(net, l) for l in output_layers(net)]
            for l, output in zip(output_layers(net), outputs, strict=True):
                check_finite(l, output)
        except BaseException:
            transaction.roll_back()
            net.memory.kept = {}
            raise
        return outputs


def _pending_plan(net: Network) -> Plan:
    """The plan whose forward pass is the latest thing that the network has done."""
    for key, plan in net.executor.plans.items():
        is_own = isinstance(key, tuple) and isinstance(key[0], Mode) and key[0].own_loss
        if is_own and plan.binding and net.memory.kept is plan.binding.kept[FORWARD]:
            return plan
    raise DarknetError("backward needs the values of a forward(net, x) just before it, with no other pass in between")


def _is_padded(net: Network, l: Layer) -> bool:
    """Whether some rows of its output were padding in the latest pass."""
    return net.pass_inputs.lengths is not None and l.steps > 1


def _check_deltas(net: Network, deltas: ArrayLike | Sequence[ArrayLike]) -> list[Host]:
    """Returns them as (N, H, W, C) arrays, with zeros for any padding."""
    layers = output_layers(net)
    given: list[Any] = list(deltas) if isinstance(deltas, list | tuple) else [deltas]
    if len(given) != len(layers):
        raise DarknetError(f"backward needs a delta for each of the {len(layers)} outputs, not {len(given)}")
    arrays = []
    for l, delta in zip(layers, given, strict=True):
        n, h, w, c = l.out_shape
        array = as_array(delta, "a delta")
        if array.dtype.kind not in "fiub" or array.shape not in ((n, c, h, w), (n, c * h * w)):
            needed = f"shape {(n, c, h, w)}"
            raise DarknetError(
                f"the delta of layer {l.index} must be numbers of {needed}, not {array.dtype} {array.shape}"
            )
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
        if not np.isfinite(array).all():
            raise DarknetError(f"the delta of layer {l.index} holds NaN or infinity")
        array = array.reshape(n, c, h, w).transpose(0, 2, 3, 1)
        if _is_padded(net, l):
            array = array * net.pass_inputs.row_mask.read()[:, None, None, None]
        arrays.append(array)
    return arrays


def backward(net: Network, deltas: ArrayLike | Sequence[ArrayLike]) -> None:
    """Add to the weights' deltas, from a delta for each output of the latest `forward`.

    A delta is minus the gradient of the loss, which is summed over the rows. Passes add up until `update`.
    """
    with net.lock:
        require_training(net)
        plan = _pending_plan(net)
        for tensor, array in zip(net.pass_inputs.deltas, _check_deltas(net, deltas), strict=True):
            tensor.write(array)
        lengths = net.pass_inputs.lengths
        first = output_layers(net)[0]
        rows = int(np.sum(lengths)) if lengths is not None and _is_padded(net, first) else first.out_shape.n
        transaction = Transaction(net)
        try:
            net.passes += 1
            net.seen += net.shape.n
            net.pending_rows += rows
            transaction.commit(plan, BACKWARD)
        except BaseException:
            transaction.roll_back()
            raise


def update(net: Network) -> None:
    """One step of the cfg's optimiser, from the deltas that `backward` has added up."""
    with net.lock:
        require_training(net)
        if not net.pending_rows:
            raise DarknetError("update needs a backward(net, deltas) before it")
        padded = net.pass_inputs.lengths is not None
        resize_network(net)
        plan = training_plan(net, Mode(train=True, padded=padded, own_loss=True))
        transaction = Transaction(net)
        try:
            begin_update(net, net.pending_rows)
            transaction.commit_update(plan, UPDATE)
        except BaseException:
            transaction.roll_back()
            raise
