"""Finding objects."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import corners
from darknet_py.cfg import suggest
from darknet_py.data.images import Picture
from darknet_py.data.prepare import Fit
from darknet_py.device.backend import host
from darknet_py.errors import DarknetError
from darknet_py.files import folded
from darknet_py.inference.batches import Reader, Shown, run_image, run_many
from darknet_py.inference.classifier import class_name
from darknet_py.network import Network, require
from darknet_py.network.fresh import require_weights
from darknet_py.scalars import plain_numbers

THRESH = 0.25
NMS = 0.45
MAX_CANDIDATES = 30_000  # the best pairs of a box and a class in one image, that go on to suppression
Classes = Iterable[int | str] | int | str  # by number or by name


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


class Selection(NamedTuple):
    """Which of a detector's candidates count."""

    thresh: float
    nms: float
    classes: Host | None  # the numbers of those that are wanted, or None for all
    agnostic: bool  # a box also suppresses those of other classes


def detector_fit(net: Network, letterbox: bool | None = None) -> Fit:
    if letterbox is None:
        letterbox = net.letter_box
    return "letterbox" if letterbox else "stretch"


def _candidates(net: Network, outputs: Sequence[Host], thresh: float, wanted: Host | None) -> tuple[Host, Host, Host]:
    """The boxes, classes and scores of the pairs of a box and a class that score above `thresh`."""
    parts = []
    for l, output in zip(net.heads, outputs, strict=True):
        boxes, scores = l.decode(l, output, thresh)
        rows, classes = np.nonzero(scores > thresh)
        if wanted is not None:
            is_wanted = np.isin(classes, wanted)
            rows, classes = rows[is_wanted], classes[is_wanted]
        parts.append((boxes[rows], classes, scores[rows, classes]))
    boxes, classes, scores = map(np.concatenate, zip(*parts, strict=True))
    if len(scores) <= MAX_CANDIDATES:
        return boxes, classes, scores
    kept = np.argpartition(-scores, MAX_CANDIDATES)[:MAX_CANDIDATES]
    return boxes[kept], classes[kept], scores[kept]


def _best_score(net: Network, outputs: Sequence[Host], wanted: Host | None) -> float:
    best = 0.0
    for l, output in zip(net.heads, outputs, strict=True):
        _, scores = l.decode(l, output, 0)
        if wanted is not None:
            scores = scores[:, wanted[wanted < scores.shape[1]]]
        best = max(best, float(scores.max(initial=0)))
    return best


def _find(net: Network, selection: Selection, outputs: Sequence[Host], x: Host, shown: Shown) -> Found:
    boxes, classes, scores = _candidates(net, outputs, selection.thresh, selection.classes)
    if not len(scores):
        return Found(shown.width, shown.height, boxes, classes, scores, _best_score(net, outputs, selection.classes))
    # Back from the input to the image. Like Darknet, this takes a letterbox to be centred exactly.
    zoom_x = x.shape[1] / shown.placement.width
    zoom_y = x.shape[0] / shown.placement.height
    boxes = boxes * (zoom_x, zoom_y, zoom_x, zoom_y) + ((1 - zoom_x) / 2, (1 - zoom_y) / 2, 0, 0)
    groups = np.zeros_like(classes) if selection.agnostic else classes
    kept = host().nms(boxes, groups, scores, selection.nms, net.heads[-1].nms_power)
    return Found(shown.width, shown.height, boxes[kept], classes[kept], scores[kept], float(scores.max()))


def class_numbers(net: Network, classes: Classes) -> Host:
    """A word is a class's name if there is one so spelt, and otherwise may be its number."""
    count = max(l.classes for l in net.heads)
    numbers = []
    for given in [classes] if isinstance(classes, str | int | np.integer) else classes:
        word = str(given)
        named = [i for i, name in enumerate(net.names) if folded(name) == folded(word)]
        if named and isinstance(given, str):
            numbers += named
        elif word.isdecimal() and int(word) < count:
            numbers.append(int(word))
        else:
            raise DarknetError(
                f"{word!r} is neither a class's name nor a number below {count}{suggest(word, net.names)}"
            )
    return np.array(numbers, int)


def finder(
    net: Network, thresh: float, nms: float, classes: Classes | None = None, agnostic: bool = False
) -> Reader[Found]:
    require(net, "detector")
    if not (0 <= thresh <= 1 and 0 <= nms <= 1):
        raise DarknetError(f"thresh and nms must be from 0 to 1, not {thresh} and {nms}")
    wanted = None if classes is None else class_numbers(net, classes)
    return functools.partial(_find, net, Selection(thresh, nms, wanted, agnostic))


def clipped(found: Found) -> Found:
    """With the boxes cut to the image, and without those that lie wholly outside it."""
    low, high = (corner.clip(0, 1) for corner in corners(found.boxes))
    boxes = np.hstack([(low + high) / 2, high - low])
    inside = ((low < 1) & (high > 0)).all(1)
    return found._replace(boxes=boxes[inside], classes=found.classes[inside], scores=found.scores[inside])


def detections(net: Network, found: Found, clip: bool = False) -> list[Detection]:
    require_weights(net)
    size = found.width, found.height
    if clip:
        found = clipped(found)
    low, high = (corner * size for corner in corners(found.boxes))
    if clip:  # again, for what rounding has added
        low, high = low.clip(0, size), high.clip(0, size)
    boxes = np.hstack([low, high - low])
    rows = zip(found.classes.tolist(), found.scores.tolist(), boxes.tolist(), strict=True)
    return [Detection(i, class_name(net, i), score, tuple(box)) for i, score, box in rows]


@plain_numbers
def detect(
    net: Network, image: Picture, thresh: float = THRESH, *, nms: float = NMS, letterbox: bool | None = None,
    classes: Classes | None = None, agnostic_nms: bool = False, clip: bool = True,
) -> list[Detection]:  # fmt: skip
    """The objects, best first. An image is a path, a file's bytes, a file object, a PIL image or an RGB array.

    `classes` are the only ones to look for, by name or number. With `agnostic_nms`, a box suppresses those of any
    class. Without `clip`, boxes may reach outside the image, as Darknet's do.
    """
    read = finder(net, thresh, nms, classes, agnostic_nms)
    return detections(net, run_image(net, image, detector_fit(net, letterbox), read), clip)


@plain_numbers
def detect_many(
    net: Network, images: Iterable[Picture], thresh: float = THRESH, *, nms: float = NMS, letterbox: bool | None = None,
    classes: Classes | None = None, agnostic_nms: bool = False, clip: bool = True,
    batch: int | None = None, video: bool = False,
) -> Iterator[list[Detection]]:  # fmt: skip
    """`detect` for each image. A list goes in batches, and an iterator one at a time unless `batch` is given.

    With `video`, a recurrent network carries its state from one image to the next.
    """
    read = finder(net, thresh, nms, classes, agnostic_nms)
    for found in run_many(net, images, batch, detector_fit(net, letterbox), read, video):
        yield detections(net, found, clip)
