"""OpenCV's Model classes: a Net, with the making of its blob and the reading of its outputs."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.dnn.blobs import blobFromImage
from darknet_py.dnn.from_darknet import DarknetImporter
from darknet_py.dnn.net import Net
from darknet_py.dnn.nms import NMSBoxesBatched
from darknet_py.dnn.readers import readNet
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike

Detections = tuple[Host, Host, Host]  # classes, confidences, and boxes of left, top, width and height in pixels


class Model:
    def __init__(self, model: Net | PathLike, config: PathLike = "") -> None:
        self.net = model if isinstance(model, Net) else readNet(model, config)
        self._outputs = self.net.getUnconnectedOutLayersNames()
        self.setInputParams()

    def setInputParams(
        self, scale: ArrayLike = 1.0, size: Sequence[int] | None = None, mean: ArrayLike | None = None,
        swapRB: bool = False, crop: bool = False,
    ) -> None:  # fmt: skip
        """The arguments of `blobFromImage`. Without a size, it is the model's own."""
        self._scale = scale
        self._size = size or self.net.importer.size
        self._mean = mean
        self._swap = swapRB
        self._crop = crop

    def setInputSize(self, size: Sequence[int] | int = 0, height: int = 0, *, width: int = 0) -> Self:
        self._size = (width or int(np.sum(size)), height) if np.ndim(size) == 0 else tuple(np.ravel(size))
        return self

    def setInputScale(self, scale: ArrayLike) -> Self:
        self._scale = scale
        return self

    def setInputMean(self, mean: ArrayLike) -> Self:
        self._mean = mean
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._swap = swapRB
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._crop = crop
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        self._outputs = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        self.net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self.net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        self.net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: ArrayLike) -> tuple[Host, ...]:
        self.net.setInput(blobFromImage(frame, self._scale, self._size, self._mean, self._swap, self._crop))
        return self.net.forward(self._outputs)


class ClassificationModel(Model):
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._softmax = enable
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: ArrayLike) -> tuple[int, float]:
        """The best class, and its score."""
        scores = self.predict(frame)[0].ravel()
        best = int(scores.argmax())
        return best, float(1 / np.exp(scores - scores[best]).sum() if self._softmax else scores[best])


def _clipped(corners: Host, sides: Host, frame: Host) -> Host:
    """Boxes that start inside the frame, end inside it, and are not empty. All are pairs for x and y."""
    corners = corners.clip(0, frame - 1)
    return np.hstack([corners, sides.clip(1, frame - corners)]).astype(np.int32)


def _region_detections(rows: Host, frame: Host, thresh: float) -> Detections:
    """rows are (centre x, centre y, w, h, objectness, scores). Like OpenCV, this cuts off fractions at each step."""
    rows = rows[rows[:, 5:].max(1) >= np.float32(thresh)]
    centres = np.trunc(rows[:, :2] * frame)
    sides = np.trunc(rows[:, 2:4] * frame)
    return rows[:, 5:].argmax(1), rows[:, 5:].max(1), _clipped(centres - sides // 2, sides, frame)


def _ssd_detections(rows: Host, frame: Host, thresh: float) -> Detections:
    """rows are (image, class, score, left, top, right, bottom), in fractions of the frame unless plainly in pixels."""
    rows = rows[rows[:, 2] >= np.float32(thresh)]
    in_pixels = (np.trunc(rows[:, 5:7]) - np.trunc(rows[:, 3:5]) > 1).all(1, keepdims=True)
    unit = np.where(in_pixels, np.float32(1), frame)
    first = np.trunc(rows[:, 3:5] * unit)
    last = np.trunc(rows[:, 5:7] * unit)
    return rows[:, 1], rows[:, 2], _clipped(first, last - first + 1, frame)


class DetectionModel(Model):
    _across_classes = False

    def __init__(self, model: Net | PathLike, config: PathLike = "") -> None:
        super().__init__(model, config)
        if isinstance(self.net.importer, DarknetImporter):
            self.net.importer.suppress = False  # `detect` does it, over all the heads together

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(
        self, frame: ArrayLike, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> Detections | tuple[tuple[()], ...]:
        """Classes, confidences and boxes; or three empty tuples. An SSD has done its own NMS."""
        kind = self.net.getLayer(self.net.getLayerNames()[-1]).type
        if kind not in ("Region", "DetectionOutput"):
            raise DarknetError(f"detect needs a YOLO or an SSD, and this network ends with a {kind} layer")
        rows = np.concatenate([output.reshape(-1, output.shape[-1]) for output in self.predict(frame)])
        read = _region_detections if kind == "Region" else _ssd_detections
        classes, scores, boxes = read(rows, np.array(np.shape(frame)[1::-1], np.float32), confThreshold)
        kept = np.arange(len(scores))
        if kind == "Region" and nmsThreshold:
            groups = np.zeros_like(classes) if self._across_classes else classes
            kept = np.array(NMSBoxesBatched(boxes, scores, groups, confThreshold, nmsThreshold), int)
            kept = kept[np.argsort(groups[kept], kind="stable")]
        if not len(kept):
            return (), (), ()
        return classes[kept].astype(np.int32), scores[kept], boxes[kept]
