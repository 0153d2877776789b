"""Darknet's `detector` commands, with the lines and files that scripts expect of them."""

import json
import re
import time
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.cfg import Section
from darknet_py.cli.darknet_commands import image_paths, open_with_data
from darknet_py.cli.detect import explain_nothing, label_text, save_picture, watch
from darknet_py.data.images import complain
from darknet_py.data.lists import split_lists
from darknet_py.data.reader import read_box_dataset
from darknet_py.errors import DarknetError
from darknet_py.files import replacing, reporting, write_keeping
from darknet_py.inference.batches import readable, run_image, run_images
from darknet_py.inference.classifier import class_name
from darknet_py.inference.detector import NMS, Detection, Found, detections, detector_fit, finder
from darknet_py.inference.metrics.mean_ap import average_precision, match_split
from darknet_py.inference.metrics.validate import detector_split
from darknet_py.layers.region import RegionLayer
from darknet_py.network import Network, require
from darknet_py.training.anchors import box_sizes, fit_anchors

COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def _open(args: Namespace) -> tuple[Network, Section]:
    net, options = open_with_data(args)
    require(net, "detector")
    net.letter_box |= bool(args.letterbox)
    for l in net.heads:
        if isinstance(l, RegionLayer) and l.hier_thresh is not None:
            l.hier_thresh = getattr(args, "hier", l.hier_thresh)
    return net, options


def _write(path: Path, data: bytes, *inputs: str) -> None:
    if path.exists() and any(path.samefile(name) for name in inputs if name and Path(name).exists()):
        raise DarknetError(f"{path} is one of the inputs, and would be lost. Give another name")
    with replacing(path) as file:
        file.write(data)


def _print_objects(objects: list[Detection], extended: bool) -> None:
    for d in sorted(objects, key=lambda d: d.box[0]):
        box = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})".format(*d.box)
        print(f"{d.name}: {d.score:.0%}{box * extended}", flush=True)


def _records(found: Found, objects: list[Detection]) -> list[dict[str, Any]]:
    places = [dict(zip(("center_x", "center_y", "width", "height"), box, strict=True)) for box in found.boxes.tolist()]
    return [
        {"class_id": d.class_id, "name": d.name, "relative_coordinates": place, "confidence": d.score}
        for d, place in zip(objects, places, strict=True)
    ]


def test(args: Namespace) -> None:
    (net, _), frames, picture = _open(args), list[dict[str, Any]](), Path("predictions.jpg")
    try:
        for path in image_paths(args):
            start = time.perf_counter()
            found = run_image(net, path, detector_fit(net), finder(net, args.thresh, NMS))
            print(f"{path}: Predicted in {1000 * (time.perf_counter() - start):f} milli-seconds.", flush=True)
            _print_objects(objects := detections(net, found), args.ext_output)
            explain_nothing(path, found, args.thresh)
            if not (picture.exists() and picture.samefile(path)):
                save_picture(path, objects, picture)
            if args.save_labels:
                write_keeping(Path(path).with_suffix(".txt"), label_text(found))
            if args.out:
                frames.append({"frame_id": len(frames) + 1, "filename": path, "objects": _records(found, objects)})
    finally:
        if frames:
            inputs = args.data, args.cfg, args.weights, args.image
            _write(Path(args.out), json.dumps(frames, indent=1).encode(), *inputs)


def demo(args: Namespace) -> None:
    (net, _), target, start = _open(args), args.out_filename and Path(args.out_filename), time.perf_counter()
    if target and target.resolve() == Path(args.video).resolve():
        raise DarknetError(f"{target} is the input, and would be lost. Give another name")
    for number, found in enumerate(watch(net, args, args.video, target), 1):
        print("Objects:\n")
        _print_objects(detections(net, found), args.ext_output)
        speed = number / (time.perf_counter() - start)
        print(f"\nFPS:{speed:.1f} \t AVG_FPS:{speed:.1f}")


def mean_precision(args: Namespace) -> None:
    net, options = _open(args)
    m = match_split(net, detector_split(net, args.data), [np.nextafter(args.iou_thresh, 1)], second_choice=False)
    hits, sure, aps = m.overlaps[:, 0] > 0, m.scores > args.thresh, []
    print(f" detections_count = {len(hits)}, unique_truth_count = {m.truths.sum()}  ")
    for i, truths in enumerate(m.truths[: options.integer("classes", len(m.truths), minimum=1)]):
        aps.append(average_precision(hits[m.classes == i], truths, args.points))
        counts = "(TP = {1}, FP = {0})".format(*np.bincount(hits[sure & (m.classes == i)], minlength=2))
        print(f"class_id = {i}, name = {class_name(net, i)}, ap = {aps[-1]:.2%}   \t {counts} ")
    (false, true), start, mean = (
        np.bincount(hits[sure], minlength=2),
        f" for conf_thresh = {args.thresh:.2f}",
        np.mean(aps),
    )
    precision, recall = true / max(true + false, 1), true / max(m.truths.sum(), 1)
    f1, overlap = 2 * precision * recall / max(precision + recall, 1e-9), m.overlaps[sure].sum() / max(true + false, 1)
    print(f"\n{start}, precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} ")
    print(f"{start}, TP = {true}, FP = {false}, FN = {m.truths.sum() - true}, average IoU = {100 * overlap:.2f} % ")
    method = f"{args.points} Recall-points" if args.points else "Area-Under-Curve for each unique Recall"
    print(f"\n IoU threshold = {100 * args.iou_thresh:2.0f} %, used {method} ")
    print(f" mean average precision (mAP@{args.iou_thresh:.2f}) = {mean:f}, or {100 * mean:.2f} % ")


def write_results(args: Namespace) -> None:
    """Every detection in the validation images, as PASCAL VOC's or COCO's tools read them."""
    net, options = _open(args)
    coco, folder = (
        options.choice("eval", "voc", {"voc": False, "coco": True}),
        options.file("results") or Path("results"),
    )
    train, files = split_lists(options, False, problems := list[str]())
    complain(problems)
    files, records, lines = files or train, [], defaultdict[int, list[str]](list)
    with reporting(folder, "write to"):
        folder.mkdir(parents=True, exist_ok=True)
    ids = COCO_IDS if net.heads[0].classes == len(COCO_IDS) else range(1, 1 + net.heads[0].classes)
    for i, found in readable(run_images(net, files, len(files), detector_fit(net), finder(net, 0.001, NMS))):
        stem = Path(files[i]).stem
        for class_id, _, score, (x, y, w, h) in detections(net, found):
            left, top, right, bottom = max(x, 0), max(y, 0), min(x + w, found.width), min(y + h, found.height)
            if coco:
                number, box = re.search(r"\d+$", stem), [left, top, right - left, bottom - top]
                image = int(number[0]) if number else stem
                records.append({"image_id": image, "category_id": ids[class_id], "bbox": box, "score": score})
            else:  # VOC counts pixels from 1
                edges = left + 1, top + 1, min(right + 1, found.width), min(bottom + 1, found.height)
                lines[class_id].append("{} {:f} {:f} {:f} {:f} {:f}\n".format(stem, score, *edges))
    if coco:
        _write(folder / f"{args.out or 'coco_results'}.json", json.dumps(records).encode())
    for i in range(0 if coco else len(ids)):
        name = re.sub(r"[^\w .-]", "_", class_name(net, i))
        _write(folder / f"{args.out or 'comp4_det_test_'}{name}.txt", "".join(lines[i]).encode(errors="replace"))


def calc_anchors(args: Namespace) -> None:
    data = read_box_dataset(args.data, training=True)
    if not data.train or not 1 <= args.num_of_clusters <= 1024 or min(args.width, args.height) < 1:
        raise DarknetError("anchors need training images, a width and height above 0, and 1 to 1024 clusters")
    anchors, overlap = fit_anchors(box_sizes(data.train, args.width, args.height, "stretch"), args.num_of_clusters)
    counts = np.bincount(np.concatenate(list(data.train.labels))[:, 4].astype(int), minlength=data.classes)
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    pairs = ", ".join(("{:3.0f},{:3.0f}" if args.width > 32 else "{:.4f},{:.4f}").format(*pair) for pair in anchors)
    _write(Path("counters_per_class.txt"), counters.encode())
    _write(Path("anchors.txt"), pairs.encode())
    print(f"{counters}\n\n avg IoU = {100 * overlap:.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {pairs}")
