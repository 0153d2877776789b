"""One update."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.boxes import NO_BOXES, TRUTH, pad_boxes
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import check_input, check_lengths
from darknet_py.network import Network
from darknet_py.network.passes import (
    backward_network,
    begin_pass,
    fetch_cost,
    forward_network,
    set_input,
    update_network,
)
from darknet_py.network.resize import resize_network
from darknet_py.training.distributed.all_reduce import AllReduce
from darknet_py.training.tasks.task import Sample


def check_trainable(net: Network) -> None:
    if not net.train:
        raise DarknetError("this network was loaded for inference. Load it with train=True")
    if not any(l.has_loss for l in net.layers):
        raise net.layers[-1].section.error(
            "", "is the last layer, and training needs a loss such as [softmax], [cost] or [yolo]"
        )


def train_passes(net: Network, passes: Iterable[Sample], count: int, images: bool = False) -> tuple[float, int]:
    """Sum the deltas of so many samples, and of the other ranks', then update.

    Returns the summed loss, and of how many rows it is the sum.
    """
    loss, rows, inputs, seen, seed = 0.0, 0, 0, net.seen, int(net.rng.integers(2**31))
    all_reduce = AllReduce(net) if net.ranks.count > 1 else None
    for number, (x, truth, lengths, first) in enumerate(passes, 1):
        resize_network(net, x.shape[3], x.shape[2], len(x))
        set_input(net, x, images)
        net.seen, inputs = seen + int(first) + len(x), inputs + len(x)
        context = begin_pass(net, truth, lengths, (seed, first))
        forward_network(net, context)
        cost = fetch_cost(net)
        backward_network(net, context, all_reduce.after if all_reduce and number == count else None)
        loss += cost()
        rows += int(lengths.sum()) if lengths is not None and len(truth) == len(x) else len(truth)
    if all_reduce:
        all_reduce.finish()
        loss, rows, inputs = map(sum, zip(*net.ranks.gather((loss, rows, inputs)), strict=True))
        net.passes = net.ranks.first(net.passes)
    net.seen = seen + inputs
    if not math.isfinite(loss):
        raise DarknetError(
            f"the loss became {loss} in update {net.updates + 1}. Try a lower learning_rate, or a burn_in"
        )
    update_network(net, rows)
    return loss, rows


def _check_boxes(net: Network, rows: int, truth: Any) -> Host:
    """From one array padded with zero rows, or a list of each image's boxes."""
    problem = f"the truth must have, for each of the {rows} images, rows of (x, y, w, h, class)"
    try:
        images = [np.asarray(boxes, np.float32) for boxes in truth]
    except (TypeError, ValueError):
        raise DarknetError(problem) from None
    if len(images) != rows or any(boxes.size and boxes.shape[1:] != (TRUTH,) for boxes in images):
        raise DarknetError(problem)
    images = [boxes[boxes.any(1)] if boxes.size else NO_BOXES for boxes in images]
    boxes, classes = np.concatenate(images), min(head.classes for head in net.heads)
    if not ((boxes[:, :4] >= 0).all() and (boxes[:, :4] <= 1).all() and boxes[:, 2:4].all()):
        raise DarknetError(f"{problem}, where x, y, w and h are fractions of the image, and w and h are above 0")
    if not np.isin(boxes[:, 4], np.arange(classes)).all():
        raise DarknetError(f"{problem}, where the class is a whole number from 0 to {classes - 1}")
    return pad_boxes(images)


def _check_truth(net: Network, rows: int, truth: Any) -> Host:
    if net.heads:
        return _check_boxes(net, rows, truth)
    rows = rows // net.time_steps * next(l.steps for l in net.layers if l.has_loss)
    values, size = np.asarray(truth), net.truth.shape[1]
    if values.dtype.kind not in "fiub" or values.shape[:1] != (rows,) or values.size != rows * size:
        raise DarknetError(f"the truth must be numbers of shape ({rows}, {size}), not {values.dtype} {values.shape}")
    return values.reshape(rows, size)


def train_batch(net: Network, x: ArrayLike, truth: Any, *, lengths: ArrayLike | None = None) -> float:
    """One update from x (N, C, H, W), in the cfg's subdivisions. Returns the summed loss.

    The truth is (N, outputs), or for a detector each image's rows of (x, y, w, h, class).
    """
    with net.lock:
        check_trainable(net)
        x = check_input(net, x)
        steps, sequences = check_lengths(net, len(x), lengths), len(x) // net.time_steps
        if steps is not None and any(
            l.section.flag("batch_normalize") or l.section.name == "batchnorm" for l in net.layers
        ):
            raise DarknetError("lengths cannot be used to train batch norm, whose statistics would count the padding")
        if net.shape.n % net.time_steps:  # the layers know their steps only once whole sequences fit
            resize_network(net, batch=net.time_steps)
        truth, count = _check_truth(net, len(x), truth), min(net.solver.subdivisions, sequences)
        cuts = np.arange(1, count) * sequences // count
        parts = [[None] * count if a is None else np.split(a, cuts * (len(a) // sequences)) for a in (x, truth, steps)]
        return train_passes(net, map(Sample, *parts, [0, *cuts * net.time_steps]), count)[0]
