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
    """Whether the block that lies `at` is some adjacent channels of every pixel of the tensor."""
    if len(tensor.shape) != 4:
        return False
    shape = Shape(*tensor.shape)
    return shape[:3] == block[:3] and at == view(shape, at.start) and at.start + block.c <= shape.c


def _copies_channels(op: Op) -> bool:
    if not is_plain_copy(op):
        return False
    block = op.args["block"]
    reads_channels = _is_channel_range(op.args["x"], op.args["source"], block)
    return reads_channels and _is_channel_range(op.args["y"], op.args["target"], block)


def _takes_a_slice(op: Op, tensor: Tensor) -> bool:
    """Whether the operation could use the tensor if that lay inside a wider one."""
    if op.kernel != "convolve":
        return _copies_channels(op)
    conv = op.args["conv"]
    epilogue = op.args["epilogue"]
    if tensor is op.args["y"]:
        plain_store = epilogue is None or (epilogue.residual is None and not epilogue.maxpool)
        return plain_store and tensor.shape == conv.output
    is_residual = epilogue is not None and epilogue.residual is tensor
    return tensor is op.args["x"] and not is_residual and tensor.shape == conv.input


def _find_aliases(ops: list[Op], pinned: Collection[Tensor]) -> dict[Tensor, Alias]:
    """For each copy of channels that a route makes, try to put its narrower side inside its wider one."""
    uses = Uses(ops)
    aliases: dict[Tensor, Alias] = {}

    def can_move(tensor: Tensor) -> bool:
        if tensor in pinned or tensor in aliases:
            return False
        return all(_takes_a_slice(ops[place], tensor) for place in uses.users[tensor])

    def is_route_output(tensor: Tensor) -> bool:
        """Copies of channels write all of it, and nothing else writes it."""
        writers = [ops[place] for place in uses.writers[tensor]]
        if not all(map(_copies_channels, writers)):
            return False
        return bool(sum(op.args["block"].c for op in writers) == tensor.shape[3])

    # A tensor can lie in only one place. Going backward, it gets that in the last route that takes it.
    for place, op in reversed(list(enumerate(ops))):
        if not _copies_channels(op):
            continue
        x = op.args["x"]
        y = op.args["y"]
        if not (x.transient and y.transient and is_route_output(y)) or uses.written_after(x, place):
            continue
        copies_all_of_x = op.args["block"].c == x.shape[3]
        fills_all_of_y = op.args["block"].c == y.shape[3]
        if fills_all_of_y and not copies_all_of_x and can_move(y):  # a slice stays inside its source
            aliases[y] = Alias(x, op.args["source"].start)
        elif copies_all_of_x and not fills_all_of_y and can_move(x):  # a source moves into the route that joins it
            aliases[x] = Alias(y, op.args["target"].start)
    return aliases


def _outermost(aliases: dict[Tensor, Alias], tensor: Tensor) -> Alias:
    """The place of a tensor in the one that has memory of its own, which may be itself."""
    channel = 0
    while tensor in aliases:
        channel += aliases[tensor].channel
        tensor = aliases[tensor].owner
    return Alias(tensor, channel)


def join_in_place(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """Point the operations at the wider tensors, and drop the copies that then have nothing to move."""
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
            # A pitch is the number of floats from one pixel to the next.
            x_pitch = x.owner.shape[3] if op.args["x"] in aliases else conv.input.c
            y_pitch = y.owner.shape[3] if op.args["y"] in aliases else conv.output.c
            result.append(op.changed(x=x.owner, y=y.owner, slices=Slices(x.channel, x_pitch, y.channel, y_pitch)))
            continue
        source = view(Shape(*x.owner.shape), x.channel + op.args["source"].start)
        target = view(Shape(*y.owner.shape), y.channel + op.args["target"].start)
        if x.owner is not y.owner or source != target:  # or else the channels are there already
            result.append(op.changed(x=x.owner, y=y.owner, source=source, target=target))
    return result
