"""Times whole jobs: python benchmarks/pipelines.py DETECTION_DATA

The argument is a .data file or a folder with JPEG images and their boxes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import darknet_py as dn
from darknet_py.boxes import pad_boxes
from darknet_py.data.dataset import Split
from darknet_py.data.reader import read_box_dataset
from darknet_py.device.threads import get_threads

RUN = [sys.executable, str(Path(__file__).parents[1] / "run.py")]


def median(work: Callable[[], object], runs: int = 5) -> float:
    """In milliseconds, after a run to warm up."""
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def report(work: str, ours: float, against: str, theirs: float) -> None:
    print(f"| {work} | {ours:,.1f} | {against} | {theirs:,.1f} | {theirs / ours:.2f}x |", flush=True)


def training(cfg: str, batch: int, data: Path, truth: Any, folder: Path) -> None:
    seconds: list[float] = []
    dn.train(cfg, data=data, out=folder, batch=batch, max_batches=14, callback=lambda _, u: seconds.append(u.seconds))
    net = dn.load_network(cfg, train=True)
    x, net.solver.subdivisions = np.random.default_rng(0).random((batch, 3, net.shape.h, net.shape.w), np.float32), 1
    ours = 1000 * statistics.mean(seconds[4:])
    report(
        f"`train` {Path(cfg).stem} on JPEG files, batch {batch}",
        ours,
        "our step on arrays",
        median(lambda: dn.train_batch(net, x, truth), 9),
    )


def detection(cfg: str, weights: Path, files: list[str]) -> None:
    import cv2

    net = dn.load_network(cfg, weights)
    cv2.setNumThreads(get_threads())
    theirs = cv2.dnn.DetectionModel(str(weights), str(net.section.path))
    theirs.setInputParams(1 / 255, (net.shape.w, net.shape.h), swapRB=True)
    ours = median(lambda: [dn.detect(net, file) for file in files]) / len(files)
    peer = median(lambda: [theirs.detect(cv2.imread(file), 0.25, 0.45) for file in files]) / len(files)
    report(f"`detect` {Path(cfg).stem}, JPEG file to boxes", ours, "OpenCV 4", peer)


def processes(image: str, folder: Path) -> None:
    def run(*words: object, **environment: str) -> None:
        subprocess.run(list(map(str, words)), env=os.environ | environment, check=True, capture_output=True)

    dn.save_weights(dn.load_network("darknet19"), weights := folder / "darknet19.weights")
    classify = *RUN, "classify", "darknet19", weights, image
    report(
        "`classify` darknet19, whole process",
        median(lambda: run(*classify)),
        "`import torch`",
        median(lambda: run(sys.executable, "-c", "import torch")),
    )
    train = *RUN, "train", "yolov4-tiny", "--max-batches", 1, "--batch", 2, "--size", 96, "--out", folder
    for name, words in (("`classify` darknet19", classify), ("`train` yolov4-tiny, one update", train)):
        start = time.perf_counter()
        run(*words, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))
        print(
            f"| {name}, with an empty compile cache | {1000 * (time.perf_counter() - start):,.0f} | | | |", flush=True
        )


def resizing() -> None:
    net, rng, firsts, steady = dn.load_network("yolov4-tiny"), np.random.default_rng(0), [], []
    for w, h in ((416, 416), (448, 384), (320, 320), (512, 416), (352, 288), (608, 608), (384, 480), (416, 256)):
        x, start = rng.random((1, 3, h, w), np.float32), time.perf_counter()
        dn.resize_network(net, w, h)
        dn.network_predict(net, x)
        firsts.append(1000 * (time.perf_counter() - start))
        steady.append(median(lambda: dn.network_predict(net, x)))  # noqa: B023
    report(
        "yolov4-tiny, a pass at each of 7 new sizes",
        statistics.mean(steady[1:]),
        "the resize and the first pass",
        statistics.mean(firsts[1:]),
    )


def class_folders(images: Split, folder: Path) -> Path:
    for i in range(images.size):
        (folder / str(i % 2)).mkdir(parents=True, exist_ok=True)
        (folder / str(i % 2) / f"{i}.jpg").symlink_to(Path(str(images.picture(i))).absolute())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--detector", nargs=2, metavar=("CFG", "WEIGHTS"), help="a trained one to time as well")
    args = parser.parse_args()
    images = read_box_dataset(args.data, training=True).train
    assert images
    files = [str(images.picture(i)) for i in range(min(20, images.size))]
    print("| work | ms | against | ms | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        training("alexnet", 128, class_folders(images, folder / "classes"), np.eye(1000)[:128], folder)
        fitted = folder / "fitted" / "yolov4-tiny.cfg"
        fitted.parent.mkdir()
        dn.new_cfg("yolov4-tiny", args.data, fitted)
        training(str(fitted), 8, args.data, pad_boxes(list(images.labels[:8])), folder)
        dn.save_weights(dn.load_network("yolov4-tiny"), folder / "fresh.weights")
        for cfg, weights in [("yolov4-tiny", folder / "fresh.weights")] + [args.detector] * bool(args.detector):
            detection(cfg, Path(weights), files)
        resizing()
        processes(files[0], folder)


if __name__ == "__main__":
    main()
