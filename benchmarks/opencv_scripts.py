"""Scripts in the usual OpenCV style, timed from a decoded photo to its answers, with cv2.dnn and with ours.

python benchmarks/opencv_scripts.py PHOTO --yolo CFG WEIGHTS --ssd PROTOTXT CAFFEMODEL --classifier PROTOTXT CAFFEMODEL

Each script gets nothing but another `dnn` module, and the two must give the same answers. It needs OpenCV 4.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

import darknet_py.dnn

Answers = list[list[float]]  # a class, its score, and any box in pixels
Script = Callable[[Any], Answers]


def yolo(dnn: Any, cfg: str, weights: str, size: int) -> Script:
    net = dnn.readNet(weights, cfg)
    net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(dnn.DNN_TARGET_CPU)
    names = net.getLayerNames()
    outputs = [names[i - 1] for i in net.getUnconnectedOutLayers()]

    def script(image: Any) -> Answers:
        height, width = image.shape[:2]
        net.setInput(dnn.blobFromImage(image, 1 / 255, (size, size), swapRB=True, crop=False))
        boxes, confidences, classes = [], [], []
        for output in net.forward(outputs):
            for row in output[output[:, 4] > 0.3]:
                best = int(np.argmax(row[5:]))
                x, y, w, h = row[:4] * (width, height, width, height)
                boxes.append([x - w / 2, y - h / 2, w, h])
                confidences.append(float(row[5 + best]))
                classes.append(best)
        return [[classes[i], confidences[i], *boxes[i]] for i in dnn.NMSBoxes(boxes, confidences, 0.3, 0.4)]

    return script


def ssd(dnn: Any, prototxt: str, caffemodel: str, size: int) -> Script:
    net = dnn.readNetFromCaffe(prototxt, caffemodel)

    def script(image: Any) -> Answers:
        height, width = image.shape[:2]
        net.setInput(dnn.blobFromImage(image, 1.0, (size, size), (104.0, 177.0, 123.0)))
        detections = net.forward()
        found = []
        for i in range(detections.shape[2]):
            if detections[0, 0, i, 2] > 0.5:
                found.append([*detections[0, 0, i, 1:3], *detections[0, 0, i, 3:7] * (width, height, width, height)])
        return found

    return script


def classifier(dnn: Any, prototxt: str, caffemodel: str, size: int) -> Script:
    net = dnn.readNetFromCaffe(prototxt, caffemodel)

    def script(image: Any) -> Answers:
        net.setInput(dnn.blobFromImage(image, 1, (size, size), (104, 117, 123)))
        scores = net.forward().flatten()
        return [[i, scores[i]] for i in np.argsort(scores)[::-1][:5]]

    return script


SCRIPTS = {"yolo": (yolo, (320, 416)), "ssd": (ssd, (300, 400)), "classifier": (classifier, (227, 320))}


def milliseconds(scripts: list[Script], image: Any, seconds: float, clock: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, with a pause for the other's threads to stop spinning."""
    times: list[list[float]] = [[] for _ in scripts]
    for _ in range(3):
        for script, own in zip(scripts, times, strict=True):
            time.sleep(0.1)
            end = time.perf_counter() + seconds / 3
            while time.perf_counter() < end:
                start = clock()
                script(image)
                own.append(clock() - start)
    return [1000 * statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo")
    for name in SCRIPTS:
        parser.add_argument(f"--{name}", nargs=2, metavar=("TEXT", "WEIGHTS"), action="append", default=[])
    parser.add_argument("--seconds", type=float, default=1.5, help="for each script, size and module")
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, for a machine that is busy")
    args = parser.parse_args()
    if args.cpu_time:
        cv2.setNumThreads(1)
        darknet_py.set_threads(1)
    clock = time.process_time if args.cpu_time else time.perf_counter
    image = cv2.imread(args.photo)
    print("| script | size | answers | largest difference | OpenCV, ms | ours, ms | speed-up |\n" + "|---" * 7 + "|")
    for name, (make, sizes) in SCRIPTS.items():
        for text, weights in getattr(args, name):
            for size in sizes:
                scripts = [make(dnn, text, weights, size) for dnn in (cv2.dnn, darknet_py.dnn)]
                theirs, ours = (np.array(script(image), float) for script in scripts)
                np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-2)
                slow, fast = milliseconds(scripts, image, args.seconds, clock)
                agreement = f"{len(ours)} | {abs(ours - theirs).max(initial=0):.1e}"
                print(f"| {name} | {size} | {agreement} | {slow:.1f} | {fast:.1f} | {slow / fast:.2f} |", flush=True)


if __name__ == "__main__":
    main()
