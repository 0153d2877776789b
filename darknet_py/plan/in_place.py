"""Routes without copies.

Convolutions and copies can read and write some of the channels of a wider array. So a tensor that a route joins to
others can live inside the route's output, and the slice that a route takes can stay inside its source.
"""

from collections.abc import Collection
from typing import NamedTuple

from darknet_py.arrays import Shape
from darknet_py.device import Slices, View, view
from darknet_py.device.tensor import Tensor
from darknet_py.plan.fusion import is_plain_copy
from darknet_py.plan.operations import Op, Uses


class Alias(NamedTuple):
    """A tensor's place as some of the channels of a wider one."""

    owner: Tensor
    channel: int  # the first


def _is_channel_range(tensor: Tensor, at: View, block: Shape) -> bool:
    if len(tensor.shape) != 4:
        return False
    shape = Shape(*tensor.shape)
    return shape[:3] == block[:3] and at == view(shape, at.start) and at.start + block.c <= shape.c


def _copies_channels(op: Op) -> bool:
    if not is_plain_copy(op):
        return False
    a = op.args
    return _is_channel_range(a["x"], a["source"], a["block"]) and _is_channel_range(a["y"], a["target"], a["block"])


def _takes_a_slice(op: Op, tensor: Tensor) -> bool:
    """Whether the operation could use the tensor if that lay inside a wider one."""
    if op.kernel != "convolve":
        return _copies_channels(op)
    conv, epilogue = op.args["conv"], op.args["epilogue"]
    if tensor is op.args["y"]:
        plain_store = epilogue is None or (epilogue.residual is None and not epilogue.maxpool)
        return plain_store and tensor.shape == conv.output
    once = sum(other is tensor for other in op.tensors) == 1
    return once and tensor is op.args["x"] and tensor.shape == conv.input


def _find_aliases(ops: list[Op], pinned: Collection[Tensor]) -> dict[Tensor, Alias]:
    uses = Uses(ops)

    def can_move(tensor: Tensor) -> bool:
        free = tensor.transient and tensor not in pinned and tensor not in aliases
        return free and all(_takes_a_slice(ops[place], tensor) for place in uses.users[tensor])

    def channels_written(tensor: Tensor) -> int:
        """By copies of channels. Any other writer gives -1."""
        writers = [ops[place] for place in uses.writers[tensor]]
        return sum(op.args["block"].c for op in writers) if all(map(_copies_channels, writers)) else -1

    aliases: dict[Tensor, Alias] = {}
    for place, op in reversed(list(enumerate(ops))):
        if not _copies_channels(op):
            continue
        x, y, block = op.args["x"], op.args["y"], op.args["block"]
        unchanged = not uses.written_after(x, place) and channels_written(y) == y.shape[3]
        if not (unchanged and x.transient and y.transient):
            continue
        if x.shape[3] > block.c == y.shape[3] and can_move(y):
            aliases[y] = Alias(x, op.args["source"].start)
        elif y.shape[3] > block.c == x.shape[3] and can_move(x):
            aliases[x] = Alias(y, op.args["target"].start)
    return aliases


def _outermost(aliases: dict[Tensor, Alias], tensor: Tensor) -> Alias:
    channel = 0
    while tensor in aliases:
        channel += aliases[tensor].channel
        tensor = aliases[tensor].owner
    return Alias(tensor, channel)


def join_in_place(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    aliases = _find_aliases(ops, pinned)
    result = []
    for op in ops:
        if not any(tensor in aliases for tensor in op.tensors):
            result.append(op)
            continue
        x = _outermost(aliases, op.args["x"])
        y = _outermost(aliases, op.args["y"])
        if op.kernel == "convolve":
            conv = op.args["conv"]
            x_pitch = x.owner.shape[3] if op.args["x"] in aliases else conv.input.c
            y_pitch = y.owner.shape[3] if op.args["y"] in aliases else conv.output.c
            result.append(op.changed(x=x.owner, y=y.owner, slices=Slices(x.channel, x_pitch, y.channel, y_pitch)))
            continue
        source = view(Shape(*x.owner.shape), x.channel + op.args["source"].start)
        target = view(Shape(*y.owner.shape), y.channel + op.args["target"].start)
        if x.owner is not y.owner or source != target:  # or else the channels are there already
            result.append(op.changed(x=x.owner, y=y.owner, source=source, target=target))
    return result
