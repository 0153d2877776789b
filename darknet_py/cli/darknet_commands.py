"""Darknet's `classifier` and `partial` commands, and what its other commands share with them."""

import io
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from darknet_py.cfg import Section
from darknet_py.cli.common import open_network
from darknet_py.cli.sources import watch
from darknet_py.conversion.named import find_model
from darknet_py.data.lists import read_data_file
from darknet_py.data.video import Source
from darknet_py.errors import DarknetError
from darknet_py.files import write_new
from darknet_py.inference.classifier import classifier_fit, classify, predictions, scorer
from darknet_py.inference.metrics.accuracy import validate_classifier
from darknet_py.network import Network
from darknet_py.network.class_names import use_data_names
from darknet_py.network.parser import load_network
from darknet_py.network.weights import write_weights


def open_with_data(args: Namespace) -> tuple[Network, Section]:
    net = open_network(args)
    options = read_data_file(Path(args.data)) if args.data else Section("", Path(), 0)
    use_data_names(net, options)
    return net, options


def image_paths(args: Namespace) -> Iterator[str]:
    """The one that was given, or else those on stdin."""
    if args.image:
        yield args.image
        return
    while True:
        print("Enter Image Path: ", end="", flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        path = line.strip().lstrip("\ufeff")
        if path:
            yield path


def video_source(args: Namespace) -> Source:
    source: Source = args.video or args.camera
    return source


def print_time(path: str, start: float) -> None:
    print(f"{path}: Predicted in {1000 * (time.perf_counter() - start):f} milli-seconds.", flush=True)


def predict(args: Namespace) -> None:
    net, options = open_with_data(args)
    top = args.top or options.integer("top", 1, minimum=1)
    for path in image_paths(args):
        start = time.perf_counter()
        best = classify(net, path, top)
        print_time(path, start)
        print(*(f"{p.name}: {p.score:f}" for p in best), sep="\n", flush=True)


def demo(args: Namespace) -> None:
    net, options = open_with_data(args)
    top = args.top or options.integer("top", 1, minimum=1)
    start = time.perf_counter()
    for number, (_, scores, _) in enumerate(watch(net, video_source(args), classifier_fit(net), scorer(net)), 1):
        if not args.benchmark:
            print(*(f"{p.score:.1%}: {p.name}" for p in predictions(net, scores, top)), sep="\n")
        print(f"FPS: {number / (time.perf_counter() - start):.2f}", flush=True)


def valid(args: Namespace) -> None:
    net, options = open_with_data(args)
    top = options.integer("top", 1, minimum=1)
    result = validate_classifier(net, args.data, top)
    print(f"{result.images - 1}: top 1: {result.top1:f}, top {top}: {result.top5:f}")


def partial(args: Namespace) -> None:
    cfg, weights, _ = find_model(args.cfg, args.weights)
    net = load_network(cfg, weights, gpu=False)
    if not (args.layers.isdecimal() and 1 <= int(args.layers) <= len(net.layers)):
        raise DarknetError(f"the number of layers must be from 1 to {len(net.layers)}, not {args.layers}")
    file = io.BytesIO()
    write_weights(net, file, args.output, int(args.layers))
    write_new({Path(args.output): file.getbuffer()})
