"""OpenCV's Net: a network of ours, behind the layer names and output shapes that OpenCV gives the same files."""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.device.backend import DeviceChoice, open_device
from darknet_py.dnn import constants
from darknet_py.dnn.blobs import scalar
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import network_predict
from darknet_py.layer import Layer as OurLayer
from darknet_py.network import Network
from darknet_py.network.fresh import require_weights
from darknet_py.network.resize import resize_network

GPU_TARGETS = (
    constants.DNN_TARGET_OPENCL, constants.DNN_TARGET_OPENCL_FP16, constants.DNN_TARGET_VULKAN,
    constants.DNN_TARGET_CUDA, constants.DNN_TARGET_CUDA_FP16,
)  # fmt: skip


class Layer(NamedTuple):
    """One of OpenCV's layers. Several may stand for one of ours, such as a convolution and its activation."""

    name: str
    type: str
    is_output: bool = False  # no layer reads it


class Top(NamedTuple):
    """Where one of OpenCV's outputs is in our network."""

    layer: int
    axes: int  # OpenCV's shape is the first so many sides of our (N, C, H, W)


class Opened(NamedTuple):
    network: Network
    tops: Mapping[str, Top]  # by OpenCV's name. A layer that is only the first part of one of ours is not among them


class Importer(Protocol):
    """What a Net needs to know of a model's format."""

    layers: list[Layer]  # OpenCV numbers them from 1
    size: tuple[int, int] | None  # the input's width and height, if the files state them

    def arrays(self, name: str) -> list[Host]:
        """The list of a layer's stored arrays, which `open` will use as it then is."""

    def open(self, gpu: bool, sides: Sequence[int] | None, keep: Layer | None) -> Opened:
        """`sides` are those of a blob without its batch, if there is one yet. `keep` must be among the tops."""

    def reshape(self, l: OurLayer, layer: Layer, output: Host) -> Host:
        """OpenCV's output of a layer from that of ours, where they differ in more than their axes."""


class LayerView:
    """What `getLayer` gives. Assigning `blobs` replaces a Caffe layer's arrays, as scripts for colourising do."""

    def __init__(self, net: "Net", layer: Layer) -> None:
        self._net = net
        self.name = layer.name
        self.type = layer.type

    @property
    def blobs(self) -> tuple[Host, ...]:
        return tuple(np.array(array) for array in self._net.importer.arrays(self.name))

    @blobs.setter
    def blobs(self, arrays: Sequence[ArrayLike]) -> None:
        self._net.importer.arrays(self.name)[:] = [np.array(array, np.float32) for array in arrays]
        self._net._opened = {}

    def outputNameToIndex(self, outputName: str) -> int:
        """Scripts ask the input layer for "im_info", which only networks with region proposals have."""
        return -1


class Net:
    """Made by `readNet` and its kin. It resizes itself to each blob."""

    def __init__(self, importer: Importer) -> None:
        self.importer = importer
        self._layers = [Layer("_input", ""), *importer.layers]
        self._ids = {layer.name: i for i, layer in enumerate(self._layers)}
        self._gpu = False
        self._opened: dict[Layer | None, Opened] = {}  # the usual network, and one for each inner layer asked for
        self._blob: Host | None = None
        self._nanoseconds = 0

    def _open(self, keep: Layer | None = None) -> Opened:
        if keep not in self._opened:
            sides = None if self._blob is None else self._blob.shape[1:]
            self._opened[keep] = self.importer.open(self._gpu, sides, keep)
        return self._opened[keep]

    @property
    def network(self) -> Network:
        """For the rest of darknet_py's functions."""
        return self._open().network

    def empty(self) -> bool:
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> LayerView:
        return LayerView(self, self._find(layerId))

    def _find(self, layerId: int | str) -> Layer:
        number = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 0 <= number < len(self._layers):
            outputs = ", ".join(self.getUnconnectedOutLayersNames())
            raise DarknetError(
                f"there is no layer {layerId!r}. The outputs are {outputs}; getLayerNames lists the rest"
            )
        return self._layers[number]

    def getUnconnectedOutLayers(self) -> Host:
        return np.array([i for i, layer in enumerate(self._layers) if layer.is_output], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers if layer.is_output)

    def setPreferableBackend(self, backendId: int) -> None:
        """There is one back end. The target alone chooses the device."""

    def enableFusion(self, fusion: bool) -> None:
        """Fusion changes no result here, so it stays on."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Each convolution's algorithm is chosen by its shape."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Any GPU target means the OpenCL device. As in OpenCV, without one the CPU takes over, with a warning."""
        gpu = targetId in GPU_TARGETS
        if gpu:
            try:
                open_device(DeviceChoice(gpu=True))
            except DarknetError as error:
                warnings.warn(f"The network stays on the CPU: {error}", RuntimeWarning, stacklevel=2)
                gpu = False
        if gpu != self._gpu:
            self._opened = {}
            self._gpu = gpu

    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike | None = None
    ) -> None:
        """The input becomes (blob - mean) * scalefactor. A network has one input, so `name` is not needed."""
        x = np.array(blob, np.float32)
        channels = self.network.shape.c if self._opened else None  # it may wait for its first blob
        if x.ndim not in (2, 4) or channels not in (None, x.shape[1]) or not x.size:
            raise DarknetError(f"the blob must be (N, {channels or 'C'}, H, W), as from blobFromImage, not {x.shape}")
        if mean is not None or scalefactor != 1:
            x -= scalar(mean, x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
            x *= scalefactor
        self._blob = x

    @overload
    def forward(self, outputName: str | None = None) -> Host: ...

    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[Host, ...]: ...

    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[Host, ...]: ...

    def forward(
        self, outputName: str | Sequence[str] | None = None, *, outBlobNames: Sequence[str] | None = None
    ) -> Host | tuple[Host, ...]:
        """The output of the last layer, or of a named one; or for a list of names, a tuple of theirs."""
        names = outputName if outBlobNames is None else outBlobNames
        if names is None or isinstance(names, str):
            return self._run([self._find(names) if names else self._layers[-1]])[0]
        return self._run([self._find(name) for name in names])

    def _run(self, layers: list[Layer]) -> tuple[Host, ...]:
        if self._blob is None:
            raise DarknetError("call setInput before forward")
        start = time.perf_counter_ns()
        x = self._blob if self._blob.ndim == 4 else self._blob[:, :, None, None]
        groups: dict[Layer | None, list[Layer]] = {}  # by the network that gives them
        for layer in layers:
            groups.setdefault(None if layer.name in self._open().tops else layer, []).append(layer)
        outputs = {}
        for keep, wanted in groups.items():
            network, tops = self._open(keep)
            if wanted[0].name not in tops:
                raise DarknetError(f"the output of {wanted[0].name} is not kept apart from that of the layers after it")
            require_weights(network)
            with network.lock:
                resize_network(network, x.shape[3], x.shape[2])
                arrays = network_predict(network, x, [tops[layer.name].layer for layer in wanted])
                for layer, array in zip(wanted, arrays, strict=True):
                    index, axes = tops[layer.name]
                    outputs[layer] = self.importer.reshape(
                        network.layers[index], layer, array.reshape(array.shape[:axes])
                    )
        self._nanoseconds = time.perf_counter_ns() - start
        return tuple(outputs[layer] for layer in layers)

    def getPerfProfile(self) -> tuple[int, Host]:
        """The latest `forward` in nanoseconds, which are OpenCV's ticks. Layers are not timed: the last has it all."""
        timings = np.zeros(len(self._layers) - 1)
        timings[-1] = self._nanoseconds
        return self._nanoseconds, timings
