"""A network as an ONNX file, with a free batch size."""

import json
from collections.abc import Sequence
from pathlib import Path

from darknet_py.cfg import Section
from darknet_py.conversion.onnx.graph import Graph
from darknet_py.conversion.onnx.heads import HEADS
from darknet_py.conversion.onnx.layers import EXPORTERS
from darknet_py.data.settings import PREPROCESSING_KEYS
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, write_new
from darknet_py.network import output_layers
from darknet_py.network.budget import weight_bytes
from darknet_py.network.class_names import load_names
from darknet_py.network.parser import build_network, outline_network

MAX_BYTES = 2**31 - (64 << 20)  # protobuf's limit, less room for the graph


def export_onnx(
    sections: list[Section],
    weights: PathLike | None,
    out: Path,
    size: tuple[int, int] | None,
    names: Sequence[str] = (),
) -> Path:
    net, g = outline_network(sections, train=False), Graph()
    for l in (l for l in net.layers if l.type.names[0] not in EXPORTERS | HEADS):
        raise l.section.error("", "cannot be exported to ONNX, which is for networks on single images")
    if weights is None and weight_bytes(net):
        raise DarknetError(f"give the weights to export with {net.section.path}")
    if weight_bytes(net) > MAX_BYTES:
        raise DarknetError(f"{net.section.path} has more weights than the 2 GB that an ONNX file holds")
    build_network(net, weights, 0, size, 1)
    load_names(net, weights, None)
    net.names = list(names) or net.names
    tensors, decoded = {-1: "input"}, []
    for l in net.layers:
        inputs = [tensors[i] for i in l.sources]
        if l in net.heads:
            tensors[l.index], *pair = HEADS[l.type.names[0]](g, l, *inputs)
            decoded.append(pair)
        else:
            tensors[l.index] = EXPORTERS[l.type.names[0]](g, l, *inputs)
    ends, outputs = output_layers(net), {}
    for i, l in enumerate(ends):
        name = g.Identity(tensors[l.index], result=f"output{i}" if ends[1:] else "output")
        outputs[name] = [l.out_shape.c, *l.out_shape[1:3]]
    if net.heads:
        count, classes = sum(l.grid.h * l.grid.w * l.grid.anchors for l in net.heads), max(l.classes for l in net.heads)
        boxes, scores = zip(*decoded, strict=True)
        padded = [
            g.Pad(x, [0] * 5 + [classes - l.classes]) if l.classes < classes else x
            for x, l in zip(scores, net.heads, strict=True)
        ]
        outputs[g.Concat(*boxes, axis=1, result="boxes")] = [count, 4]
        outputs[g.Concat(*padded, axis=1, result="scores")] = [count, classes]
    facts = {key: net.section.word(key) for key in PREPROCESSING_KEYS if net.section.word(key)}
    facts |= {"names": json.dumps(net.names)} if net.names else {}
    write_new({out: g.model({"input": [net.shape.c, *net.shape[1:3]]}, outputs, facts).SerializeToString()})
    return out
