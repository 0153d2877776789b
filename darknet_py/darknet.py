"""The functions of AlexeyAB's darknet.py that scripts call, under his names. See docs/opencv.md.

A box here is (centre x, centre y, width, height) in pixels.
"""

import ctypes
import random
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER as POINTER
from ctypes import c_float as c_float
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from darknet_py.arrays import Host
from darknet_py.cfg import read_sections
from darknet_py.data.images import open_image
from darknet_py.data.prepare import prepare
from darknet_py.device.backend import host
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike
from darknet_py.inference.predict import network_predict
from darknet_py.layers.head import decode_grid
from darknet_py.layers.region import REGION
from darknet_py.layers.yolo import YOLO
from darknet_py.network import Network, parser, require
from darknet_py.network.fresh import require_weights

Box = tuple[float, float, float, float]
Labelled = tuple[str, str | float, Box]  # a name, a confidence and a box
Colours = Mapping[str, tuple[int, int, int]]

_device: int | None = None  # of the networks to come


@dataclass
class IMAGE:
    w: int
    h: int
    c: int
    data: "Host | ctypes._Pointer[c_float]"  # RGB bytes [h][w][c]; for a batch, a pointer to the network's whole input


class BOX(NamedTuple):
    x: float
    y: float
    w: float
    h: float


@dataclass
class DETECTION:
    bbox: BOX
    objectness: float
    prob: Host  # for each class; 0 where it is not above the threshold, or was suppressed


class DETNUMPAIR(NamedTuple):
    num: int
    dets: list[DETECTION]


def set_gpu(index: int) -> None:
    """Networks that are loaded from now on use this OpenCL device."""
    global _device
    _device = index


def class_colors(names: Iterable[str]) -> Colours:
    """They follow `random.seed`."""
    return {name: (random.randrange(256), random.randrange(256), random.randrange(256)) for name in names}


def load_network(
    config_file: PathLike, data_file: PathLike, weights: PathLike, batch_size: int = 1
) -> tuple[Network, list[str], Colours]:
    """The network, its class names and their colours. It takes batches of any size."""
    data = read_sections(Path(data_file))[0]
    names = data.file("names") or data.file("labels")
    if names is None:
        raise DarknetError(f"{data_file} needs a line names=, with the file of class names")
    network = parser.load_network(config_file, weights, device=_device, names=names)
    return network, list(network.names), class_colors(network.names)


def network_width(net: Network) -> int:
    return net.shape.w


def network_height(net: Network) -> int:
    return net.shape.h


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c, np.zeros((h, w, c), np.uint8))


def copy_image_from_bytes(image: IMAGE, data: bytes) -> None:
    if len(data) != image.h * image.w * image.c:
        raise DarknetError(f"an image of {image.w}x{image.h}x{image.c} cannot hold {len(data):,} bytes: resize first")
    image.data = np.frombuffer(bytes(data), np.uint8).reshape(image.h, image.w, image.c)


def load_image(filename: PathLike | bytes, w: int = 0, h: int = 0) -> IMAGE:
    """With `w` and `h`, stretched to that size."""
    pixels = open_image(filename.decode() if isinstance(filename, bytes) else filename, 3)
    if w and h:
        pixels = np.rint(255 * _stretched(pixels, w, h, 3)).astype(np.uint8)
    return IMAGE(pixels.shape[1], pixels.shape[0], 3, pixels)


def _free(*_: object) -> None:
    """Python frees what is no longer used."""


free_image = free_detections = free_batch_detections = free_network_ptr = _free


def _stretched(pixels: Host, w: int, h: int, c: int) -> Host:
    """[h][w][c] from 0 to 1, by Darknet's resize."""
    out = np.empty((h, w, c), np.float32)
    prepare(open_image(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels, c), out, "stretch")
    return out


def _predict(net: Network, image: IMAGE, batch: int = 1) -> list[Host]:
    require_weights(net)
    _, h, w, c = net.shape
    if isinstance(image.data, np.ndarray):
        x = _stretched(image.data, w, h, c)[None]
    else:
        x = np.ctypeslib.as_array(image.data, (batch, c, h, w)).transpose(0, 2, 3, 1)
    return network_predict(net, net.preprocessing.apply(x).transpose(0, 3, 1, 2))


def predict_image(net: Network, image: IMAGE) -> Host:
    """The last output, flat: a classifier's scores."""
    return _predict(net, image)[-1].ravel()


def _candidates(net: Network, outputs: Iterable[Host], w: int, h: int, thresh: float) -> list[DETECTION]:
    """Of one image, from each head's (C, H, W) output: the boxes whose objectness is above the threshold."""
    found = []
    for l, planes in zip(net.heads, outputs, strict=True):
        output = np.ascontiguousarray(planes.transpose(1, 2, 0))
        boxes, scores = l.decode(l, output, thresh)
        objectness = scores.max(1, initial=0)
        if l.type in (YOLO, REGION):
            objectness = decode_grid(l, output, thresh)[1][:, 4]
        rows = zip(
            (boxes * (w, h, w, h)).tolist(), objectness.tolist(), np.where(scores > thresh, scores, 0), strict=True
        )
        found += [DETECTION(BOX(*box), likelihood, prob) for box, likelihood, prob in rows]
    return found


def network_predict_batch(
    net: Network, images: IMAGE, batch_size: int, w: int, h: int, thresh: float, hier_thresh: float = 0.5,
    map: None = None, relative: int = 0, letter: int = 0,
) -> list[DETNUMPAIR]:  # fmt: skip
    """Each image's boxes before NMS, in an image of w x h, or if `relative` in fractions."""
    require(net, "detector")
    if letter or map:
        raise DarknetError("letter and map are not supported here: darknet_py.detect_many takes letterbox=True")
    size = (1, 1) if relative else (w, h)
    with net.lock:
        rows = zip(*_predict(net, images, batch_size), strict=True)
        found = [_candidates(net, outputs, *size, thresh) for outputs in rows]
    return [DETNUMPAIR(len(detections), detections) for detections in found]


def _suppressed(detections: Sequence[DETECTION], classes: Host, scores: Host, limit: float) -> set[int]:
    boxes = np.array([detection.bbox for detection in detections]).reshape(-1, 4)
    return set(range(len(boxes))) - set(host().nms(boxes, classes, scores, limit, 0.0).tolist())


def do_nms_sort(detections: Sequence[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Class by class, zero the probability of each box that a likelier one overlaps by more than `thresh`."""
    probs = np.array([detection.prob for detection in detections[:num]]).reshape(-1, classes)
    rows, class_ids = np.nonzero(probs)
    for i in _suppressed([detections[row] for row in rows.tolist()], class_ids, probs[rows, class_ids], thresh):
        detections[rows[i]].prob[class_ids[i]] = 0


def do_nms_obj(detections: Sequence[DETECTION], num: int, classes: int, thresh: float) -> None:
    """The same by objectness, whatever the class."""
    objectness = np.array([detection.objectness for detection in detections[:num]])
    for i in _suppressed(detections[:num], np.zeros(num, int), objectness, thresh):
        detections[i].objectness = 0
        detections[i].prob[...] = 0


def remove_negatives(detections: Sequence[DETECTION], class_names: Sequence[str], num: int) -> list[Labelled]:
    return [
        (class_names[i], float(detection.prob[i]), detection.bbox[:])
        for detection in detections[:num]
        for i in np.flatnonzero(detection.prob).tolist()
    ]


def decode_detection(detections: Iterable[Labelled]) -> list[Labelled]:
    """Each confidence becomes a percentage, as text."""
    return [(name, str(round(100 * float(confidence), 2)), box) for name, confidence, box in detections]


def detect_image(
    network: Network, class_names: Sequence[str], image: IMAGE, thresh: float = 0.5, hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Labelled]:  # fmt: skip
    """The objects, with the best last. The image is stretched to the network's size."""
    ((count, found),) = network_predict_batch(network, image, 1, image.w, image.h, thresh, hier_thresh)
    if nms:
        do_nms_sort(found, count, network.heads[0].classes, nms)
    return decode_detection(sorted(remove_negatives(found, class_names, count), key=lambda labelled: labelled[1]))


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def print_detections(detections: Iterable[Labelled], coordinates: bool = False) -> None:
    """In darknet.py's format, which scripts parse. It calls the centre left_x and top_y."""
    print("\nObjects:")
    for name, confidence, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {confidence}%{place if coordinates else ''}")


def draw_boxes(detections: Iterable[Labelled], image: Host, colors: Colours) -> Host:
    """Draw on a (H, W, 3) uint8 array, and return it."""
    picture = Image.fromarray(image)
    draw = ImageDraw.Draw(picture)
    for name, confidence, box in detections:
        corners = bbox2points(box)
        draw.rectangle(corners, outline=colors[name])
        draw.text((corners[0], corners[1] - 14), f"{name} [{float(confidence):.2f}]", colors[name], font_size=12)
    image[...] = np.asarray(picture)
    return image
