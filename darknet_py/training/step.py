"""One update."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import check_input
from darknet_py.network import Network
from darknet_py.passes import backward_network, forward_network, network_cost, set_input, update_network
from darknet_py.resize import resize_network


def check_trainable(net: Network) -> None:
    if not net.train:
        raise DarknetError("this network was loaded for inference. Load it with train=True")
    if not any(l.truths for l in net.layers):
        raise net.layers[-1].section.error(
            "", "is the last layer, and training needs a loss such as [softmax] or [cost]"
        )


def train_passes(net: Network, passes: Iterable[tuple[Host, Host]]) -> float:
    """Sum the deltas of these inputs and truths, then update. Returns the summed loss."""
    loss, rows = 0.0, 0
    for x, truth in passes:
        resize_network(net, batch=len(x))
        set_input(net, x)
        net.truth[...] = truth
        net.dev.push(net.truth, net.truth_gpu)
        forward_network(net, train=True)
        backward_network(net)
        loss, rows = loss + network_cost(net), rows + len(x)
    if not math.isfinite(loss):
        raise DarknetError(
            f"the loss became {loss} in update {net.updates + 1}. Try a lower learning_rate, or a burn_in"
        )
    net.seen += rows
    update_network(net, rows)
    return loss


def train_batch(net: Network, x: ArrayLike, truth: ArrayLike) -> float:
    """One update from x (N, C, H, W) and truth (N, outputs), in the cfg's subdivisions. Returns the summed loss."""
    with net.lock:
        check_trainable(net)
        x, truth, size = check_input(net, x), np.asarray(truth), net.truth.shape[1]
        if truth.dtype.kind not in "fiub" or truth.shape[:1] != x.shape[:1] or truth.size != len(x) * size:
            raise DarknetError(
                f"the truth must be numbers of shape ({len(x)}, {size}), not {truth.dtype} {truth.shape}"
            )
        count = min(net.solver.subdivisions, len(x))
        parts = zip(np.array_split(x, count), np.array_split(truth.reshape(len(x), size), count), strict=True)
        return train_passes(net, parts)
