"""Routes without copies.

Convolutions and copies can read and write some of the channels of a wider array. So a tensor that a route joins to
others can live inside the route's output, and the slice that a route takes can stay inside its source. In
training the same goes for their deltas.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from darknet_py.arrays import Shape
from darknet_py.device import Slices, View, view
from darknet_py.device.fused import ChannelSlice
from darknet_py.device.tensor import Tensor
from darknet_py.plan.fusion import is_plain_copy
from darknet_py.plan.operations import Op, Uses

Sliceable = Mapping[str, Callable[[dict[str, Any]], dict[str, Shape]]]
# The kernels of training that can take a ChannelSlice: from their arguments, which of those, and with what shape.
SLICEABLE: Sliceable = {
    "activate": lambda args: {"x": args["shape"], "y": args["shape"]},
    "activate_backward": lambda args: {"x": args["shape"], "delta": args["shape"]},
    "batchnorm_backward": lambda args: {"x": args["shape"], "delta": args["shape"]},
    "convolve_updates": lambda args: {"x": args["conv"].input, "delta": args["conv"].output},
    "convolve_backward": lambda args: {"x_delta": args["conv"].input, "delta": args["conv"].output},
}
COPY_VIEWS = {"x": "source", "y": "target"}  # copy's arrays, and the argument that views each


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


def _stays_within_pixels(tensor: Tensor, at: View, block: Shape) -> bool:
    """Whether the block that lies `at` is the same channels of some of the tensor's pixels."""
    channels = tensor.shape[-1]
    whole_pixels = all(stride % channels == 0 for stride in at[1:])
    return len(tensor.shape) == 4 and whole_pixels and at.start % channels + block.c <= channels


def _takes_a_slice(op: Op, tensor: Tensor, sliceable: Sliceable) -> bool:
    """Whether the operation could use the tensor if that lay inside a wider one."""
    names = [name for name, value in op.args.items() if value is tensor]
    if len(names) != sum(used is tensor for used in op.tensors):  # it is inside a record, as a residual is
        return False
    if op.kernel == "copy":
        return all(_stays_within_pixels(tensor, op.args[COPY_VIEWS[name]], op.args["block"]) for name in names)
    if op.kernel in sliceable:
        shapes = sliceable[op.kernel](op.args)
        return all(shapes.get(name) == tensor.shape for name in names)
    if op.kernel != "convolve":
        return False
    conv = op.args["conv"]
    epilogue = op.args["epilogue"]
    if tensor is op.args["y"]:
        plain_store = epilogue is None or (epilogue.residual is None and not epilogue.maxpool)
        return plain_store and tensor.shape == conv.output
    return names == ["x"] and tensor.shape == conv.input


def _reads_other_channels(op: Op, tensor: Tensor, channels: range) -> bool:
    if (
        op.kernel != "copy"
        or op.args["y"] is tensor
        or not _is_channel_range(tensor, op.args["source"], op.args["block"])
    ):
        return False
    start = op.args["source"].start
    return bool(start >= channels.stop or start + op.args["block"].c <= channels.start)


def _find_handovers(ops: list[Op], pinned: Collection[Tensor]) -> dict[Tensor, Alias]:
    """Going backward, a route hands some channels of its delta to each source, which goes on to change them. If nothing
    else needs those channels, the source's delta can stay where they are."""
    uses = Uses(ops)
    aliases: dict[Tensor, Alias] = {}
    for place, op in enumerate(ops):
        if not _copies_channels(op):
            continue
        x = op.args["x"]
        y = op.args["y"]
        start = op.args["source"].start
        channels = range(start, start + op.args["block"].c)
        if not (x.transient and y.transient) or x in pinned or y in pinned:
            continue
        starts_y = uses.users[y][0] == place and len(channels) == y.shape[3] and uses.written_after(y, place)
        unneeded = all(_reads_other_channels(ops[later], x, channels) for later in uses.users[x] if later > place)
        if starts_y and unneeded and all(_takes_a_slice(ops[user], y, SLICEABLE) for user in uses.users[y]):
            aliases[y] = Alias(x, start)
    return aliases


def _find_aliases(
    ops: list[Op], pinned: Collection[Tensor], sliceable: Sliceable, changing: Collection[Tensor] = ()
) -> dict[Tensor, Alias]:
    """For each copy of channels that a route makes, try to put its narrower side inside its wider one. `changing`
    tensors are written through others."""
    uses = Uses(ops)
    aliases: dict[Tensor, Alias] = {}

    def can_move(tensor: Tensor) -> bool:
        if tensor in pinned or tensor in aliases:
            return False
        return all(_takes_a_slice(ops[place], tensor, sliceable) for place in uses.users[tensor])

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
        if x in changing or y in changing:
            continue
        copies_all_of_x = op.args["block"].c == x.shape[3]
        fills_all_of_y = op.args["block"].c == y.shape[3]
        if fills_all_of_y and can_move(y):  # a slice stays inside its source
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


def _moved_view(at: View, tensor: Tensor, place: Alias) -> View:
    """A view of a tensor, as one of its owner."""
    channels = tensor.shape[3]
    pitch = place.owner.shape[3]
    pixel, channel = divmod(at.start, channels)
    return View(pixel * pitch + place.channel + channel, *(stride // channels * pitch for stride in at[1:]))


def _redirected(op: Op, aliases: dict[Tensor, Alias]) -> Op | None:
    """The operation on the wider tensors, or None if it is a copy whose channels are there already."""
    places = {
        name: _outermost(aliases, value)
        for name, value in op.args.items()
        if type(value) is Tensor and value in aliases
    }
    if not places:
        return op
    # A pitch is the number of floats from one pixel to the next.
    slices = {name: ChannelSlice(at.owner, at.channel, at.owner.shape[3]) for name, at in places.items()}
    if op.kernel == "convolve":
        x = slices.get("x", ChannelSlice(op.args["x"], 0, op.args["conv"].input.c))
        y = slices.get("y", ChannelSlice(op.args["y"], 0, op.args["conv"].output.c))
        return op.changed(x=x.array, y=y.array, slices=Slices(x.start, x.pitch, y.start, y.pitch))
    if op.kernel != "copy":
        return op.changed(**slices)
    args = dict(op.args)
    for name, place in places.items():
        args[COPY_VIEWS[name]] = _moved_view(args[COPY_VIEWS[name]], args[name], place)
        args[name] = place.owner
    if is_plain_copy(op) and args["x"] is args["y"] and args["source"] == args["target"]:
        return None
    return op.changed(**args)


def _redirect(ops: list[Op], aliases: dict[Tensor, Alias]) -> list[Op]:
    return [op for op in (_redirected(op, aliases) for op in ops) if op]


def join_in_place(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """Point the operations at the wider tensors, and drop the copies that then have nothing to move."""
    return _redirect(ops, _find_aliases(ops, pinned, sliceable={}))


def join_training_in_place(
    forward: list[Op], backward: list[Op], pinned: Collection[Tensor]
) -> tuple[list[Op], list[Op], set[Tensor]]:
    """The same for both passes, on a device whose kernels take a ChannelSlice. Also returns the routes' deltas that
    their sources overwrite."""
    ops = forward + backward
    handed_over = _find_handovers(ops, pinned)
    overwritten = {alias.owner for alias in handed_over.values()}
    aliases = handed_over | _find_aliases(ops, pinned, SLICEABLE, changing=overwritten | set(handed_over))
    return _redirect(forward, aliases), _redirect(backward, aliases), overwritten
