"""One of our networks as ncnn's files, with batch norm and activations fused as its own optimiser leaves them."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py import Network
from darknet_py.device import BATCHNORM_EPSILON

FUSED = {"LINEAR": "", "RELU": "9=1", "LEAKY": "9=2 -23310=1,0.1", "RELU6": "9=3 -23310=2,0.0,6.0"}
FUSED |= {"LOGISTIC": "9=4", "MISH": "9=5", "HARD_SWISH": "9=6 -23310=2,0.16666667,0.5"}
ALONE = {"RELU": ("ReLU", ""), "LEAKY": ("ReLU", "0=0.1"), "SWISH": ("Swish", ""), "MISH": ("Mish", "")}
ALONE |= {"HARD_SIGMOID": ("HardSigmoid", "0=0.16666667 1=0.5"), "GELU_ERF": ("GELU", "")}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[tuple[str, list[str], str]] = [("Input", [], "")]
        self.weights = bytearray()

    def add(self, kind: str, options: str, *inputs: str) -> str:
        self.nodes.append((kind, list(inputs), options))
        return f"b{len(self.nodes) - 1}"

    def activate(self, l: Any, x: str) -> str:
        return x if l.activation.name == "LINEAR" else self.add(*ALONE[l.activation.name], x)

    def store(self, *params: Any) -> None:
        self.weights += b"".join(np.asarray(param).tobytes() for param in params)

    def layernorm(self, l: Any, x: str) -> str:
        """ncnn normalises along the width, so the channels go there and back, as its own converter has it."""
        self.store(l.scales, l.biases)
        options = f"0={l.out_shape.c} 1={l.epsilon:e} 2=1"
        if l.out_shape.h == l.out_shape.w == 1:
            return self.add("LayerNorm", options, self.add("Flatten", "", x))
        return self.add("Permute", "0=4", self.add("LayerNorm", options, self.add("Permute", "0=3", x)))

    def weighted(self, l: Any, x: str) -> str:
        size, stride, _, pad, dilation, *_ = l.conv.window
        w, bias = np.asarray(l.weights), np.asarray(l.biases)
        if l.batch_normalize:
            gain = np.asarray(l.scales) / np.sqrt(np.asarray(l.rolling_variance) + np.float32(BATCHNORM_EPSILON))
            w = w * gain
            bias = bias - np.asarray(l.rolling_mean) * gain
        self.weights += bytes(4) + w.transpose(3, 2, 0, 1).tobytes() + bias.tobytes()
        fused = FUSED.get(l.activation.name, "")
        if l.conv.input.h == l.conv.input.w == size == 1:
            x = self.add("InnerProduct", f"0={l.filters} 1=1 2={w.size} {fused}", x)
        else:
            options = f"0={l.filters} 1={size} 2={dilation} 3={stride} 4={pad} 5=1 6={w.size} 7={l.groups} {fused}"
            x = self.add("ConvolutionDepthWise" if l.groups > 1 else "Convolution", options, x)
        return x if l.activation.name in FUSED else self.add(*ALONE[l.activation.name], x)

    def layer(self, l: Any, x: str, *more: str) -> str:
        match l.type.name:
            case "convolutional" | "connected":
                return self.weighted(l, x)
            case "batchnorm":
                self.store(l.scales, l.rolling_mean, l.rolling_variance, l.biases)
                return self.activate(l, self.add("BatchNorm", f"0={l.out_shape.c} 1={BATCHNORM_EPSILON:e}", x))
            case "layernorm":
                return self.activate(l, self.layernorm(l, x))
            case "local_avgpool" if not l.padding:
                return self.add("Pooling", f"0=1 1={l.window.size} 2={l.window.stride_y} 5=1", x)
            case "maxpool":
                (size, stride, _, pad, *_), rest = l.window, l.padding - l.window.pad
                return self.add("Pooling", f"1={size} 2={stride} 3={pad} 13={pad} 14={rest} 15={rest} 5=1", x)
            case "avgpool":
                return self.add("Pooling", "0=1 4=1", x)
            case "upsample":
                return self.add("Interp", f"0=1 1={l.stride}.0 2={l.stride}.0", x)
            case "crop":
                (_, h, w, c), scale = l.in_shape, f"0=2 1=1 2={l.scale}"
                x = self.add(
                    "Crop", f"0={(w - l.width) // 2} 1={(h - l.height) // 2} 3={l.width} 4={l.height} 5={c}", x
                )
                return self.add("BinaryOp", f"0=0 1=1 2={1 - l.scale}", self.add("BinaryOp", scale, x))
            case "scale_channels":
                return self.add("Scale", "0=-233", more[0], x)
            case "shortcut" if l.terms[1].shape.c <= l.out_shape.c:
                (shape, _, source, _, _), (y,) = l.terms[1], more
                y = self.add("Pooling", f"1=1 2={source.pixel // shape.c} 5=1", y) if source.pixel > shape.c else y
                y = self.add("Padding", f"8={l.out_shape.c - shape.c}", y) if shape.c < l.out_shape.c else y
                return self.activate(l, self.add("Eltwise", "0=1", x, y))
            case "route" if l.groups > 1 and not more:
                first = l.group_id * l.out_shape.c
                return self.add("Crop", f"-23309=1,{first} -23310=1,{first + l.out_shape.c} -23311=1,0", x)
            case "route" if l.groups == 1:
                return self.add("Concat", "0=0", x, *more) if more else x
            case "dropout" | "yolo" | "region" | "softmax" | "cost":
                return x
        raise NotImplementedError(f"[{l.type.name}] in this form")


def write_ncnn(net: Network, outputs: list[int], folder: Path) -> None:
    """Writes ncnn.param, ncnn.bin, and the outputs' names as ncnn.txt. The input is b0."""
    graph, names, lines = Graph(), {-1: "b0"}, []
    for l in net.layers:
        names[l.index] = graph.layer(l, *(names[i] for i in l.sources))
    uses = Counter(name for _, inputs, _ in graph.nodes for name in inputs)
    copies = {name: [f"{name}_{i}" for i in range(count)] for name, count in uses.items() if count > 1}
    blobs = len(graph.nodes) + sum(map(len, copies.values()))
    for i, (kind, inputs, options) in enumerate(graph.nodes):  # a blob has one reader, so branches need a Split
        inputs = [copies[name].pop() if name in copies else name for name in inputs]
        lines.append(f"{kind} n{i} {len(inputs)} 1 {' '.join(inputs)} b{i} {options}")
        if split := copies.get(f"b{i}"):
            lines.append(f"Split s{i} 1 {len(split)} b{i} {' '.join(split)}")
    (folder / "ncnn.param").write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    (folder / "ncnn.bin").write_bytes(graph.weights)
    (folder / "ncnn.txt").write_text(" ".join(names[i] for i in outputs))
