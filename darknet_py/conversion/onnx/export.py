"""A network as an ONNX file, with a free batch size."""

import json
from collections.abc import Sequence
from pathlib import Path

from darknet_py.cfg import Section
from darknet_py.conversion.onnx.graph import Ends, Graph
from darknet_py.conversion.onnx.heads import HEADS
from darknet_py.conversion.onnx.layers import EXPORTERS
from darknet_py.data.settings import PREPROCESSING_KEYS
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, write_new
from darknet_py.network import Network, output_layers
from darknet_py.network.budget import weight_bytes
from darknet_py.network.class_names import load_names
from darknet_py.network.parser import build_network, parse_network

MAX_BYTES = 2**31 - (64 << 20)  # protobuf's limit, less room for the graph


def _check_exportable(net: Network, weights: PathLike | None) -> None:
    for l in net.layers:
        if l.type.name not in EXPORTERS | HEADS:
            raise l.section.error("", "cannot be exported to ONNX")
    if weights is None and weight_bytes(net):
        raise DarknetError(f"give the weights to export with {net.section.path}")
    if weight_bytes(net) > MAX_BYTES:
        raise DarknetError(f"{net.section.path} has more weights than the 2 GB that an ONNX file holds")


def _join_heads(g: Graph, net: Network, boxes: list[str], scores: list[str]) -> Ends:
    """A head with fewer classes than another scores 0 for the rest."""
    count = sum(l.grid.h * l.grid.w * l.grid.anchors for l in net.heads)
    classes = max(l.classes for l in net.heads)
    padded = [
        g.Pad(x, [0, 0, 0, 0, 0, classes - l.classes]) if l.classes < classes else x
        for x, l in zip(scores, net.heads, strict=True)
    ]
    g.Concat(*boxes, axis=1, result="boxes")
    g.Concat(*padded, axis=1, result="scores")
    return {"boxes": [count, 4], "scores": [count, classes]}


def _add_layers(g: Graph, net: Network) -> Ends:
    """Returns the graph's outputs."""
    tensors = {-1: "input"}  # by the index of the layer that makes each
    boxes = []
    scores = []
    for l in net.layers:
        inputs = [tensors[i] for i in l.sources]
        if l in net.heads:
            tensors[l.index], head_boxes, head_scores = HEADS[l.type.name](g, l, *inputs)
            boxes.append(head_boxes)
            scores.append(head_scores)
        else:
            tensors[l.index] = EXPORTERS[l.type.name](g, l, *inputs)
    ends = output_layers(net)
    outputs = {}
    for i, l in enumerate(ends):
        name = f"output{i}" if len(ends) > 1 else "output"
        g.Identity(tensors[l.index], result=name)
        outputs[name] = [l.out_shape.c, l.out_shape.h, l.out_shape.w]
    if net.heads:
        outputs |= _join_heads(g, net, boxes, scores)
    return outputs


def export_onnx(
    sections: list[Section], weights: PathLike | None, out: Path, size: tuple[int, int] | None,
    names: Sequence[str] = (),
) -> Path:  # fmt: skip
    """`names` are the classes', in place of those in the file beside the weights."""
    net = parse_network(sections, train=False)
    g = Graph()
    _check_exportable(net, weights)
    build_network(net, weights, 0, size, 1)
    load_names(net, weights, None, names)
    outputs = _add_layers(g, net)
    metadata = {key: net.section.word(key) for key in PREPROCESSING_KEYS if net.section.word(key)}
    if net.names:
        metadata["names"] = json.dumps(net.names)
    model = g.model({"input": [net.shape.c, net.shape.h, net.shape.w]}, outputs, metadata)
    write_new({out: model.SerializeToString()})
    return out
