"""A prototxt and its caffemodel as OpenCV reads them: Caffe's own names and shapes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.caffe.graph import DATA, UNUSED, kind_of
from darknet_py.conversion.caffe.inputs import data_layer, declared_shape
from darknet_py.conversion.caffe.model import draft_model, read_model
from darknet_py.conversion.draft import load_draft
from darknet_py.dnn.net import Layer, Opened, Top
from darknet_py.layer import Layer as OurLayer
from darknet_py.layers.caffe.detection_output import DetectionOutputLayer, detection_rows
from darknet_py.network.fresh import note_fresh_weights


class CaffeImporter:
    """The network is made for its first blob. Until then the script may supply arrays that the caffemodel lacks, and a
    model that takes any size often states an input of 1 x 1."""

    def __init__(self, prototxt: Path, caffemodel: Path | None) -> None:
        self.model = read_model(prototxt, caffemodel)
        sides = declared_shape(self.model.definition, data_layer(self.model.layers))[2:]
        self.size = (sides[1], sides[0]) if len(sides) == 2 and all(sides) else None
        self.layers: list[Layer] = []
        self.caffe_names: dict[str, str] = {}  # by OpenCV's, which for a convolution is that of its top
        read = set[str]()  # the blobs whose values, as they are after the layer in hand, some later layer reads
        for layer in reversed(self.model.layers):
            if kind_of(layer) not in DATA | UNUSED:
                name = layer.top[0] if kind_of(layer) == "convolution" else layer.name
                self.caffe_names.setdefault(name, layer.name)
                self.layers.insert(0, Layer(name, layer.type, is_output=read.isdisjoint(layer.top)))
                read = read.difference(layer.top).union(layer.bottom)

    def arrays(self, name: str) -> list[Host]:
        return self.model.stored.setdefault(self.caffe_names.get(name, name), [])

    def _complete_arrays(self) -> None:
        """After a script's assignments. To OpenCV, a convolution that is given only weights has no biases."""
        stored = self.model.stored = {name: arrays for name, arrays in self.model.stored.items() if arrays}
        for layer in self.model.layers:
            arrays = stored.get(layer.name, [])
            has_biases = kind_of(layer) == "convolution" and layer.convolution_param.bias_term
            if has_biases and len(arrays) == 1:
                arrays.append(np.zeros(len(arrays[0]), np.float32))

    def open(self, gpu: bool, sides: Sequence[int] | None, keep: Layer | None) -> Opened:
        self._complete_arrays()
        draft = draft_model(self.model, sides, [self.caffe_names[keep.name]] if keep else [])
        network = load_draft(draft, gpu)
        if not self.model.weights_path:
            note_fresh_weights(network)
        tops = {name: Top(*draft.tops[own][0]) for name, own in self.caffe_names.items() if own in draft.tops}
        return Opened(network, tops)

    def reshape(self, l: OurLayer, layer: Layer, output: Host) -> Host:
        if not isinstance(l, DetectionOutputLayer):
            return output[:1] if layer.type == "PriorBox" else output
        # OpenCV has room for keep_top_k rows of each image, and leaves zeros in those that it does not need.
        rows = detection_rows(l, output.reshape(len(output), l.out_shape.c, -1, 1))
        padded = np.zeros((1, 1, max(len(output) * l.keep_top_k, rows.shape[2], 1), 7), np.float32)
        padded[:, :, : rows.shape[2]] = rows
        return padded
