from argparse import Namespace

from darknet_py.cli.common import open_network, print_json, print_table
from darknet_py.inference.metrics.accuracy import Accuracy
from darknet_py.inference.metrics.classes import name_of
from darknet_py.inference.metrics.mean_ap import MeanAP
from darknet_py.inference.metrics.validate import evaluate

TABLE_ONLY = "confusion", "ap50_95", "objects"  # fields that --json leaves out
MATRIX_CLASSES = 25  # with more, the matrix would not fit a screen


def _print_accuracy(names: list[str], result: Accuracy) -> None:
    print(f"{result.images} images: top-1 {result.top1:.2%}, top-5 {result.top5:.2%}\n")
    classes = sorted({i for pair in result.confusion for i in pair})
    rows: list[list[object]] = []
    if len(classes) <= MATRIX_CLASSES:
        for true in classes:
            counts = [result.confusion[true, predicted] or "." for predicted in classes]
            rows.append([f"{true} {name_of(names, true)}", *counts])
        print_table([["true \\ best", *classes], *rows])
        return
    for (true, predicted), count in result.confusion.most_common():
        if true != predicted:
            rows.append([name_of(names, true), name_of(names, predicted), count])
    print_table([("true", "mistaken for", "images"), *rows[:MATRIX_CLASSES]], left=(0, 1))


def _print_mean_ap(result: MeanAP) -> None:
    print(f"{result.images} images: mAP@0.5 {result.map50:.2%}, mAP@0.5:0.95 {result.map50_95:.2%}\n")
    rows = [(name, n, f"{result.ap50[name]:.2%}", f"{result.ap50_95[name]:.2%}") for name, n in result.objects.items()]
    print_table([("class", "objects", "AP@0.5", "AP@0.5:0.95"), *rows])


def valid(args: Namespace) -> None:
    """Score weights on a data set."""
    net = open_network(args)
    result, names = evaluate(net, args.data, args.out)
    if args.json:
        print_json({key: value for key, value in result._asdict().items() if key not in TABLE_ONLY})
    elif isinstance(result, Accuracy):
        _print_accuracy(names, result)
    elif isinstance(result, MeanAP):
        _print_mean_ap(result)
    else:
        (unit, count), *scores = result._asdict().items()  # the first field counts what was scored
        print(f"{count} {unit}:", ", ".join(f"{name} {value:.4g}" for name, value in scores))
