"""Darknet's `train`, `classifier` and `partial` commands, with the lines and files that scripts expect of them."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from darknet_py.cfg import Section
from darknet_py.cli.common import open_network
from darknet_py.conversion.named import find_model
from darknet_py.data.lists import data_names, read_data_file
from darknet_py.errors import DarknetError
from darknet_py.inference.classifier import classify
from darknet_py.inference.metrics.accuracy import validate_classifier
from darknet_py.network import Network
from darknet_py.network.parser import load_network
from darknet_py.network.weights import save_weights
from darknet_py.training import run
from darknet_py.training.tasks.task import Update


def open_with_data(args: Namespace) -> tuple[Network, Section]:
    net, options = open_network(args), read_data_file(Path(args.data)) if args.data else Section("", Path(), 0)
    net.names = data_names(options, "names", "labels") or net.names
    return net, options


def image_paths(args: Namespace) -> Iterator[str]:
    """The one that was given, or else those on stdin."""
    if args.image:
        yield args.image
        return
    while True:
        print("Enter Image Path: ", end="", flush=True)
        if not (line := sys.stdin.readline()):
            return
        if path := line.strip().lstrip("\ufeff"):
            yield path


def train(args: Namespace) -> None:
    def report(net: Network, u: Update) -> None:
        hours = -1 if u.seconds_left is None else u.seconds_left / 3600  # Darknet starts with -1 too
        losses = f"{u.loss:f}, {u.average:f} avg loss, {u.rate:f} rate"
        print(f" {u.number}: {losses}, {u.seconds:f} seconds, {net.seen} images, {hours:f} hours left", flush=True)
        if "map50" in u.metrics:
            print(f" mean_average_precision (mAP@0.50) = {u.metrics['map50']:f} ")
        net.solver.snapshot = net.solver.snapshot or (1000 if net.solver.max_batches < 10_000 else 10_000)

    options = {"data": args.data, "gpu": args.gpu, "device": args.device}
    run.train(args.cfg, args.weights, keep_seen=not args.clear, callback=report, **options)


def predict(args: Namespace) -> None:
    net, options = open_with_data(args)
    for path in image_paths(args):
        start = time.perf_counter()
        best = classify(net, path, args.top or options.integer("top", 1, minimum=1))
        print(f"{path}: Predicted in {1000 * (time.perf_counter() - start):f} milli-seconds.")
        print(*(f"{p.name}: {p.score:f}" for p in best), sep="\n", flush=True)


def valid(args: Namespace) -> None:
    net, options = open_with_data(args)
    top = options.integer("top", 1, minimum=1)
    result = validate_classifier(net, args.data, top)
    print(f"{result.images - 1}: top 1: {result.top1:f}, top {top}: {result.top5:f}")


def partial(args: Namespace) -> None:
    args.cfg, args.weights, _ = find_model(args.cfg, args.weights)
    net = load_network(args.cfg, args.weights, gpu=False)
    if not (args.layers.isdecimal() and 1 <= int(args.layers) <= len(net.layers)):
        raise DarknetError(f"the number of layers must be from 1 to {len(net.layers)}, not {args.layers}")
    if Path(args.output).exists() and any(
        Path(args.output).samefile(path) for path in (args.weights, net.section.path)
    ):
        raise DarknetError(f"{args.output} is one of the inputs, and would be lost. Give another name")
    save_weights(net, args.output, int(args.layers))
