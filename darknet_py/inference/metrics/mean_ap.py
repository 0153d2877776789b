"""Scoring a detector: average precision, by COCO's rules or by Darknet's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import intersection_table, iou_table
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
MAX_PAIRS = 1 << 15  # of a detection and a truth, whose overlaps are worked out at once


class Matches(NamedTuple):
    """All the detections in a data set, best first, but for those that are ignored at every IoU threshold."""

    images: int
    classes: Host
    scores: Host
    overlaps: Host  # [detection][IoU threshold]: with the truth that it found, or 0 if it found none
    ignored: Host  # [detection][IoU threshold]: it lies on a crowd or a difficult object, and is neither true nor false
    truths: Host  # how many each class has
    by_class: list[Host]  # the rows of each class's detections

    def hits(self, number: int, level: int = 0) -> Host:
        """Whether each of the class's detections is true, of those that count at one IoU threshold."""
        rows = self.by_class[number]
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
    areas = boxes[:, 2:4].prod(1, keepdims=True)
    return np.asarray(intersection_table(boxes, regions) / np.maximum(areas, 1e-30))


def _overlapping(found: Found, truths: Host, overlap: Callable[[Host, Host], Host], least: float) -> tuple[Host, Host]:
    """The rows of the detections that overlap a truth of their class by `least` or more, and their overlaps as
    [row][truth]. A crowded image has thousands of detections and of truths, and few pairs that count."""
    rows = [np.zeros(0, int)]
    tables = [np.zeros((0, len(truths)))]
    if not len(truths):
        return rows[0], tables[0]
    has_truths = np.zeros(int(max(truths[:, CLASS].max(), found.classes.max(initial=0))) + 1, bool)  # for each class
    has_truths[truths[:, CLASS].astype(int)] = True
    candidates = np.flatnonzero(has_truths[found.classes])
    step = max(1, MAX_PAIRS // len(truths))
    for start in range(0, len(candidates), step):
        part = candidates[start : start + step]
        table = np.where(found.classes[part, None] == truths[:, CLASS], overlap(found.boxes[part], truths), 0)
        counts = table.max(1) >= least
        rows.append(part[counts])
        tables.append(table[counts])
    return np.concatenate(rows), np.concatenate(tables)


def _best_overlaps(found: Found, truths: Host, overlap: Callable[[Host, Host], Host], least: float) -> Host:
    """For each detection, or 0 if it is below `least`."""
    rows, table = _overlapping(found, truths, overlap, least)
    best = np.zeros(len(found.boxes))
    best[rows] = table.max(1, initial=0)
    return best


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
    least = min(ious)
    in_crowd = _best_overlaps(found, ignored[ignored[:, CROWD] == 1], _share_inside, least)
    on_difficult = _best_overlaps(found, ignored[ignored[:, CROWD] == 0], iou_table, least)
    near, table = _overlapping(found, truths, iou_table, least)
    prefers_difficult = on_difficult > 0
    prefers_difficult[near] = on_difficult[near] > table.max(1, initial=0)
    table[prefers_difficult[near]] = 0
    chosen = assign(table, ious, second_choice)
    taken = np.full((len(found.boxes), len(ious)), NO_TRUTH)
    taken[near] = chosen
    overlaps = np.zeros(taken.shape, np.float32)
    rows, levels = np.nonzero(chosen != NO_TRUTH)
    overlaps[near[rows], levels] = table[rows, chosen[rows, levels]]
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
    classes = classes[order]
    class_ends = np.cumsum(np.bincount(classes, minlength=count))
    by_class = np.split(np.argsort(classes, kind="stable"), class_ends[:-1])
    return Matches(len(parts), classes, scores[order], overlaps[order], ignored[order], truths, by_class)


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
