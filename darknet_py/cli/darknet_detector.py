"""Darknet's `detector test` and `detector demo`, with the lines and files that scripts expect of them."""

import json
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.cfg import Section
from darknet_py.cli.darknet_commands import image_paths, open_with_data, print_time, video_source
from darknet_py.cli.detect import explain_nothing, label_text
from darknet_py.cli.sources import watch
from darknet_py.data.outputs import make_folder, make_way, refuse_foreign, write_jpeg, write_text
from darknet_py.data.video import is_file, source_name
from darknet_py.errors import DarknetError, log
from darknet_py.files import write_keeping
from darknet_py.inference.batches import run_image
from darknet_py.inference.classifier import class_name
from darknet_py.inference.detector import Detection, Found, detections, detector_fit, finder
from darknet_py.inference.drawing import draw_detections
from darknet_py.layers.region import RegionLayer
from darknet_py.network import Network, require

PREDICTIONS = Path("predictions.jpg")
HIDDEN = "dont_show"  # a class whose name starts so is neither printed nor drawn


def open_detector(args: Namespace) -> tuple[Network, Section]:
    net, options = open_with_data(args)
    require(net, "detector")
    if args.letterbox:
        net.letter_box = True
    for l in net.heads:
        if isinstance(l, RegionLayer) and l.hier_thresh is not None and "hier" in args:
            l.hier_thresh = args.hier
    return net, options


def _visible(net: Network, found: Found) -> Found:
    shown = np.array([not class_name(net, i).startswith(HIDDEN) for i in found.classes], bool)
    return found._replace(boxes=found.boxes[shown], classes=found.classes[shown], scores=found.scores[shown])


def _print_objects(objects: list[Detection], extended: bool) -> None:
    for _, name, score, (left, top, width, height) in sorted(objects, key=lambda d: d.box[0]):
        box = f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {width:4.0f}   height: {height:4.0f})"
        print(f"{name}: {score:.0%}{box if extended else ''}", flush=True)


def _records(found: Found, objects: list[Detection]) -> list[dict[str, Any]]:
    records = []
    for d, (x, y, w, h) in zip(objects, found.boxes.tolist(), strict=True):
        place = {"center_x": x, "center_y": y, "width": w, "height": h}
        records.append({"class_id": d.class_id, "name": d.name, "relative_coordinates": place, "confidence": d.score})
    return records


def _output_path(name: str | None) -> Path | None:
    """A file that the user named. It is checked before the work, whose results would otherwise be lost."""
    if not name:
        return None
    refuse_foreign(Path(name))
    make_folder(Path(name).parent)
    return Path(name)


def _is_same_file(path: Path, other: str) -> bool:
    return path.exists() and Path(other).exists() and path.samefile(other)


def _save_predictions(image: str, objects: list[Detection]) -> None:
    if _is_same_file(PREDICTIONS, image):
        log.warning("%s is the input, so no picture is written.", PREDICTIONS)
        return
    make_way(PREDICTIONS)
    write_jpeg(PREDICTIONS, draw_detections(image, objects))


def test(args: Namespace) -> None:
    json_path = _output_path(args.out)
    net, _ = open_detector(args)
    read = finder(net, args.thresh, args.nms)
    frames = list[dict[str, Any]]()
    try:
        for path in image_paths(args):
            start = time.perf_counter()
            found = run_image(net, path, detector_fit(net), read)
            print_time(path, start)
            shown = _visible(net, found)
            objects = detections(net, shown)
            _print_objects(objects, args.ext_output)
            explain_nothing(path, found.best, args.thresh)
            if json_path:
                frames.append({"frame_id": len(frames) + 1, "filename": path, "objects": _records(shown, objects)})
            if args.save_labels:
                write_keeping(Path(path).with_suffix(".txt"), label_text(found))
            _save_predictions(path, objects)
    finally:  # the images before a bad one keep their results
        if json_path and frames:
            write_text(json_path, json.dumps(frames, indent=1))


def demo(args: Namespace) -> None:
    source = video_source(args)
    target = _output_path(args.out_filename)
    json_path = _output_path(args.json_file_output)
    if target and is_file(source) and _is_same_file(target, str(source)):
        raise DarknetError(f"{target} is the input, and would be lost. Give another name")
    if args.prefix:
        make_folder(Path(f"{args.prefix}_").parent)
    net, _ = open_detector(args)
    frames = list[dict[str, Any]]()
    best = 0.0
    start = time.perf_counter()
    try:
        with closing(watch(net, source, detector_fit(net), finder(net, args.thresh, args.nms), target)) as results:
            for number, (pixels, found, record) in enumerate(results, 1):
                shown = _visible(net, found)
                objects = detections(net, shown)
                best = max(best, found.best)
                print("Objects:\n")
                if not args.benchmark:
                    _print_objects(objects, args.ext_output)
                if json_path:
                    frames.append({"frame_id": number, "objects": _records(shown, objects)})
                if record or args.prefix:
                    drawing = draw_detections(pixels, [] if args.dontdraw_bbox else objects)
                    if record:
                        record(drawing)
                    if args.prefix:
                        write_jpeg(Path(f"{args.prefix}_{number:08}.jpg"), drawing)
                seconds = time.perf_counter() - start
                print(f"\nFPS:{number / seconds:.1f} \t AVG_FPS:{number / seconds:.1f}", flush=True)
                if 0 < args.time_limit_sec < seconds:
                    break
    finally:  # Ctrl-C is how a camera's run ends
        if json_path and frames:
            write_text(json_path, json.dumps(frames, indent=1))
    explain_nothing(source_name(source), best, args.thresh)
