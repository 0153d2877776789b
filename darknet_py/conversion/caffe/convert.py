"""A Caffe network as a draft."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Shape
from darknet_py.conversion.caffe.builder import Builder, Conversion
from darknet_py.conversion.caffe.graph import DATA, LOSSES, UNUSED, Blob, Graph, Node, connect, kind_of, layers_of
from darknet_py.conversion.caffe.inputs import data_layer, declared_shape
from darknet_py.conversion.caffe.layers import CONVERTERS, INPUT_COUNTS
from darknet_py.conversion.caffe.weights import Stored
from darknet_py.conversion.draft import Draft
from darknet_py.data.caffe_proto import read_prototxt
from darknet_py.errors import DarknetError

KNOWN = {*CONVERTERS, *DATA, *UNUSED, "split"}
ROUTES_ITS_INPUT = {"concat", "slice", "spp", "tile", *LOSSES}


class Top(NamedTuple):
    """Where one of Caffe's blobs is in our network."""

    layer: int
    axes: int  # Caffe's shape is the first so many sides of the layer's (N, C, H, W)


class CaffeDraft(Draft):
    tops: dict[str, list[Top]]  # by the name of Caffe's layer
    blobs: dict[str, Top]  # by the name of the blob, for its last value
    ends: list[str]  # Caffe's layers whose tops are the outputs, or the losses
    running: list[str]  # all of Caffe's layers that were converted
    fresh: list[str]  # those of them that have arrays, but none stored
    input_name: str


def read_definition(path: Path, kind: str) -> Any:
    """A Net or a Solver. It is first read leniently: a layer that we lack is a better message than its fields."""
    message = read_prototxt(path, kind, lenient=True)
    for net in [message] if kind == "Net" else [message.net_param, message.train_net_param]:
        unknown = {layer.type: layer.name for layer in reversed(layers_of(net)) if kind_of(layer) not in KNOWN}
        if unknown:
            listed = ", ".join(f"{type_name} ({name!r})" for type_name, name in sorted(unknown.items())[:10])
            raise DarknetError(f"{path} has types of layer that are not supported: {listed}")
    return read_prototxt(path, kind)


def _check_bottoms(node: Node) -> None:
    if not node.bottoms or any(blob.is_label for blob in node.inputs):
        raise DarknetError("must read the network's first input, or layers that follow from it")
    count = len(node.bottoms)
    if node.kind in LOSSES:
        truths = node.bottoms[len(node.inputs) :]
        if len(truths) != 1 or not (truths[0].is_label or truths[0].is_input):
            raise DarknetError("must have the label or the input as its truth")
        count -= 1
    fewest, most = INPUT_COUNTS.get(node.kind, (1, 1))
    if not fewest <= count <= most:
        raise DarknetError(f"has {count} inputs, which is not supported")
    if any(blob.is_mask for blob in (node.bottoms[:1] if node.kind == "upsample" else node.bottoms)):
        raise DarknetError("reads a Pooling's mask, which only an Upsample can")
    if (node.loss_weight and node.kind not in LOSSES) or not all(node.layer.propagate_down[: len(node.inputs)]):
        raise DarknetError("has a loss_weight or propagate_down, which only the usual ones of a loss may be")


def _convert(conversion: Conversion, node: Node) -> bool:
    """Add one layer's sections. Returns whether it has arrays that were not stored."""
    _check_bottoms(node)
    builder = Builder(conversion, node)
    made = CONVERTERS[node.kind](builder)
    indexes = made if isinstance(made, list) else [made]
    if len(indexes) != len(node.tops):
        raise DarknetError("has several outputs, which is not supported")
    if builder.stored and len(builder.stored) != builder.arrays_used:
        raise DarknetError(
            f"takes {builder.arrays_used} of the {len(builder.stored)} arrays that the .caffemodel has for it. "
            "Use the prototxt that these weights were trained with"
        )
    if conversion.training and builder.shared_names and not builder.uses_share_index:
        raise DarknetError("shares weights by name, which in training only a whole Convolution or InnerProduct can")
    for top, index in zip(node.tops, indexes, strict=True):
        top.layer = index
        top.axes = builder.axes
    return builder.fresh


def _name_tops(draft: CaffeDraft, graph: Graph) -> None:
    """A section that several of Caffe's layers went into holds only the top of the last."""
    nodes = [node for node in graph.nodes if node.kind not in LOSSES]
    holder = {top.layer: top for node in nodes for top in node.tops if not top.is_mask}

    def is_held(blob: Blob) -> bool:
        return holder.get(blob.layer) is blob

    draft.tops = {
        node.layer.name: [Top(top.layer, top.axes) for top in node.tops if is_held(top)]
        for node in nodes
        if is_held(node.tops[0])
    }
    draft.blobs = {name: Top(blob.layer, blob.axes) for name, blob in graph.blobs.items() if is_held(blob)}
    draft.ends = [node.layer.name for node in graph.nodes if any(top.is_end for top in node.tops)]


def _outputs(graph: Graph) -> list[int]:
    """The ends, or else what the last loss is of."""
    losses = [node for node in graph.nodes if node.kind in LOSSES and node.loss_weight]
    if not losses:
        return [blob.layer for blob in graph.ends]
    if losses[-1].kind == "contrastiveloss":
        return [blob.layer for blob in losses[-1].inputs]
    return [losses[-1].tops[0].layer]


def draft_network(
    path: Path, net: Any, layers: list[Any], sides: Sequence[int], stored: Stored,
    *, seed: int = 0, training: bool = False, keep: Collection[str] = (),
) -> CaffeDraft:  # fmt: skip
    """`sides` are the input's, without the batch."""
    graph = connect(path, net, layers, keep)
    truths = {blob for node in graph.nodes if node.kind in LOSSES for blob in node.bottoms[1:] if blob.is_label}
    if training and len(truths) > 1:
        raise DarknetError(f"{path} has losses on different labels, which is not supported")
    c, h, w = (*sides, 1, 1, 1)[:3]
    draft = CaffeDraft(path.name, Shape(1, h, w, c))
    draft.input_name = graph.input_name
    draft.running = [node.layer.name for node in graph.nodes]
    draft.fresh = []
    uses = Counter(spec.name for node in graph.nodes for spec in node.layer.param if spec.name)
    shared_names = {name for name, count in uses.items() if count > 1}
    resized = list(sides) != declared_shape(net, data_layer(layers))[1:]
    conversion = Conversion(path, draft, stored, np.random.default_rng(seed), training, resized, shared_names)

    graph.input.axes = 1 + len(sides)
    first = graph.nodes[0]
    if graph.input.readers > 1 or len(first.bottoms) > 1 or first.kind in ROUTES_ITS_INPUT:
        graph.input.layer = draft.add(
            "activation", -1, {"activation": "linear"}, note="the input, for a route to reach"
        )
    loaded: set[str] = set()
    for node in graph.nodes:
        name = node.layer.name
        # A ReLU may have the name of the convolution before it. Two layers with weights may not.
        conversion.stored = {} if name in loaded else stored
        try:
            if _convert(conversion, node):
                draft.fresh.append(name)
        except DarknetError as error:
            raise DarknetError(f"{path}: layer {name!r} ({node.layer.type}) {error}") from None
        loaded.add(name)
    _name_tops(draft, graph)
    outputs = _outputs(graph)
    draft.net["outputs"] = outputs if outputs != [draft.last] else None
    return draft
