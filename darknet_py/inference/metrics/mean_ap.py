"""Scoring a detector: average precision, by COCO's rules or by Darknet's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import iou_table
from darknet_py.data.dataset import Dataset, Split
from darknet_py.inference.batches import run_split
from darknet_py.inference.classifier import class_name
from darknet_py.inference.detector import NMS, Found, detector_fit, finder
from darknet_py.network import Network

LOWEST = 0.005  # score that counts
COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10))


class Matches(NamedTuple):
    """All the detections in a data set, best first."""

    images: int
    classes: Host
    scores: Host
    overlaps: Host  # [detection][IoU threshold]: with the truth that it found, or 0 if it is false
    truths: Host  # how many each class has


class MeanAP(NamedTuple):
    images: int
    map50: float
    map50_95: float
    ap50: dict[str, float]  # of each class that has objects
    ap50_95: dict[str, float]
    objects: dict[str, int]


def check_classes(net: Network, data: Dataset) -> None:
    for l in net.heads:
        if l.classes < data.classes:
            problem = f"is too few for the {data.classes} classes of {data.path}. `new` writes a cfg that fits them"
            raise l.section.error("classes", problem)


def match(found: Found, truths: Host, ious: Sequence[float], second_choice: bool) -> Host:
    """Each detection in turn takes the truth of its class that it overlaps most. If that is taken already, COCO's
    rules give it a second choice, and Darknet's do not."""
    table = iou_table(found.boxes, truths) * (found.classes[:, None] == truths[:, 4])
    overlaps, free = np.zeros((len(table), len(ious)), np.float32), np.ones((len(ious), len(truths)), bool)
    levels = np.arange(len(ious))
    for i in np.flatnonzero(table.max(1, initial=0) >= min(ious)):
        best = (table[i] * (free | (not second_choice))).argmax(1)
        hit = free[levels, best] & (table[i, best] >= ious)
        overlaps[i], free[levels, best] = table[i, best] * hit, free[levels, best] & ~hit
    return overlaps


def match_split(net: Network, split: Split, ious: Sequence[float], second_choice: bool = True) -> Matches:
    parts, truths = [], np.zeros(max(l.classes for l in net.heads), int)
    for i, found in run_split(net, split, detector_fit(net), finder(net, LOWEST, NMS)):
        parts.append((found.classes.astype(np.int32), found.scores, match(found, split.labels[i], ious, second_choice)))
        np.add.at(truths, split.labels[i][:, 4].astype(int), 1)
    classes, scores, overlaps = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-scores, kind="stable")
    return Matches(len(parts), classes[order], scores[order], overlaps[order], truths)


def average_precision(hits: Host, truths: int, points: int) -> float:
    """The mean of the precision's upper envelope at so many recalls, or with 0 the area under it."""
    found = np.arange(1, hits.sum() + 1)
    envelope = np.maximum.accumulate((found / (np.flatnonzero(hits) + 1))[::-1])[::-1]
    if not points or not truths:
        return float(envelope.sum() / max(truths, 1))
    return float(np.append(envelope, 0)[np.searchsorted(found / truths, np.linspace(0, 1, points))].mean())


def measure_mean_ap(net: Network, split: Split) -> MeanAP:
    m, ap, objects = match_split(net, split, COCO_IOUS), dict[str, list[float]](), {}
    for i in np.flatnonzero(m.truths).tolist():
        name = class_name(net, i) + f" ({i})" * (class_name(net, i) in ap)
        ap[name] = [average_precision(column > 0, m.truths[i], 101) for column in m.overlaps[m.classes == i].T]
        objects[name] = int(m.truths[i])
    ap50, ap50_95 = {name: row[0] for name, row in ap.items()}, {name: sum(row) / len(row) for name, row in ap.items()}
    map50, map50_95 = (sum(values.values()) / max(len(ap), 1) for values in (ap50, ap50_95))
    return MeanAP(m.images, map50, map50_95, ap50, ap50_95, objects)
