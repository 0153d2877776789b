"""Which layers of a Caffe network run, and how they connect."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py.data.caffe_proto import new_message
from darknet_py.errors import DarknetError

# Kinds of layer, as `kind_of` spells them.
DATA = {"data", "hdf5data", "imagedata", "input", "memorydata"}
LOSSES = {
    "contrastiveloss", "euclideanloss", "hingeloss", "infogainloss", "multinomiallogisticloss",
    "sigmoidcrossentropyloss", "softmaxwithloss",
}  # fmt: skip
UNUSED = {"accuracy", "silence"}


@dataclass(eq=False)
class Blob:
    """One value of a name: a layer that works in place makes another."""

    is_input: bool = False  # or a flattened copy of it
    is_label: bool = False
    is_mask: bool = False  # a Pooling's second top: where its maxima were
    is_end: bool = False  # an output of the network, or a loss
    readers: int = 0
    layer: int = -1  # of the draft
    axes: int = 4  # of Caffe's shape, which is our (N, C, H, W) with trailing ones left out


@dataclass(eq=False)
class Node:
    layer: Any
    kind: str
    bottoms: list[Blob]
    tops: list[Blob] = field(default_factory=list)

    @property
    def loss_weight(self) -> float:
        if self.layer.loss_weight:
            return float(self.layer.loss_weight[0])
        return 1.0 if self.kind in LOSSES else 0.0

    @property
    def inputs(self) -> list[Blob]:
        """The bottoms whose values it computes on: not a loss's truth, nor the image that gives a PriorBox its size."""
        if self.kind == "contrastiveloss":
            return self.bottoms[:2]
        if self.kind in LOSSES or (self.kind == "priorbox" and self.bottoms and self.bottoms[-1].is_input):
            return self.bottoms[:1]
        return self.bottoms


class Graph(NamedTuple):
    input: Blob
    nodes: list[Node]  # those that run, in order
    ends: list[Blob]
    blobs: dict[str, Blob]  # the last value of each name
    input_name: str


def kind_of(layer: Any) -> str:
    return str(layer.type).lower().replace("_", "")


def _upgrade(old: Any) -> Any:
    """One of the older `layers` as a `layer`."""
    type_name = old.DESCRIPTOR.fields_by_name["type"].enum_type.values_by_number[old.type].name
    changed = "type", "param", "blobs_lr", "weight_decay"
    same = {key.name: value for key, value in old.ListFields() if key.name not in changed}
    layer = new_message("Layer", type=type_name.replace("SOFTMAX_LOSS", "SoftmaxWithLoss"), **same)
    for key, values in (("name", old.param), ("lr_mult", old.blobs_lr), ("decay_mult", old.weight_decay)):
        for i, value in enumerate(values):
            spec = layer.param[i] if i < len(layer.param) else layer.param.add()
            setattr(spec, key, value)
    return layer


def layers_of(net: Any) -> list[Any]:
    return [*net.layer, *map(_upgrade, net.layers)]


def _meets(state: Any, rule: Any) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or rule.max_level >= state.level)
        and set(rule.stage) <= set(state.stage)
        and not set(rule.not_stage) & set(state.stage)
    )


def layers_in(net: Any, phase: str, *states: Any) -> list[Any]:
    """The layers that a phase includes. The net's own state and then `states` may add a level and stages."""
    state = new_message("State", phase=phase)
    for more in (net.state, *states):
        state.MergeFrom(more)
    return [
        layer
        for layer in layers_of(net)
        if (not layer.include or any(_meets(state, rule) for rule in layer.include))
        and not any(_meets(state, rule) for rule in layer.exclude)
    ]


def _make_nodes(path: Path, layers: list[Any], blobs: dict[str, Blob]) -> list[Node]:
    """`blobs` starts with the inputs, and gets each layer's tops. A Split only gives its bottom more names."""
    nodes = []
    for layer in layers:
        if kind_of(layer) in DATA:
            continue
        for name in layer.bottom:
            if name not in blobs:
                raise DarknetError(f"{path}: layer {layer.name!r} reads {name!r}, which no earlier layer makes")
        node = Node(layer, kind_of(layer), [blobs[name] for name in layer.bottom])
        if node.kind == "split" and node.bottoms:
            blobs |= dict.fromkeys(layer.top, node.bottoms[0])
            continue
        copies_input = node.kind in ("flatten", "reshape") and any(blob.is_input for blob in node.bottoms)
        for i in range(max(len(layer.top), 1)):  # a loss need not name its top
            node.tops.append(Blob(is_input=copies_input, is_mask=node.kind == "pooling" and i == 1))
        nodes.append(node)
        blobs |= dict(zip(layer.top, node.tops, strict=False))
    return nodes


def _find_ends(nodes: list[Node]) -> list[Blob]:
    """The losses; or else the blobs that nothing reads; or else those that only a Silence reads."""
    losses = [node.tops[0] for node in nodes if node.kind in LOSSES and node.loss_weight]
    results = [top for node in nodes if node.kind not in UNUSED | LOSSES for top in node.tops if not top.is_mask]
    read = {blob for node in nodes if node.kind not in UNUSED for blob in node.bottoms}
    silenced = {blob for node in nodes if node.kind == "silence" for blob in node.bottoms}
    unread = [top for top in results if top not in read]
    return losses or [top for top in unread if top not in silenced] or unread


def connect(path: Path, net: Any, layers: list[Any], keep: Collection[str] = ()) -> Graph:
    """Only the layers that the ends need run, and those that the layers and blobs named in `keep` need."""
    inputs = [name for layer in layers if kind_of(layer) in DATA for name in layer.top] + list(net.input)
    if not inputs:
        raise DarknetError(f"{path} has no input: it needs `input`, an Input layer or a Data layer")
    first = Blob(is_input=True)
    blobs = {name: Blob(is_label=True) for name in inputs[1:]}
    blobs[inputs[0]] = first
    nodes = _make_nodes(path, layers, blobs)
    ends = _find_ends(nodes)
    for blob in ends:
        blob.is_end = True
    kept = [top for node in nodes if node.layer.name in keep for top in node.tops]
    kept += [blobs[name] for name in keep if name in blobs]
    for blob in ends + kept:
        blob.readers += 1
    needed = []
    for node in reversed(nodes):
        if node.kind not in UNUSED and any(top.readers for top in node.tops):
            needed.append(node)
            for blob in node.inputs:
                blob.readers += 1
    if not ends:
        raise DarknetError(f"{path} has no layer that computes anything")
    return Graph(first, needed[::-1], ends, blobs, inputs[0])
