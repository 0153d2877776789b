"""Scoring a detector: average precision, by COCO's rules or by Darknet's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import corners, iou_table
from darknet_py.data.dataset import CLASS, CROWD, Split
from darknet_py.inference.batches import run_split
from darknet_py.inference.detector import NMS, Found, detector_fit, finder
from darknet_py.inference.metrics.classes import class_keys
from darknet_py.network import Network
from darknet_py.network.class_names import class_count

LOWEST = 0.005  # score that counts
COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10))
COCO_RECALLS = 101
NO_TRUTH = -1


class Matches(NamedTuple):
    """All the detections in a data set, best first, but for those that are ignored at every IoU threshold."""

    images: int
    classes: Host
    scores: Host
    overlaps: Host  # [detection][IoU threshold]: with the truth that it found, or 0 if it found none
    ignored: Host  # [detection][IoU threshold]: it lies on a crowd or a difficult object, and is neither true nor false
    truths: Host  # how many each class has

    def hits(self, number: int, level: int = 0) -> Host:
        """Whether each of the class's detections is true, of those that count at one IoU threshold."""
        rows = np.flatnonzero(self.classes == number)
        rows = rows[~self.ignored[rows, level]]
        return np.asarray(self.overlaps[rows, level] > 0)


class ImageMatches(NamedTuple):
    """Of one image. Each is [detection][IoU threshold]."""

    truths: Host  # the row of the truth that it found, or NO_TRUTH
    overlaps: Host
    ignored: Host


class MeanAP(NamedTuple):
    images: int
    map50: float
    map50_95: float
    ap50: dict[str, float]  # of each class that has objects
    ap50_95: dict[str, float]
    objects: dict[str, int]


def _share_inside(boxes: Host, regions: Host) -> Host:
    """[box][region]: how much of the box lies in the region. It is COCO's overlap with a crowd."""
    low, high = corners(boxes[:, None])
    region_low, region_high = corners(regions)
    shared = (np.minimum(high, region_high) - np.maximum(low, region_low)).clip(0).prod(2)
    return np.asarray(shared / np.maximum(boxes[:, 2:4].prod(1, keepdims=True), 1e-30))


def _same_class(table: Host, found: Found, truths: Host) -> Host:
    return np.where(found.classes[:, None] == truths[:, CLASS], table, 0)


def assign(table: Host, ious: Sequence[float], second_choice: bool) -> Host:
    """[detection][IoU threshold]: the truth that it takes, or NO_TRUTH. `table` has the IoUs, as [detection][truth].

    Each detection in turn takes the truth that it overlaps most. If that is taken already, COCO's rules give it a
    second choice, and Darknet's do not.
    """
    taken = np.full((len(table), len(ious)), NO_TRUTH)
    is_free = np.ones((len(ious), table.shape[1]), bool)
    levels = np.arange(len(ious))
    for i in np.flatnonzero(table.max(1, initial=0) >= min(ious)):
        choices = np.where(is_free, table[i], 0) if second_choice else np.broadcast_to(table[i], is_free.shape)
        best = choices.argmax(1)
        is_hit = is_free[levels, best] & (table[i, best] >= ious)
        taken[i, is_hit] = best[is_hit]
        is_free[levels[is_hit], best[is_hit]] = False
    return taken


def match(found: Found, truths: Host, ignored: Host, ious: Sequence[float], second_choice: bool) -> ImageMatches:
    """As in VOC, a detection is ignored if what it overlaps most is a difficult object. As in COCO, so is one that
    finds no truth and lies in a crowd. Only boxes of its own class count."""
    table = _same_class(iou_table(found.boxes, truths), found, truths)
    crowds = ignored[ignored[:, CROWD] == 1]
    difficult = ignored[ignored[:, CROWD] == 0]
    in_crowd = _same_class(_share_inside(found.boxes, crowds), found, crowds).max(1, initial=0)
    on_difficult = _same_class(iou_table(found.boxes, difficult), found, difficult).max(1, initial=0)
    prefers_difficult = on_difficult > table.max(1, initial=0)
    table[prefers_difficult] = 0
    taken = assign(table, ious, second_choice)
    overlaps = np.zeros(taken.shape, np.float32)
    rows, levels = np.nonzero(taken != NO_TRUTH)
    overlaps[rows, levels] = table[rows, taken[rows, levels]]
    excuse = np.maximum(in_crowd, np.where(prefers_difficult, on_difficult, 0))
    return ImageMatches(taken, overlaps, (taken == NO_TRUTH) & (excuse[:, None] >= ious))


def find_in_split(net: Network, split: Split) -> Iterator[tuple[int, Found]]:
    return run_split(net, split, detector_fit(net), finder(net, LOWEST, NMS))


def match_all(
    results: Iterable[tuple[int, Found]], split: Split, count: int, ious: Sequence[float], second_choice: bool = True
) -> Matches:
    """`count` is the number of classes."""
    parts = []
    truths = np.zeros(count, int)
    for i, found in results:
        matched = match(found, split.labels[i], split.ignored_boxes(i), ious, second_choice)
        parts.append((found.classes.astype(np.int32), found.scores, matched.overlaps, matched.ignored))
        np.add.at(truths, split.labels[i][:, CLASS].astype(int), 1)
    classes, scores, overlaps, ignored = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-scores, kind="stable")
    order = order[~ignored[order].all(1)]
    return Matches(len(parts), classes[order], scores[order], overlaps[order], ignored[order], truths)


def match_split(net: Network, split: Split, ious: Sequence[float], second_choice: bool = True) -> Matches:
    return match_all(find_in_split(net, split), split, class_count(net), ious, second_choice)


def precision_envelope(hits: Host) -> Host:
    """After each true detection, the best precision that it or any later one reaches."""
    precisions = np.arange(1, hits.sum() + 1) / (np.flatnonzero(hits) + 1)
    return np.maximum.accumulate(precisions[::-1])[::-1]


def average_precision(hits: Host, truths: int, points: int) -> float:
    """The mean of the precision's upper envelope at so many recalls, or with 0 the area under it."""
    envelope = precision_envelope(hits)
    if not points or not truths:
        return float(envelope.sum() / max(truths, 1))
    recalls = np.arange(1, len(envelope) + 1) / truths
    return float(np.append(envelope, 0)[np.searchsorted(recalls, np.linspace(0, 1, points))].mean())


def mean_ap(matches: Matches, names: list[str]) -> MeanAP:
    """From matches at COCO_IOUS."""
    ap50 = {}
    ap50_95 = {}
    objects = {}
    for number, key in class_keys(np.flatnonzero(matches.truths).tolist(), names).items():
        objects[key] = int(matches.truths[number])
        hits = [matches.hits(number, level) for level in range(len(COCO_IOUS))]
        by_iou = [average_precision(column, objects[key], COCO_RECALLS) for column in hits]
        ap50[key] = by_iou[0]
        ap50_95[key] = sum(by_iou) / len(by_iou)
    count = max(len(objects), 1)
    return MeanAP(matches.images, sum(ap50.values()) / count, sum(ap50_95.values()) / count, ap50, ap50_95, objects)


def measure_mean_ap(net: Network, split: Split) -> MeanAP:
    return mean_ap(match_split(net, split, COCO_IOUS), net.names)
