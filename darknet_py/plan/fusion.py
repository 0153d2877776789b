"""Rewrites of a list of operations that save passes over memory. Layers know nothing of them.

`pinned` tensors are read from outside the list, so they must be written as they are.
"""

from collections.abc import Callable, Collection

from darknet_py.device import POOL_2X2, Epilogue, View, view
from darknet_py.device.tensor import Tensor
from darknet_py.plan.operations import Op, Uses, substitute


def is_plain_copy(op: Op) -> bool:
    """It moves values, and neither scales them nor adds to them."""
    return op.kernel == "copy" and (op.args["scale"], op.args["keep"], op.args["shift"]) == (1, 0, 0)


def _copies_whole(op: Op) -> bool:
    """Whether its y becomes the same array as its x."""
    if not is_plain_copy(op):
        return False
    block = op.args["block"]
    if op.args["x"].shape != op.args["y"].shape or op.args["x"].size != block.size:
        return False
    if op.args["source"] != op.args["target"]:
        return False
    is_one_run = block.pixels == 1 and op.args["source"] == View()  # as `axpby` copies, with no strides
    return is_one_run or bool(op.args["source"] == view(block))


def drop_copies(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """Readers of a copy, such as dropout's output or a route of one layer, read the original instead."""
    uses = Uses(ops)
    originals: dict[Tensor, Tensor] = {}  # of the copies dropped so far

    def original(tensor: Tensor) -> Tensor:
        return originals.get(tensor, tensor)

    result = []
    for place, op in enumerate(ops):
        if any(tensor in originals for tensor in op.tensors):
            op = op.changed(**{name: substitute(value, original) for name, value in op.args.items()})
        if _copies_whole(op):
            x = op.args["x"]
            y = op.args["y"]
            stay_equal = uses.writers[y] == [place] and not uses.written_after(x, place)
            if stay_equal and y.transient and y not in pinned:
                originals[y] = x
                continue
        result.append(op)
    return result


def _activates_in_place(conv: Op, op: Op) -> bool:
    if conv.kernel != "convolve" or conv.args["epilogue"] is not None or op.kernel != "activate":
        return False
    y = conv.args["y"]
    return op.args["x"] is y and op.args["y"] is y and op.args["shape"] == conv.args["conv"].output


def fuse_activations(ops: list[Op]) -> list[Op]:
    """Where a convolution is followed by an activation of its result in place, that becomes its epilogue."""
    result: list[Op] = []
    for op in ops:
        if result and _activates_in_place(result[-1], op):
            result[-1] = result[-1].changed(epilogue=Epilogue(op.args["f"]))
        else:
            result.append(op)
    return result


def _with_residual(conv: Op, op: Op) -> Epilogue[Tensor] | None:
    """The epilogue with which `conv` also does the work of `op`, if that is a shortcut's sum."""
    epilogue: Epilogue[Tensor] | None = conv.args["epilogue"]
    if op.kernel != "add" or epilogue is None or op.args["count"] != conv.args["conv"].output.size:
        return None
    residual = op.args["residual"] if op.args["x"] is conv.args["y"] else op.args["x"]
    return epilogue._replace(residual=residual, residual_activation=op.args["activation"])


def _with_maxpool(conv: Op, op: Op) -> Epilogue[Tensor] | None:
    """The epilogue with which `conv` also does the work of `op`, if that is a 2x2 maxpool in inference."""
    out = conv.args["conv"].output
    if op.kernel != "maxpool" or op.args["window"] != POOL_2X2 or op.args["indexes"] is not None:
        return None
    if op.args["input"] != out or out.h % 2 or out.w % 2:
        return None
    return (conv.args["epilogue"] or Epilogue())._replace(maxpool=True)


EPILOGUES: tuple[Callable[[Op, Op], Epilogue[Tensor] | None], ...] = (_with_residual, _with_maxpool)


def fuse_epilogues(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """A convolution that only a shortcut or a 2x2 maxpool reads does that reader's work too.

    It moves down to the reader's place, where a shortcut's other input is sure to be ready.
    """
    uses = Uses(ops)
    result: list[Op | None] = list(ops)
    for place, conv in enumerate(ops):
        if conv.kernel != "convolve":
            continue
        reader_place = uses.only_reader(conv.args["y"], place, pinned)
        if reader_place is None:
            continue
        reader = ops[reader_place]
        already_fused = result[reader_place] is not reader  # with the convolution of the shortcut's other input
        inputs_change = any(uses.written_after(tensor, place) for tensor in conv.tensors)
        if already_fused or inputs_change:
            continue
        for extend in EPILOGUES:
            epilogue = extend(conv, reader)
            if epilogue:
                args = conv.args | {"y": reader.args["y"], "epilogue": epilogue}
                result[place] = None
                result[reader_place] = Op("convolve", args, reader.layer)
    return [op for op in result if op]


def split_constants(ops: list[Op], later: list[Op]) -> tuple[list[Op], list[Op]]:
    """Constant folding. Returns the operations that need run only after a parameter has changed, such as those for
    batch norm's gains, and the rest.

    `later` has the plan's other operations, such as those of the backward pass.
    """
    uses = Uses(ops + later)

    def is_constant(op: Op, place: int) -> bool:
        read = set(op.tensors) - set(op.written)
        if not read or op.args.get("add") or op.args.get("keep"):  # those two add to what the output holds
            return False
        reads_fixed_parameters = all(tensor.parameter and not uses.writers[tensor] for tensor in read)
        results_last = all(not tensor.transient and uses.writers[tensor] == [place] for tensor in op.written)
        return reads_fixed_parameters and results_last

    constants = []
    rest = []
    for place, op in enumerate(ops):
        if is_constant(op, place):
            constants.append(op)
        else:
            rest.append(op)
    return constants, rest
