"""Darknet's `detector map`, `recall`, `valid` and `calc_anchors`, which go through a data set."""

import json
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from darknet_py.boxes import iou_table
from darknet_py.cli.darknet_detector import open_detector
from darknet_py.data.outputs import file_name_for, make_folder, make_way, write_text
from darknet_py.data.reader import read_box_dataset, read_pictures, validation_split
from darknet_py.errors import DarknetError
from darknet_py.inference.batches import readable, run_images, run_split
from darknet_py.inference.classifier import class_name
from darknet_py.inference.detector import NMS, Detection, Found, detections, detector_fit, finder
from darknet_py.inference.metrics.mean_ap import average_precision, match_split
from darknet_py.inference.metrics.validate import detector_split
from darknet_py.network import Network
from darknet_py.training.anchors import box_sizes, fit_anchors, mean_iou

COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
LOWEST = 0.001  # score that `valid` and `recall` count
RECALL_NMS = 0.4
RECALL_IOU = 0.5
MAX_CLUSTERS = 1024
MAX_GRID = 32  # a width up to this counts cells, as [region]'s anchors do, and not pixels


def _write(path: Path, text: str) -> None:
    make_way(path)
    write_text(path, text)


def mean_precision(args: Namespace) -> None:
    net, options = open_detector(args)
    iou = np.nextafter(args.iou_thresh, 1)  # Darknet wants an overlap above the threshold, and COCO one that reaches it
    matches = match_split(net, detector_split(net, args.data), [iou], second_choice=False)
    hits = matches.overlaps[:, 0] > 0
    confident = matches.scores > args.thresh
    truths = matches.truths.sum()
    print(f" detections_count = {len(hits)}, unique_truth_count = {truths}  ")
    aps = []
    for i, count in enumerate(matches.truths[: options.integer("classes", len(matches.truths), minimum=1)]):
        own = matches.by_class[i]
        aps.append(average_precision(hits[own], count, args.points))
        false, true = np.bincount(hits[own[confident[own]]], minlength=2)
        print(f"class_id = {i}, name = {class_name(net, i)}, ap = {aps[-1]:.2%}   \t (TP = {true}, FP = {false}) ")
    false, true = np.bincount(hits[confident], minlength=2)
    detections = max(int(true + false), 1)
    precision = true / detections
    recall = true / max(truths, 1)
    f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    average_iou = matches.overlaps[confident].sum() / detections
    start = f" for conf_thresh = {args.thresh:.2f}"
    print(f"\n{start}, precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} ")
    print(f"{start}, TP = {true}, FP = {false}, FN = {truths - true}, average IoU = {100 * average_iou:.2f} % ")
    method = f"{args.points} Recall-points" if args.points else "Area-Under-Curve for each unique Recall"
    mean = np.mean(aps)
    print(f"\n IoU threshold = {100 * args.iou_thresh:2.0f} %, used {method} ")
    print(f" mean average precision (mAP@{args.iou_thresh:.2f}) = {mean:f}, or {100 * mean:.2f} % ")


def proposal_recall(args: Namespace) -> None:
    """After each image, the share of the objects so far that a box of any class covers."""
    net, _ = open_detector(args)
    split = detector_split(net, args.data)
    read = finder(net, LOWEST, RECALL_NMS, agnostic=True)
    proposals = covered = objects = 0
    iou_sum = 0.0
    for count, (i, found) in enumerate(run_split(net, split, detector_fit(net), read), 1):
        best = iou_table(found.boxes, split.labels[i]).max(0, initial=0)  # for each object
        proposals += len(found.boxes)
        covered += int((best > RECALL_IOU).sum())
        objects += len(best)
        iou_sum += float(best.sum())
        shares = f"IOU: {iou_sum / max(objects, 1):.2%}\tRecall:{covered / max(objects, 1):.2%}"
        print(f"{i:5} {covered:5} {objects:5}\tRPs/Img: {proposals / count:.2f}\t{shares}")


def _edges(d: Detection, found: Found) -> tuple[float, float, float, float]:
    """Left, top, right and bottom, within the image."""
    left, top, width, height = d.box
    return max(left, 0), max(top, 0), min(left + width, found.width), min(top + height, found.height)


def _write_coco(net: Network, results: Iterable[tuple[str, Found]], path: Path) -> None:
    classes = net.heads[0].classes
    ids = COCO_IDS if classes == len(COCO_IDS) else range(1, classes + 1)
    records = []
    for stem, found in results:
        number = re.search(r"\d+$", stem)
        image_id = int(number[0]) if number else stem
        for d in detections(net, found):
            left, top, right, bottom = _edges(d, found)
            box = [left, top, right - left, bottom - top]
            records.append({"image_id": image_id, "category_id": ids[d.class_id], "bbox": box, "score": d.score})
    _write(path, json.dumps(records))


def _write_voc(net: Network, results: Iterable[tuple[str, Found]], folder: Path, prefix: str) -> None:
    """A file for each class. VOC counts pixels from 1."""
    names = [f"{prefix}{file_name_for(class_name(net, i))}.txt" for i in range(net.heads[0].classes)]
    lines = defaultdict[str, list[str]](list)
    for stem, found in results:
        for d in detections(net, found):
            left, top, right, bottom = _edges(d, found)
            right = min(right + 1, found.width)
            bottom = min(bottom + 1, found.height)
            lines[names[d.class_id]].append(f"{stem} {d.score:f} {left + 1:f} {top + 1:f} {right:f} {bottom:f}\n")
    for name in names:
        _write(folder / name, "".join(lines[name]))


def write_results(args: Namespace) -> None:
    """Every detection in the validation images, as PASCAL VOC's or COCO's tools read them."""
    net, options = open_detector(args)
    is_coco = options.choice("eval", "voc", {"voc": False, "coco": True})
    files = validation_split(read_pictures(args.data, training=False)).files() or []
    folder = options.output_folder("results") or Path("results")
    make_folder(folder)
    answers = run_images(net, files, len(files), detector_fit(net), finder(net, LOWEST, NMS))
    results = ((Path(files[i]).stem, found) for i, found in readable(answers))
    if is_coco:
        _write_coco(net, results, folder / f"{args.out or 'coco_results'}.json")
    else:
        _write_voc(net, results, folder, args.out or "comp4_det_test_")


def calc_anchors(args: Namespace) -> None:
    data = read_box_dataset(args.data, training=True)
    if not data.train or not 1 <= args.num_of_clusters <= MAX_CLUSTERS or min(args.width, args.height) < 1:
        raise DarknetError(
            f"anchors need training images, a width and height above 0, and 1 to {MAX_CLUSTERS} clusters"
        )
    sizes = box_sizes(data.train, args.width, args.height, "stretch")
    anchors = fit_anchors(sizes, args.num_of_clusters)
    iou = mean_iou(sizes, anchors)
    classes = np.concatenate(list(data.train.labels))[:, 4].astype(int)
    counters = "counters_per_class = " + ", ".join(map(str, np.bincount(classes, minlength=data.classes)))
    style = "3.0f" if args.width > MAX_GRID else ".4f"
    pairs = ", ".join(f"{w:{style}},{h:{style}}" for w, h in anchors)
    print(f"{counters}\n\n avg IoU = {100 * iou:.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {pairs}")
    _write(Path("counters_per_class.txt"), counters)
    _write(Path("anchors.txt"), pairs)
