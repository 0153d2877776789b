"""A cfg as OpenCV reads it: its names for the layers, its defaults, and its batch norm."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import Section, read_cfg
from darknet_py.device import BATCHNORM_EPSILON, Activation
from darknet_py.dnn.net import Layer, Opened, Top
from darknet_py.dnn.region import region_rows
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer as OurLayer
from darknet_py.layers.bias_activation import BiasActivationLayer
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.head import HeadLayer
from darknet_py.network import Network
from darknet_py.network.parser import build_network, parse_network

OPENCV_EPSILON = 1e-6
DEFAULTS = {  # where OpenCV's differ from Darknet's
    "net": {"width": "416", "height": "416", "channels": "3"},
    "convolutional": {"activation": "linear"},
    "connected": {"activation": "linear"},
    "maxpool": {"size": "2", "stride": "2"},
    "reorg": {"stride": "2"},
    "upsample": {"stride": "1"},
}
NAMES = {  # a section's: OpenCV's name, before its number, and its type. Sections that OpenCV lacks keep their own
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "softmax": ("softmax", "Softmax"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
    "route": ("identity", "Identity"),
    "reorg": ("reorg", "Reorg"),
    "shortcut": ("shortcut", "Eltwise"),
    "sam": ("sam", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "upsample": ("upsample", "Resize"),
    "crop": ("crop", "Slice"),
}
ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH"}


def _parts(l: OurLayer, number: int) -> tuple[list[tuple[str, str]], int]:
    """The names and types of OpenCV's layers for one of ours, counting from `number`; and the next layer's number."""
    kind = l.type.name
    if kind in ("yolo", "region"):
        name = f"yolo_{number}" if kind == "yolo" else "detection_out"
        return [(f"permute_{number}", "Permute"), (name, "Region")], number + 1
    if kind == "route" and (len(l.sources) > 1 or l.section.integer("groups", 1) > 1):
        steps = [("slice", "Slice")] * len(l.sources) if l.section.integer("groups", 1) > 1 else []
        if len(l.sources) > 1:
            steps.append(("concat", "Concat"))
        return [(f"{name}_{number + i}", type) for i, (name, type) in enumerate(steps)], number + len(steps)
    name, type = NAMES.get(kind, (kind, kind))
    parts = [(f"{name}_{number}", type)]
    if kind == "crop" and not l.section.flag("noadjust"):
        parts.append((f"adjust_crop_{number + 1}", "Power"))
    if isinstance(l, BiasActivationLayer):
        if l.batch_normalize:
            parts.append((f"bn_{number}", "BatchNorm"))
        if l.activation != Activation.LINEAR:  # OpenCV has moved on to the next number by now
            function = l.activation.name.lower()
            name = l.section.word("activation") or function
            parts.append((f"{name}_{number + 1}", ACTIVATION_TYPES.get(function, function.title())))
    return parts, number + 1


class Part(NamedTuple):
    """One of OpenCV's layers, and ours that computes it."""

    layer: Layer
    source: int
    is_inner: bool  # ours goes on after it, as a convolution does to its activation


def _name_layers(network: Network) -> dict[str, Part]:
    read = {source for l in network.layers for source in l.sources}
    parts = []
    number = 0
    for l in network.layers:
        (*first, last), number = _parts(l, number)
        for name, type in first:
            is_permute = type == "Permute"  # a head's input, with its channels last
            parts.append(Part(Layer(name, type), l.sources[0] if is_permute else l.index, is_inner=not is_permute))
        parts.append(Part(Layer(*last, is_output=l.index not in read), l.index, is_inner=False))
    return {part.layer.name: part for part in parts}


def _flat_layers(network: Network) -> set[int]:
    """Those whose output is (N, C) in OpenCV: a [connected] layer, and what follows it."""
    flat = set[int]()
    for l in network.layers:
        if l.type is CONNECTED or (l.sources[0] in flat and l.out_shape.h * l.out_shape.w == 1):
            flat.add(l.index)
    return flat


def _use_opencv_epsilon(network: Network) -> None:
    """OpenCV divides by sqrt(variance + 1e-6), and we by sqrt(variance + 1e-5). The scales make up the difference."""
    for l in network.layers:
        if isinstance(l, BiasActivationLayer) and l.batch_normalize and l.params:
            variance = l.rolling_variance.values.astype(float).clip(0)
            l.scales.values *= np.sqrt((variance + BATCHNORM_EPSILON) / (variance + OPENCV_EPSILON))


def _undo_batchnorm(network: Network, l: OurLayer) -> None:
    if isinstance(l, BiasActivationLayer) and l.batch_normalize and l.biases:
        for p, value in (
            (l.biases, 0),
            (l.scales, 1),
            (l.rolling_mean, 0),
            (l.rolling_variance, 1 - BATCHNORM_EPSILON),
        ):
            p.values[...] = value


def _stop_early(sections: list[Section], index: int) -> None:
    """Take the activation from a layer's section."""
    section, *later = sections[index + 1 :]
    for after in later[:1]:
        after.options.pop("new_coords", None)  # which would insist on that activation
    key, value = ("noadjust", "1") if section.name == "crop" else ("activation", "linear")
    section.options[key] = value, section.line


class DarknetImporter:
    size: tuple[int, int] | None

    def __init__(self, cfg: Path, weights: Path | None) -> None:
        self.weights = weights
        self.suppress = True  # whether Region layers do their own NMS
        self.sections = read_cfg(cfg)
        for section in self.sections:
            if not section.word("inputs"):
                for key, value in DEFAULTS.get(section.name, {}).items():
                    section.options.setdefault(key, (value, section.line))
            if section.name == "yolo":
                section.raw("thresh")  # OpenCV's key, and so no mistake
        parsed = parse_network(self.sections, train=False)
        self.parts = _name_layers(parsed)
        self.layers = [part.layer for part in self.parts.values()]
        self.flat = _flat_layers(parsed)
        self.size = parsed.shape.w, parsed.shape.h

    def arrays(self, name: str) -> list[Host]:
        raise DarknetError("only a Caffe model has blobs here. Use get_weights and set_weights on net.network")

    def open(self, gpu: bool, sides: Sequence[int] | None, keep: Layer | None) -> Opened:
        sections = copy.deepcopy(self.sections)
        parts = [part for part in self.parts.values() if not part.is_inner]
        inner = self.parts[keep.name] if keep else None
        if inner and sections[inner.source + 1].name != "route":  # whose slices cannot be had one by one
            _stop_early(sections, inner.source)
            parts = [inner]
        network = parse_network(sections, train=False, gpu=gpu)
        build_network(network, self.weights, 0)
        if self.weights:
            _use_opencv_epsilon(network)
        if inner and inner.layer.type != "BatchNorm":
            _undo_batchnorm(network, network.layers[inner.source])
        tops = {part.layer.name: Top(part.source, 2 if part.source in self.flat else 4) for part in parts}
        return Opened(network, tops)

    def reshape(self, l: OurLayer, layer: Layer, output: Host) -> Host:
        if layer.type == "Region" and isinstance(l, HeadLayer):
            return region_rows(l, output, self.suppress)
        return np.ascontiguousarray(output.transpose(0, 2, 3, 1)) if layer.type == "Permute" else output
