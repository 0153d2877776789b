"""[detection_output]: SSD's head. `layers` names the flat offsets, the flat scores and the prior boxes.

Its output is (N, entries, priors, 1): for each prior box its four offsets, its corners, their variances and the scores
of the classes. As with the other heads, boxes are decoded and suppressed on the host, and only those that score well.
"""

from typing import NamedTuple

import numpy as np

from darknet_py.arrays import A, Host, Shape
from darknet_py.boxes import Grid
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.device.backend import host
from darknet_py.errors import ShapeError
from darknet_py.layer import LayerType, Setup, State, earlier_layers, resize_output
from darknet_py.layers.caffe.common import backward_nothing
from darknet_py.layers.head import HeadLayer

OFFSETS, CORNERS, VARIANCES, SCORES = 0, 4, 8, 12  # where each lies among a prior's entries
CODES = ("corner", "center_size", "corner_size")


class DetectionOutputLayer(HeadLayer):
    background: int  # the class that is never reported, or -1
    code: str  # how the offsets move a prior: one of CODES
    uses_variances: bool
    clip: bool
    thresh: float
    nms: float
    top_k: int  # boxes of each class that go into suppression, or 0 for all
    keep_top_k: int  # boxes of an image that come out of it, or 0 for all


class Kept(NamedTuple):
    """An image's boxes after suppression, best first."""

    corners: Host  # [boxes][left, top, right, bottom], as fractions of the input
    classes: Host
    scores: Host


def make_detection_output_layer(section: Section, setup: Setup) -> DetectionOutputLayer:
    if setup.train:
        raise section.error("", "has no loss, so this network cannot be trained")
    l = DetectionOutputLayer(DETECTION_OUTPUT, section, setup)
    l.sources = earlier_layers(section, "layers", setup)
    if len(l.sources) != 3:
        raise section.error("layers", "must name the offsets, the scores and the prior boxes")
    l.classes = section.integer("classes", 2, 1, 1 << 20)
    l.background = section.integer("background", 0, minimum=-1)
    l.code = section.choice("code", "center_size", {code: code for code in CODES})
    l.uses_variances = not section.flag("variance_encoded")
    l.clip = section.flag("clip")
    l.thresh = section.number("thresh", 0)
    l.nms = section.number("nms", 0.45, 0, 1)
    l.top_k = section.integer("top_k", 0)
    l.keep_top_k = section.integer("keep_top_k", 0)
    l.per_class = 1
    l.anchors = np.zeros((0, 2))
    l.random = 0.0
    l.decode = decode_detection_output
    resize_detection_output_layer(l, setup)
    return l


def resize_detection_output_layer(l: DetectionOutputLayer, setup: Setup) -> None:
    offsets, scores, priors = (setup.shape(source) for source in l.sources)
    n, count = priors.n, priors.h // 4
    expected = Shape(n, 1, 1, 4 * count), Shape(n, 1, 1, l.classes * count), Shape(n, 4 * count, 1, 2)
    if (offsets, scores, priors) != expected:
        raise ShapeError(
            f"needs 4 offsets and {l.classes} scores for each of its {count} prior boxes, not {offsets} and {scores}"
        )
    resize_output(l, setup, Shape(n, count, 1, SCORES + l.classes))
    l.grid = Grid(n, count, 1, 1, l.out_shape.c, l.classes)


def forward_detection_output_layer(l: DetectionOutputLayer, s: State[A]) -> None:
    offsets, scores, priors = s.inputs
    output = s.dev.pick(l.output, l.output_gpu)
    for x, first, count in ((offsets, OFFSETS, 4), (scores, SCORES, l.classes)):
        block = l.out_shape._replace(c=count)
        s.dev.copy(x, output, view(block), view(l.out_shape, first), block)
    sides = l.out_shape._replace(w=4, c=1)  # `priors` is [n][prior][side][position, variance]
    for channel, first in enumerate((CORNERS, VARIANCES)):
        target = View(first, l.out_shape.flat.c, l.out_shape.c, 1)
        s.dev.copy(priors, output, view(sides._replace(c=2), channel), target, sides)


def decode_corners(l: DetectionOutputLayer, entries: Host) -> Host:
    """From [boxes][entries] to [boxes][left, top, right, bottom]."""
    offsets = entries[:, OFFSETS:CORNERS]
    priors = entries[:, CORNERS:VARIANCES]
    if l.uses_variances:
        offsets = offsets * entries[:, VARIANCES:SCORES]
    sizes = priors[:, 2:] - priors[:, :2]
    corners: Host
    if l.code == "corner":
        corners = priors + offsets
    elif l.code == "corner_size":
        corners = priors + offsets * np.tile(sizes, 2)
    else:
        centres = priors[:, :2] + (0.5 + offsets[:, :2]) * sizes
        halves = np.exp(np.minimum(offsets[:, 2:], 30)) * sizes / 2
        corners = np.hstack([centres - halves, centres + halves])
    return corners.clip(0, 1) if l.clip else corners


def _centres_and_sizes(corners: Host) -> Host:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]).clip(0)])


def best_boxes(l: DetectionOutputLayer, output: Host, thresh: float) -> Kept:
    """Caffe's choice among one image's (h, w, c) output: by the threshold, top_k and suppression."""
    entries = output.reshape(-1, l.out_shape.c)
    classes, priors = np.nonzero(thresh < entries[:, SCORES:].T)
    is_object = classes != l.background
    classes, priors = classes[is_object], priors[is_object]
    scores = entries[priors, SCORES + classes]
    if l.top_k:
        order = np.lexsort((-scores, classes))  # `classes` is sorted already, so this leaves it as it is
        rank_in_class = np.arange(len(classes)) - np.searchsorted(classes, classes)
        best = order[rank_in_class < l.top_k]
        classes, priors, scores = classes[best], priors[best], scores[best]
    corners = decode_corners(l, entries[priors])
    kept = host().nms(_centres_and_sizes(corners), classes, scores, l.nms, 0.0)
    return Kept(corners[kept], classes[kept], scores[kept])


def decode_detection_output(l: DetectionOutputLayer, output: Host, thresh: float) -> tuple[Host, Host]:
    """The caller's threshold takes the place of the layer's. Each box has a score for only one class."""
    kept = Kept._make(array[: l.keep_top_k or None] for array in best_boxes(l, output, thresh))
    scores = np.zeros((len(kept.scores), l.classes), np.float32)
    scores[np.arange(len(scores)), kept.classes] = kept.scores
    return _centres_and_sizes(kept.corners), scores


def detection_rows(l: DetectionOutputLayer, outputs: Host) -> Host:
    """Caffe's blob, from the layer's (N, C, H, W) output: (1, 1, boxes, 7). There may be no boxes.

    A row is the image, the class, the score, and the left, top, right and bottom as fractions. As in OpenCV, an image's
    rows come best first.
    """
    tables = []
    for image, output in enumerate(outputs):
        kept = best_boxes(l, output.transpose(1, 2, 0), l.thresh)
        table = np.column_stack([np.full(len(kept.scores), image), kept.classes, kept.scores, kept.corners])
        tables.append(table[: l.keep_top_k or None])
    return np.concatenate(tables).astype(np.float32)[None, None]


DETECTION_OUTPUT: LayerType[DetectionOutputLayer] = LayerType(
    ("detection_output",),
    make_detection_output_layer, resize_detection_output_layer, forward_detection_output_layer, backward_nothing,
)  # fmt: skip
