"""Scoring a detector: average precision, by COCO's rules or by Darknet's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import corners, iou_table
from darknet_py.data.dataset import CLASS, CROWD, Split
from darknet_py.inference.batches import run_split
from darknet_py.inference.detector import NMS, Found, detector_fit, finder
from darknet_py.inference.metrics.classes import name_of
from darknet_py.network import Network
from darknet_py.network.class_names import class_count

LOWEST = 0.005  # score that counts
COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10))
COCO_RECALLS = 101


class Matches(NamedTuple):
    """All the detections in a data set, best first, but for those that are ignored at every IoU threshold."""

    images: int
    classes: Host
    scores: Host
    overlaps: Host  # [detection][IoU threshold]: with the truth that it found, or 0 if it found none
    ignored: Host  # [detection][IoU threshold]: it lies on a crowd or a difficult object, and is neither true nor false
    truths: Host  # how many each class has

    def of_class(self, number: int, level: int = 0) -> tuple[Host, Host]:
        """The scores of the class's detections that count at one IoU threshold, and whether each is true."""
        rows = np.flatnonzero(self.classes == number)
        rows = rows[~self.ignored[rows, level]]
        return self.scores[rows], self.overlaps[rows, level] > 0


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


def _greedy_overlaps(table: Host, ious: Sequence[float], second_choice: bool) -> Host:
    """[detection][IoU threshold], from the IoUs of [detection][truth]."""
    overlaps = np.zeros((len(table), len(ious)), np.float32)
    is_free = np.ones((len(ious), table.shape[1]), bool)
    levels = np.arange(len(ious))
    for i in np.flatnonzero(table.max(1, initial=0) >= min(ious)):
        choices = np.where(is_free, table[i], 0) if second_choice else np.broadcast_to(table[i], is_free.shape)
        best = choices.argmax(1)
        is_hit = is_free[levels, best] & (table[i, best] >= ious)
        overlaps[i, is_hit] = table[i, best[is_hit]]
        is_free[levels[is_hit], best[is_hit]] = False
    return overlaps


def match(found: Found, truths: Host, ignored: Host, ious: Sequence[float], second_choice: bool) -> tuple[Host, Host]:
    """One image's rows of `Matches.overlaps` and `Matches.ignored`.

    Each detection in turn takes the truth of its class that it overlaps most. If that is taken already, COCO's rules
    give it a second choice, and Darknet's do not. As in VOC, a detection that overlaps a difficult object most is
    ignored. As in COCO, so is one that found no truth and lies in a crowd.
    """
    table = _same_class(iou_table(found.boxes, truths), found, truths)
    crowds = ignored[ignored[:, CROWD] == 1]
    difficult = ignored[ignored[:, CROWD] == 0]
    in_crowd = _same_class(_share_inside(found.boxes, crowds), found, crowds).max(1, initial=0)
    on_difficult = _same_class(iou_table(found.boxes, difficult), found, difficult).max(1, initial=0)
    prefers_difficult = on_difficult > table.max(1, initial=0)
    table[prefers_difficult] = 0
    overlaps = _greedy_overlaps(table, ious, second_choice)
    excuse = np.maximum(in_crowd, np.where(prefers_difficult, on_difficult, 0))
    return overlaps, (overlaps == 0) & (excuse[:, None] >= ious)


def find_in_split(net: Network, split: Split) -> Iterator[tuple[int, Found]]:
    return run_split(net, split, detector_fit(net), finder(net, LOWEST, NMS))


def match_all(
    results: Iterable[tuple[int, Found]], split: Split, count: int, ious: Sequence[float], second_choice: bool = True
) -> Matches:
    """`count` is the number of classes."""
    parts = []
    truths = np.zeros(count, int)
    for i, found in results:
        overlaps, ignored = match(found, split.labels[i], split.ignored_boxes(i), ious, second_choice)
        parts.append((found.classes.astype(np.int32), found.scores, overlaps, ignored))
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


def class_keys(numbers: Iterable[int], names: list[str]) -> dict[int, str]:
    """A name for each class that no other has."""
    keys = {}
    taken = set()
    for number in numbers:
        name = name_of(names, number)
        keys[number] = f"{name} ({number})" if name in taken else name
        taken.add(name)
    return keys


def mean_ap(matches: Matches, names: list[str]) -> MeanAP:
    """From matches at COCO_IOUS."""
    ap50 = {}
    ap50_95 = {}
    objects = {}
    for number, key in class_keys(np.flatnonzero(matches.truths).tolist(), names).items():
        objects[key] = int(matches.truths[number])
        hits = [matches.of_class(number, level)[1] for level in range(len(COCO_IOUS))]
        by_iou = [average_precision(column, objects[key], COCO_RECALLS) for column in hits]
        ap50[key] = by_iou[0]
        ap50_95[key] = sum(by_iou) / len(by_iou)
    count = max(len(objects), 1)
    return MeanAP(matches.images, sum(ap50.values()) / count, sum(ap50_95.values()) / count, ap50, ap50_95, objects)


def measure_mean_ap(net: Network, split: Split) -> MeanAP:
    return mean_ap(match_split(net, split, COCO_IOUS), net.names)
