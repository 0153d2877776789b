"""Merging small launches, for a GPU: each costs a few microseconds, in which most of the card is idle.

Each of the REWRITES looks at the operations from some place on. It returns one of `device.fused` that does the work of
the first few, and how many those are; or None.
"""

import itertools
from collections.abc import Callable, Collection

import numpy as np

from darknet_py.arrays import Shape
from darknet_py.device import POOL_2X2, Method, View
from darknet_py.device.tensor import Tensor
from darknet_py.plan.operations import SIGNATURES, Op, Uses

MOST_STEPS = 16  # of copies in one launch. Every pair of them is compared
Merged = tuple[Op, int] | None


def _kernel_at(ops: list[Op], place: int) -> str:
    return ops[place].kernel if place < len(ops) else ""


def _moments_and_gain(ops: list[Op], place: int) -> Merged:
    if (_kernel_at(ops, place), _kernel_at(ops, place + 1)) != ("moments", "batchnorm_gain"):
        return None
    moments, gain = ops[place : place + 2]
    if gain.args["variance"] is not moments.args["variance"] or gain.args["channels"] != moments.args["shape"].c:
        return None
    args = moments.args | {"scales": gain.args["scales"], "gain": gain.args["gain"]}
    return Op("moments_and_gain", args, moments.layer), 2


def _adds_first_sums(op: Op, backward: Op) -> bool:
    """Whether it adds the delta's sums to another array, as a layer does for its biases."""
    block = Shape(1, 1, 1, backward.args["shape"].c)
    wanted = {"source": View(), "target": View(), "block": block, "scale": 1, "keep": 1, "shift": 0}
    if op.kernel != "copy" or any(op.args[name] != value for name, value in wanted.items()):
        return False
    return op.args["x"] is backward.args["sums"] and all(op.args["y"] is not used for used in backward.tensors)


def _rolls_statistics(mean: Op, variance: Op, backward: Op) -> bool:
    same_channels = mean.args["channels"] == variance.args["channels"] == backward.args["shape"].c
    same_layer = mean.args["new"] is backward.args["f"].mean and mean.args["rate"] is variance.args["rate"]
    return same_channels and same_layer and mean.args["scale"] == 1


def _activate_backward_and_sums(ops: list[Op], place: int) -> Merged:
    """A layer's backward pass starts: roll the mean, roll the variance, activate_backward, add to the biases' delta."""
    kernels = [_kernel_at(ops, place + i) for i in range(3)]
    extra = {}
    end = place + 1
    if kernels == ["batchnorm_roll", "batchnorm_roll", "activate_backward"]:
        mean, variance, backward = ops[place : place + 3]
        if not _rolls_statistics(mean, variance, backward):
            return None
        end = place + 3
        extra = {
            "rate": mean.args["rate"],
            "variance": variance.args["new"],
            "rolling_mean": mean.args["rolling"],
            "rolling_variance": variance.args["rolling"],
            "unbias": variance.args["scale"],
        }
    elif kernels[0] == "activate_backward":
        backward = ops[place]
    else:
        return None
    if end < len(ops) and _adds_first_sums(ops[end], backward):
        extra["bias_updates"] = ops[end].args["y"]
        end += 1
    kernel = "activate_backward_and_sums"
    return Op(kernel, SIGNATURES[kernel].defaults | backward.args | extra, backward.layer), end - place


def _patched_channels(op: Op, activate: Op) -> np.ndarray | None:
    """If the operation sets some channels of every pixel of activate's output, from that or from its input: which."""
    if op.kernel != "copy" or op.args["keep"] or op.args["y"] is not activate.args["y"]:
        return None
    if op.args["x"] is not activate.args["x"] and op.args["x"] is not activate.args["y"]:
        return None
    at = op.args["target"]
    block = op.args["block"]
    shape = activate.args["shape"]
    period = at.pixel  # the channels of one prediction
    evenly = at == op.args["source"] and block.n == 1 and at.row == block.w * period
    if not evenly or block.pixels * period != shape.size or shape.c % period or at.start + block.c > period:
        return None
    entries = np.arange(shape.c) % period
    return np.asarray((at.start <= entries) & (entries < at.start + block.c))


def _activate_channels(ops: list[Op], place: int) -> Merged:
    """A detection head activates everything, and then puts back or stretches some entries of each prediction."""
    activate = ops[place]
    if activate.kernel != "activate" or activate.args["x"] is activate.args["y"]:
        return None
    bypass = np.zeros(activate.args["shape"].c)
    scale = np.ones_like(bypass)
    shift = np.zeros_like(bypass)
    count = 1
    while place + count < len(ops):
        copy = ops[place + count]
        channels = _patched_channels(copy, activate)
        if channels is None:
            break
        if copy.args["x"] is activate.args["x"]:
            bypass[channels] = 1
            scale[channels] = 1
            shift[channels] = 0
        scale[channels] *= copy.args["scale"]
        shift[channels] = shift[channels] * copy.args["scale"] + copy.args["shift"]
        count += 1
    if count == 1:
        return None
    return Op("activate_channels", activate.args | {"rules": (bypass, scale, shift)}, activate.layer), count


def _apart_or_equal(a: View, b: View, block: Shape) -> bool:
    """For views with the same strides. They share no float if, modulo some stride, their blocks lie apart."""
    if a == b:
        return True
    axes = [(a.pixel, block.w), (a.row, block.h), (a.image, block.n)]
    span = block.c
    for i, (stride, count) in enumerate(axes):
        if stride <= 0:
            return False
        divides_outer = all(outer % stride == 0 for outer, _ in axes[i + 1 :])
        if divides_outer and span <= (b.start - a.start) % stride <= stride - span:
            return True
        span += (count - 1) * stride
    return False


def _continues(steps: list[Op], op: Op) -> bool:
    first = steps[0].args
    if op.kernel != "copy" or op.layer != steps[0].layer or op.args["shift"]:
        return False
    same_arrays = op.args["x"] is first["x"] and op.args["y"] is first["y"]
    same_strides = all(op.args[side][1:] == first[side][1:] for side in ("source", "target"))
    if not (same_arrays and same_strides and op.args["block"] == first["block"] and op.args["scale"] == first["scale"]):
        return False
    if len(steps) > 1 and op.args["keep"] != steps[1].args["keep"]:
        return False
    return all(_apart_or_equal(step.args["target"], op.args["target"], first["block"]) for step in steps)


def _copy_steps(ops: list[Op], place: int) -> Merged:
    """Such as [upsample]'s, which has a copy for each cell of a square."""
    first = ops[place]
    if first.kernel != "copy" or first.args["shift"] or first.args["x"] is first.args["y"]:
        return None
    steps = [first]
    for op in ops[place + 1 : place + MOST_STEPS]:
        if not _continues(steps, op):
            break
        steps.append(op)
    if len(steps) == 1:
        return None
    args = {
        "x": first.args["x"],
        "y": first.args["y"],
        "sources": tuple(step.args["source"] for step in steps),
        "targets": tuple(step.args["target"] for step in steps),
        "block": first.args["block"],
        "scale": first.args["scale"],
        "first_keep": first.args["keep"],
        "later_keep": steps[1].args["keep"],
    }
    return Op("copy_steps", args, first.layer), len(steps)


def _arena_of(op: Op) -> object:
    """Of an update whose arrays all lie in one."""
    if op.kernel != "update":
        return None
    names = ("values", "updates") if op.args["method"] == Method.SGD else ("values", "updates", "m", "v")
    tensors: list[Tensor] = [op.args[name] for name in names]
    arenas = {tensor.slot.arena if tensor.slot else None for tensor in tensors}
    return arenas.pop() if len(arenas) == 1 else None


def _update_arena(ops: list[Op], place: int) -> Merged:
    arena = _arena_of(ops[place])
    if arena is None:
        return None
    updates = list(itertools.takewhile(lambda op: _arena_of(op) is arena, ops[place:]))
    method = updates[0].args["method"]

    def each(name: str) -> list[object]:
        return [op.args[name] for op in updates]

    args = {
        "values": each("values"),
        "updates": each("updates"),
        "m": [] if method == Method.SGD else each("m"),
        "v": [] if method == Method.SGD else each("v"),
        "step": updates[0].args["step"],
        "rates": each("rate"),
        "decays": each("decay"),
        "method": method,
    }
    return Op("update_arena", args, updates[-1].layer), len(updates)


REWRITES: tuple[Callable[[list[Op], int], Merged], ...] = (
    _moments_and_gain,
    _activate_backward_and_sums,
    _activate_channels,
    _copy_steps,
    _update_arena,
)


def _pools_for(pool: Op, conv: Op) -> bool:
    if pool.kernel != "maxpool" or pool.args["window"] != POOL_2X2 or pool.args["indexes"] is not None:
        return False
    if conv.kernel != "convolve" or conv.args["x"] is not pool.args["y"] or conv.args["y"] is pool.args["x"]:
        return False
    shape = conv.args["conv"].input
    return bool(pool.args["output"] == shape and pool.args["input"] == shape._replace(h=2 * shape.h, w=2 * shape.w))


def fuse_pooled_inputs(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """A 2x2 maxpool that only the next convolution reads becomes part of that, as after the routes of YOLOv4-tiny."""
    uses = Uses(ops)
    result: list[Op] = []
    for place, op in enumerate(ops):
        if result and _pools_for(result[-1], op) and uses.only_reader(op.args["x"], place - 1, pinned) == place:
            op = Op("maxpool_and_convolve", op.args | {"x": result.pop().args["x"]}, op.layer)
        result.append(op)
    return result


def merge_launches(ops: list[Op]) -> list[Op]:
    result = []
    place = 0
    while place < len(ops):
        attempts = (rewrite(ops, place) for rewrite in REWRITES)
        op, count = next(filter(None, attempts), (ops[place], 1))
        result.append(op)
        place += count
    return result
