"""Rewrites for the blocks of mobile networks, which spend more time moving their wide arrays than multiplying.

An inverted residual block is a 1x1 convolution that expands, a depthwise one, and a 1x1 one that projects. Before the
last may come squeeze-and-excitation: an average pool, small layers that make a factor for each channel, and a product.
"""

import itertools
from collections.abc import Callable, Collection

from darknet_py.arrays import Shape
from darknet_py.device import POINT, Conv, Slices, View
from darknet_py.device.tensor import Tensor
from darknet_py.plan.operations import SIGNATURES, Op, Uses


def _extended(op: Op, **args: object) -> Op:
    """A `convolve` or a `convolve_fused` as the latter, with these arguments changed."""
    return Op("convolve_fused", SIGNATURES["convolve_fused"].defaults | op.args | args, op.layer)


def _slices(op: Op) -> Slices:
    whole = Slices(0, op.args["conv"].input.c, 0, op.args["conv"].output.c)
    slices: Slices = op.args["slices"] or whole
    return slices


def _is_pointwise(op: Op) -> bool:
    return op.kernel == "convolve" and op.args["conv"].window == POINT and op.args["conv"].groups == 1


def _pools(op: Op) -> bool:
    return bool(op.args["epilogue"] and op.args["epilogue"].maxpool)


def _reads_whole(op: Op) -> bool:
    return bool(_slices(op).x_pitch == op.args["conv"].input.c)


def _writes_plainly(op: Op) -> bool:
    """To an array of its own, with no residual and no pool."""
    has_residual = op.args["epilogue"] and op.args["epilogue"].residual is not None
    return _slices(op).y_pitch == op.args["conv"].output.c and not has_residual and not _pools(op)


def _feeds_only_next(ops: list[Op], place: int, uses: Uses, pinned: Collection[Tensor]) -> bool:
    """Whether this operation's y is the x of the next one, and nothing else needs it."""
    y = ops[place].args["y"]
    return uses.only_reader(y, place, pinned) == place + 1 and ops[place + 1].args.get("x") is y


def _scales_channels(op: Op) -> bool:
    """By one factor for each image and channel."""
    if op.kernel != "multiply" or op.args["spread"] or op.args["add"]:
        return False
    return bool(op.args["at"] == View(image=op.args["shape"].c))


def fuse_excitations(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """A 1x1 convolution applies squeeze-and-excitation's factors as it reads its input."""
    uses = Uses(ops)
    result: list[Op | None] = list(ops)
    for place, (product, conv) in enumerate(itertools.pairwise(ops)):
        if not (_scales_channels(product) and _is_pointwise(conv) and _feeds_only_next(ops, place, uses, pinned)):
            continue
        in_place = product.args["x"] is conv.args["y"]
        if product.args["shape"] == conv.args["conv"].input and _reads_whole(conv) and not in_place:
            result[place] = None
            result[place + 1] = _extended(conv, x=product.args["x"], factors=product.args["factors"])
    return [op for op in result if op]


def _block_around(ops: list[Op], place: int, uses: Uses, pinned: Collection[Tensor]) -> range:
    """The places of the convolutions that could form a block with the depthwise one at `place`."""

    def joins(first: int) -> bool:
        before, after = ops[first], ops[first + 1]
        same_shape = before.args["conv"].output == after.args["conv"].input
        return same_shape and _writes_plainly(before) and _feeds_only_next(ops, first, uses, pinned)

    expands = place > 0 and _is_pointwise(ops[place - 1]) and joins(place - 1)
    projects = place + 1 < len(ops) and _is_pointwise(ops[place + 1]) and not _pools(ops[place + 1]) and joins(place)
    first = place - 1 if expands else place
    last = place + 1 if projects else place
    return range(first, last + 1)


def _block(members: list[Op], row_means: Tensor | None) -> Op:
    first, last = members[0], members[-1]
    reads, writes = _slices(first), _slices(last)
    args = {
        "x": first.args["x"],
        "weights": [op.args["weights"] for op in members],
        "y": last.args["y"],
        "row_means": row_means,
        "convs": [op.args["conv"] for op in members],
        "epilogues": [op.args["epilogue"] for op in members],
        "slices": Slices(reads.x_start, reads.x_pitch, writes.y_start, writes.y_pitch),
    }
    return Op("convolve_block", SIGNATURES["convolve_block"].defaults | args, last.layer)


def _overwrites_its_input(members: list[Op]) -> bool:
    """Fused, it would write rows that it has yet to read. Other channels of the same array do no harm."""
    first, last = members[0], members[-1]
    if first.args["x"] is not last.args["y"]:
        return False
    x_start, y_start = _slices(first).x_start, _slices(last).y_start
    return bool(x_start < y_start + last.args["conv"].output.c and y_start < x_start + first.args["conv"].input.c)


def _squeezes(op: Op, depthwise: Op) -> bool:
    """Whether `op` is an average pool of all that the convolution writes."""
    if op.kernel != "avgpool":
        return False
    return op.args["x"] is depthwise.args["y"] and op.args["shape"] == depthwise.args["conv"].output


def fuse_blocks(ops: list[Op], pinned: Collection[Tensor], is_worth_fusing: Callable[[list[Conv]], bool]) -> list[Op]:
    """Each depthwise convolution takes in the 1x1 ones next to it.

    Before an average pool it also writes the means of its rows, [n][h][1][c], and the pool then averages only those.
    """
    uses = Uses(ops)
    result: list[Op | None] = list(ops)
    for place, depthwise in enumerate(ops):
        if depthwise.kernel != "convolve" or not depthwise.args["conv"].depthwise:
            continue
        if not (_reads_whole(depthwise) and _writes_plainly(depthwise)):
            continue
        # A 1x1 convolution between two depthwise ones has gone to the first.
        places = [i for i in _block_around(ops, place, uses, pinned) if result[i] is ops[i]]
        members = [ops[i] for i in places]
        squeezed = place + 1 < len(ops) and _squeezes(ops[place + 1], depthwise)
        if len(members) == 1 and not squeezed:
            continue
        if _overwrites_its_input(members) or not is_worth_fusing([op.args["conv"] for op in members]):
            continue
        row_means = None
        if squeezed:
            n, h, _, c = depthwise.args["conv"].output
            row_means = Tensor(depthwise.args["y"].memory, (n, h, 1, c), transient=True)
            result[place + 1] = ops[place + 1].changed(x=row_means, shape=Shape(n, h, 1, c))
        for i in places:
            result[i] = None
        result[places[-1]] = _block(members, row_means)
    return [op for op in result if op]


def allow_int16(ops: list[Op]) -> list[Op]:
    """For `precision=16`. The device then takes int16 for each product where that is faster."""

    def allowed(op: Op) -> Op:
        if op.kernel == "convolve_block":
            return op.changed(int16=True)
        return _extended(op, int16=True) if op.kernel in ("convolve", "convolve_fused") else op

    return list(map(allowed, ops))
