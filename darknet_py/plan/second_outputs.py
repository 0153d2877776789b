"""A 1x1 convolution can store its result again, in a second array. On a GPU that saves the launch of the operation
after it: a route's copy, an upsampling, or a YOLO head's activation."""

from typing import Any

from darknet_py.arrays import Shape
from darknet_py.device import View, view
from darknet_py.plan.fusion import is_plain_copy
from darknet_py.plan.operations import SIGNATURES, Op

FUSED = "convolve_with_second_output"


def _takes_a_second_output(op: Op) -> bool:
    if op.kernel != "convolve" or (op.args["epilogue"] and op.args["epilogue"].maxpool):
        return False
    conv = op.args["conv"]
    return bool(conv.window.size == conv.window.width == conv.groups == 1)


def _result_view(conv: Op) -> View:
    output = conv.args["conv"].output
    slices = conv.args["slices"]
    return view(output._replace(c=slices.y_pitch), slices.y_start) if slices else view(output)


def _as_second_output(op: Op, source: View, block: Shape) -> dict[str, Any] | None:
    """The fused kernel's arguments that do this operation's work, if it reads just that block of its x."""
    args = op.args
    if is_plain_copy(op) and args["source"] == source and args["block"] == block:
        return {"targets": (args["target"],)}
    if op.kernel == "copy_steps" and set(args["sources"]) == {source} and args["block"] == block:
        is_plain = args["scale"] == 1 and not args["first_keep"] and not args["later_keep"]
        return {"targets": args["targets"]} if is_plain else None
    if op.kernel == "activate_channels" and args["shape"] == block and source == view(block):
        return {"targets": (source,), "f": args["f"], "rules": args["rules"]}
    return None


def _fused(conv: Op, op: Op) -> Op | None:
    if not _takes_a_second_output(conv) or op.args.get("x") is not conv.args["y"]:
        return None
    extra = _as_second_output(op, _result_view(conv), conv.args["conv"].output)
    if extra is None or any(op.args["y"] is used for used in conv.tensors):  # which other work-groups may be reading
        return None
    return Op(FUSED, SIGNATURES[FUSED].defaults | conv.args | {"second": op.args["y"]} | extra, conv.layer)


def fuse_second_outputs(ops: list[Op]) -> list[Op]:
    """It comes after `merge_launches`, whose operations it takes."""
    result: list[Op] = []
    for op in ops:
        fused = _fused(result[-1], op) if result else None
        if fused:
            result[-1] = fused
        else:
            result.append(op)
    return result
