"""A detector's report: its best threshold, and at that threshold its scores by class and its mistakes."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.boxes import iou_table
from darknet_py.data.dataset import CLASS, Split
from darknet_py.errors import log
from darknet_py.inference.detector import Found
from darknet_py.inference.drawing import displayed
from darknet_py.inference.metrics.classes import class_keys, name_of
from darknet_py.inference.metrics.mean_ap import (
    COCO_IOUS,
    NO_TRUTH,
    Matches,
    MeanAP,
    assign,
    find_in_split,
    match,
    match_all,
    mean_ap,
    precision_envelope,
)
from darknet_py.inference.report.charts import Curve, confusion_chart, pr_chart, threshold_chart
from darknet_py.inference.report.tables import (
    NOTHING,
    Confusion,
    class_scores,
    confusion_records,
    image_name,
    write_report,
)
from darknet_py.inference.sheets import Mark, Tile, marked, resized, sheet
from darknet_py.network import Network
from darknet_py.network.class_names import class_count

IOU = COCO_IOUS[0]
THRESHOLDS = np.arange(1, 100) / 100
WORST = 12  # images
SIDE = 640  # pixels
MAX_NAMED = 30  # mistakes in one picture
RIGHT = 60, 170, 255  # blue and orange, which colour-blind readers can tell apart
WRONG = 255, 140, 0
IGNORED = 170, 170, 170


class Verdict(NamedTuple):
    """One image's detections above the threshold, against its truth."""

    image: int  # its place in the split
    found: Found
    is_true: Host  # for each detection
    is_false: Host  # for each detection. One that is ignored is neither
    is_missed: Host  # for each truth
    confusion: Confusion

    @property
    def mistakes(self) -> int:
        return int(self.is_false.sum() + self.is_missed.sum())


def _by_threshold(matches: Matches) -> dict[str, Host]:
    """Over all classes together, for each of THRESHOLDS. Where nothing is detected, there is no precision."""
    counts = ~matches.ignored[:, 0]
    answers = np.array([np.count_nonzero(counts & (matches.scores > thresh)) for thresh in THRESHOLDS.tolist()])
    true_so_far = np.concatenate([[0], np.cumsum(matches.overlaps[counts, 0] > 0)])
    right = true_so_far[answers]
    truths = max(matches.truths.sum(), 1)
    return {
        "precision": np.where(answers > 0, right / np.maximum(answers, 1), np.nan),
        "recall": right / truths,
        "F1": 2 * right / (answers + truths),
    }


def _judge(i: int, found: Found, split: Split, thresh: float) -> Verdict:
    kept = found.scores > thresh
    found = found._replace(boxes=found.boxes[kept], classes=found.classes[kept], scores=found.scores[kept])
    truths = split.labels[i]
    matched = match(found, truths, split.ignored_boxes(i), [IOU], second_choice=True)
    is_true = matched.truths[:, 0] != NO_TRUTH
    is_false = ~is_true & ~matched.ignored[:, 0]
    is_missed = ~np.isin(np.arange(len(truths)), matched.truths[:, 0])

    # A false detection that lies on a missed object is that object under the wrong name.
    missed = truths[is_missed]
    mistaken = assign(iou_table(found.boxes[is_false], missed), [IOU], second_choice=True)[:, 0]
    confusion = Counter((number, number) for number in found.classes[is_true].tolist())
    for answer, row in zip(found.classes[is_false].tolist(), mistaken.tolist(), strict=True):
        confusion[NOTHING if row == NO_TRUTH else int(missed[row, CLASS]), answer] += 1
    for row in np.setdiff1d(np.arange(len(missed)), mistaken):
        confusion[int(missed[row, CLASS]), NOTHING] += 1
    return Verdict(i, found, is_true, is_false, is_missed, confusion)


def _with_few_names(marks: list[Mark]) -> list[Mark]:
    """The mistakes go on top, and only they are named."""
    wrong = [mark for mark in marks if mark.colour == WRONG]
    others = [mark for mark in marks if mark.colour != WRONG]
    return [mark._replace(text="") for mark in others + wrong[MAX_NAMED:]] + wrong[:MAX_NAMED]


def _draw(verdict: Verdict, split: Split, names: list[str]) -> Image.Image:
    """The truth on the left, and the detections on the right."""
    truths = [Mark(box[:4], IGNORED, "") for box in split.ignored_boxes(verdict.image)]
    for box, is_missed in zip(split.labels[verdict.image], verdict.is_missed, strict=True):
        truths.append(Mark(box[:4], WRONG if is_missed else RIGHT, name_of(names, int(box[CLASS]))))
    found = verdict.found
    detections = []
    for i, box in enumerate(found.boxes):
        colour = RIGHT if verdict.is_true[i] else WRONG if verdict.is_false[i] else IGNORED
        detections.append(Mark(box, colour, f"{name_of(names, found.classes[i])} {found.scores[i]:.0%}"))
    image = resized(displayed(split.picture(verdict.image)), SIDE)
    name = Path(image_name(split, verdict.image)).name
    left = [name, f"Truth: {verdict.is_missed.sum()} missed (orange), {verdict.is_true.sum()} found (blue)"]
    right = ["", f"Detections: {verdict.is_false.sum()} false (orange), {verdict.is_true.sum()} true (blue)"]
    tiles = Tile(marked(image, _with_few_names(truths)), left), Tile(marked(image, _with_few_names(detections)), right)
    return sheet(tiles, columns=2)


def _pr_curve(matches: Matches, number: int, name: str, ap: float) -> Curve:
    """The upper envelope, whose area is the average precision. It drops to 0 where the recall ends."""
    envelope = precision_envelope(matches.hits(number))
    recalls = np.arange(len(envelope) + 1) / matches.truths[number]
    precisions = np.concatenate([envelope[:1] if len(envelope) else [0], envelope, [0]])
    return Curve(name, ap, np.append(recalls, recalls[-1]), precisions)


def report_detector(net: Network, split: Split, names: list[str], folder: Path) -> MeanAP:
    results = list(find_in_split(net, split))
    matches = match_all(results, split, class_count(net), COCO_IOUS)
    scores = mean_ap(matches, names)

    by_threshold = _by_threshold(matches)
    ties = np.flatnonzero(by_threshold["F1"] == by_threshold["F1"].max())
    best = ties[len(ties) // 2]  # the middle of a plateau leaves room on both sides
    thresh = float(THRESHOLDS[best])
    precision, recall, f1 = (float(np.nan_to_num(values[best])) for values in by_threshold.values())

    verdicts = [_judge(i, found, split, thresh) for i, found in results]
    confusion: Confusion = Counter()
    for verdict in verdicts:
        confusion.update(verdict.confusion)
    by_class = class_scores(confusion)
    scored = class_keys(np.flatnonzero(matches.truths).tolist(), names)  # the classes that have objects, and so an AP
    keys = class_keys(by_class, names) | scored
    worst = sorted((verdict for verdict in verdicts if verdict.mistakes), key=lambda verdict: -verdict.mistakes)[:WORST]

    rows: list[dict[str, Any]] = []
    for number, row in by_class.items():
        key = scored.get(number, "")
        rows.append({"class": keys[number], **row._asdict(), "ap50": scores.ap50.get(key)})
        rows[-1]["ap50_95"] = scores.ap50_95.get(key)
    record = {
        "images": scores.images,
        "map50": scores.map50,
        "map50_95": scores.map50_95,
        "threshold": thresh,
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "classes": rows,
        "confusion": confusion_records(confusion, keys),
        "worst": [
            {"file": image_name(split, v.image), "false": int(v.is_false.sum()), "missed": int(v.is_missed.sum())}
            for v in worst
        ],
    }

    curves = [_pr_curve(matches, number, key, scores.ap50[key]) for number, key in scored.items()]
    pictures: dict[str, bytes | Image.Image] = {
        "pr_curves.png": pr_chart(curves, f"mAP@0.5 {scores.map50:.1%}"),
        "f1.png": threshold_chart(THRESHOLDS, by_threshold, thresh, f"The best F1 is {f1:.3f}, at {thresh:.2f}"),
        "confusion.png": confusion_chart(confusion, keys, f"At threshold {thresh:.2f} and IoU 0.5", with_nothing=True),
    }
    for rank, verdict in enumerate(worst, 1):
        pictures[f"worst_{rank:02}.jpg"] = _draw(verdict, split, names)
    write_report(folder, record, pictures)
    log.info("The best F1 is %.3f, at --thresh %.2f: precision %.3f, recall %.3f.", f1, thresh, precision, recall)
    log.info("The report is in %s.", folder)
    return scores
