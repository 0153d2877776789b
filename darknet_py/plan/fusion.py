"""Rewrites of a list of operations that save passes over memory. Layers know nothing of them.

`pinned` tensors are read from outside the list, so they must be written as they are.
"""

from collections.abc import Callable, Collection

from darknet_py.device import POOL_2X2, Epilogue, View, view
from darknet_py.device.tensor import Tensor
from darknet_py.plan.operations import Op, Uses, substitute


def is_plain_copy(op: Op) -> bool:
    return op.kernel == "copy" and (op.args["scale"], op.args["keep"], op.args["shift"]) == (1, 0, 0)


def _copies_whole(op: Op) -> bool:
    if not is_plain_copy(op):
        return False
    x, y, block = op.args["x"], op.args["y"], op.args["block"]
    dense = View() if block.pixels == 1 and op.args["source"] == View() else view(block)
    return bool(x.shape == y.shape and x.size == block.size and op.args["source"] == op.args["target"] == dense)


def drop_copies(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """Readers of a copy, such as dropout's output or a route of one layer, read the original instead."""
    uses = Uses(ops)
    originals: dict[Tensor, Tensor] = {}
    result = []
    for place, op in enumerate(ops):
        if any(tensor in originals for tensor in op.tensors):
            op = op.changed(**{name: substitute(a, lambda t: originals.get(t, t)) for name, a in op.args.items()})
        if _copies_whole(op):
            x, y = op.args["x"], op.args["y"]
            if y.transient and y not in pinned and uses.writers[y] == [place] and not uses.written_after(x, place):
                originals[y] = x
                continue
        result.append(op)
    return result


def fuse_activations(ops: list[Op]) -> list[Op]:
    """A convolution whose result is next activated in place does that as it stores."""
    result: list[Op] = []
    for op in ops:
        before = result[-1] if result else op
        follows = op.kernel == "activate" and before.kernel == "convolve" and before.args["epilogue"] is None
        in_place = follows and op.args["x"] is op.args["y"] is before.args["y"]
        if in_place and op.args["shape"] == before.args["conv"].output:
            result[-1] = before.changed(epilogue=Epilogue(op.args["f"]))
        else:
            result.append(op)
    return result


def _with_residual(conv: Op, op: Op) -> Epilogue[Tensor] | None:
    epilogue: Epilogue[Tensor] | None = conv.args["epilogue"]
    if op.kernel != "add" or epilogue is None or op.args["count"] != conv.args["conv"].output.size:
        return None
    residual = op.args["residual"] if op.args["x"] is conv.args["y"] else op.args["x"]
    return epilogue._replace(residual=residual, residual_activation=op.args["activation"])


def _with_maxpool(conv: Op, op: Op) -> Epilogue[Tensor] | None:
    out = conv.args["conv"].output
    if op.kernel != "maxpool" or op.args["window"] != POOL_2X2 or op.args["indexes"] is not None:
        return None
    if op.args["input"] != out or out.h % 2 or out.w % 2:
        return None
    return (conv.args["epilogue"] or Epilogue())._replace(maxpool=True)


EPILOGUES: tuple[Callable[[Op, Op], Epilogue[Tensor] | None], ...] = (_with_residual, _with_maxpool)


def fuse_epilogues(ops: list[Op], pinned: Collection[Tensor]) -> list[Op]:
    """A convolution that only a shortcut or a 2x2 maxpool reads takes that operation's place, and does its work."""
    uses = Uses(ops)
    result: list[Op | None] = list(ops)
    for place, conv in enumerate(ops):
        if conv.kernel != "convolve":
            continue
        y = conv.args["y"]
        if not y.transient or y in pinned or len(uses.users[y]) != 2 or uses.users[y][0] != place:
            continue
        reader_place = uses.users[y][1]
        reader = ops[reader_place]
        can_wait = not any(uses.written_after(tensor, place) for tensor in conv.tensors)
        if result[reader_place] is not reader or not can_wait:
            continue
        for extend in EPILOGUES:
            epilogue = extend(conv, reader)
            if epilogue:
                result[place] = None
                result[reader_place] = Op(
                    "convolve", conv.args | {"y": reader.args["y"], "epilogue": epilogue}, reader.layer
                )
    return [op for op in result if op]


def split_constants(ops: list[Op], later: list[Op]) -> tuple[list[Op], list[Op]]:
    """Constant folding: the operations that read only unchanging parameters, such as batch norm's gains; and the rest.

    `later` has the plan's other operations, such as those of the backward pass.
    """
    uses = Uses(ops + later)
    constants = []
    rest = []
    for place, op in enumerate(ops):
        read = [tensor for tensor in op.tensors if all(tensor is not other for other in op.written)]
        unchanging = bool(read) and all(t.parameter and not uses.writers[t] for t in read)
        accumulates = op.args.get("add") or op.args.get("keep")
        if unchanging and not accumulates and all(not t.transient and uses.writers[t] == [place] for t in op.written):
            constants.append(op)
        else:
            rest.append(op)
    return constants, rest
