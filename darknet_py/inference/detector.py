"""Finding objects."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.images import Picture
from darknet_py.data.prepare import Fit
from darknet_py.device.backend import host
from darknet_py.errors import DarknetError
from darknet_py.inference.batches import Reader, Shown, run_image, run_images
from darknet_py.inference.classifier import class_name
from darknet_py.network import Network, require
from darknet_py.network.fresh import require_weights

THRESH, NMS = 0.25, 0.45
MAX_CANDIDATES = 30_000  # the best pairs of a box and a class in one image, that go on to suppression


class Detection(NamedTuple):
    class_id: int
    name: str
    score: float
    box: tuple[float, float, float, float]  # left, top, width and height, in pixels


class Found(NamedTuple):
    """In one image, best first. The boxes are fractions of the image, and may reach outside it."""

    width: int
    height: int
    boxes: Host
    classes: Host
    scores: Host
    best: float  # score, even if it is below the threshold


def detector_fit(net: Network, letterbox: bool | None = None) -> Fit:
    return "letterbox" if (net.letter_box if letterbox is None else letterbox) else "stretch"


def _find(net: Network, thresh: float, nms: float, outputs: Sequence[Host], x: Host, shown: Shown) -> Found:
    layers, parts = net.heads, []
    for l, output in zip(layers, outputs, strict=True):
        boxes, scores = l.decode(l, output, thresh)
        rows, classes = np.nonzero(scores > thresh)
        parts.append((boxes[rows], classes, scores[rows, classes]))
    boxes, classes, scores = map(np.concatenate, zip(*parts, strict=True))
    if len(scores) > MAX_CANDIDATES:
        kept = np.argpartition(-scores, MAX_CANDIDATES)[:MAX_CANDIDATES]
        boxes, classes, scores = boxes[kept], classes[kept], scores[kept]
    # Back from the input to the image. Like Darknet, this takes a letterbox to be centred exactly.
    zoom = np.divide(x.shape[1::-1], shown.placement[:2])
    boxes = boxes * np.tile(zoom, 2) + (*(1 - zoom) / 2, 0, 0)
    kept = host().nms(boxes, classes, scores, nms, layers[-1].nms_power)
    if len(kept):
        return Found(shown.width, shown.height, boxes[kept], classes[kept], scores[kept], float(scores[kept[0]]))
    best = max(l.decode(l, output, 0)[1].max(initial=0) for l, output in zip(layers, outputs, strict=True))
    return Found(shown.width, shown.height, boxes, classes, scores, float(best))


def finder(net: Network, thresh: float, nms: float) -> Reader[Found]:
    require(net, "detector")
    if not (0 <= thresh <= 1 and 0 <= nms <= 1):
        raise DarknetError(f"thresh and nms must be from 0 to 1, not {thresh} and {nms}")
    return functools.partial(_find, net, thresh, nms)


def detections(net: Network, found: Found) -> list[Detection]:
    require_weights(net)
    boxes = found.boxes * ((found.width, found.height) * 2)
    boxes[:, :2] -= boxes[:, 2:] / 2
    rows = zip(found.classes.tolist(), found.scores.tolist(), boxes.tolist(), strict=True)
    return [Detection(i, class_name(net, i), score, tuple(box)) for i, score, box in rows]


def detect(
    net: Network, image: Picture, thresh: float = THRESH, *, nms: float = NMS, letterbox: bool | None = None
) -> list[Detection]:
    """The objects in a path, a PIL image or an RGB uint8 (H, W, 3) array, best first."""
    return detections(net, run_image(net, image, detector_fit(net, letterbox), finder(net, thresh, nms)))


def detect_many(
    net: Network, images: Iterable[Picture], thresh: float = THRESH,
    *, nms: float = NMS, letterbox: bool | None = None, video: bool = False,
) -> Iterator[list[Detection]]:  # fmt: skip
    """`detect` for each image, in batches. With `video`, a recurrent network carries its state from one to the next."""
    if isinstance(images, str):
        raise DarknetError("images must be a list or an iterator of images, not one path")
    # A camera's driver may write the next frame into the array that it has just handed over.
    pictures = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
    count, read = operator.length_hint(images, 4), finder(net, thresh, nms)
    for found in run_images(net, pictures, count, detector_fit(net, letterbox), read, video):
        if isinstance(found, DarknetError):
            raise found
        yield detections(net, found)
