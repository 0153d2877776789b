"""Which layers of a Caffe network run, and how they connect."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from darknet_py.data.caffe_proto import new_message
from darknet_py.errors import DarknetError

DATA = {"data", "imagedata", "memorydata", "input"}
LOSSES = {"softmaxwithloss", "euclideanloss", "sigmoidcrossentropyloss", "hingeloss"}
UNUSED = {"accuracy", "silence"}


@dataclass(eq=False)
class Blob:
    """One value of a name: a layer that works in place makes another."""

    is_input: bool = False  # or a flattened copy of it
    is_label: bool = False
    is_end: bool = False
    readers: int = 0
    layer: int = -1  # of the draft
    rank: int = 4  # of Caffe's shape, which is ours with trailing ones left out


@dataclass
class Node:
    layer: Any
    kind: str
    bottoms: list[Blob]
    tops: list[Blob] = field(default_factory=list)

    @property
    def weight(self) -> float:
        return float(next(iter(self.layer.loss_weight), self.kind in LOSSES))


def kind_of(layer: Any) -> str:
    return str(layer.type).lower().replace("_", "")


def layers_of(net: Any) -> list[Any]:
    """With the older `layers` made into `layer`s."""
    layers = list(net.layer)
    for old in net.layers:
        name = old.DESCRIPTOR.fields_by_name["type"].enum_type.values_by_number[old.type].name
        same = {
            f.name: value
            for f, value in old.ListFields()
            if f.name not in ("type", "param", "blobs_lr", "weight_decay")
        }
        layers.append(layer := new_message("Layer", type=name.replace("SOFTMAX_LOSS", "SoftmaxWithLoss"), **same))
        for key, values in (("name", old.param), ("lr_mult", old.blobs_lr), ("decay_mult", old.weight_decay)):
            for i, value in enumerate(values):
                setattr(layer.param[i] if i < len(layer.param) else layer.param.add(), key, value)
    return layers


def _meets(state: Any, rule: Any) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or rule.max_level >= state.level)
        and set(rule.stage) <= set(state.stage)
        and not set(rule.not_stage) & set(state.stage)
    )


def layers_in(net: Any, phase: str, *states: Any) -> list[Any]:
    state = new_message("State", phase=phase)
    for more in (net.state, *states):
        state.MergeFrom(more)
    return [
        layer
        for layer in layers_of(net)
        if (any(_meets(state, rule) for rule in layer.include) or not layer.include)
        and not any(_meets(state, rule) for rule in layer.exclude)
    ]


def connect(path: Path, net: Any, layers: list[Any]) -> tuple[Blob, list[Node], list[Blob]]:
    """The input, the layers that the losses or else the loose ends need, and those ends."""
    sources = [list(layer.top) for layer in layers if kind_of(layer) in DATA] + [list(net.input)] * bool(net.input)
    if not sources or not sources[0]:
        raise DarknetError(f"{path} has no input: it needs `input`, an Input layer or a Data layer")
    image, *labels = (name for names in sources for name in names)
    first, nodes = Blob(is_input=True), list[Node]()
    blobs = {name: Blob(is_label=True) for name in labels} | {image: first}
    for layer in (layer for layer in layers if kind_of(layer) not in DATA):
        if missing := [name for name in layer.bottom if name not in blobs]:
            raise DarknetError(f"{path}: layer {layer.name!r} reads {missing[0]!r}, which no earlier layer makes")
        node = Node(layer, kind_of(layer), [blobs[name] for name in layer.bottom])
        copies = node.kind in ("split", "flatten", "reshape") and node.bottoms
        node.tops = [Blob(is_input=bool(copies) and node.bottoms[0].is_input) for _ in layer.top or [""]]
        if node.kind == "split" and node.bottoms:
            node.tops = node.bottoms[:1] * len(node.tops)
        else:
            nodes.append(node)
        blobs |= dict(zip(layer.top, node.tops, strict=False))
    read = {blob for node in nodes if node.kind != "accuracy" for blob in node.bottoms}
    ends = [node.tops[0] for node in nodes if node.kind in LOSSES and node.weight]
    ends = ends or [top for node in nodes if node.kind not in UNUSED | LOSSES for top in node.tops if top not in read]
    for blob in ends:
        blob.is_end, blob.readers = True, 1
    needed = []
    for node in reversed(nodes):
        if any(top.readers for top in node.tops):
            needed.append(node)
            for blob in node.bottoms[: 1 if node.kind in LOSSES else None]:
                blob.readers += 1
    if not needed:
        raise DarknetError(f"{path} has no layer that computes anything")
    return first, needed[::-1], ends
