from argparse import Namespace

from darknet_py.cli.common import open_network, print_json, print_table
from darknet_py.inference.accuracy import Accuracy
from darknet_py.inference.classifier import class_name
from darknet_py.inference.valid import validate
from darknet_py.network import Network

MATRIX_CLASSES = 25  # with more, the matrix would not fit a screen


def _print_accuracy(net: Network, result: Accuracy) -> None:
    print(f"{result.images} images: top-1 {result.top1:.2%}, top-5 {result.top5:.2%}\n")
    classes = sorted({i for pair in result.confusion for i in pair})
    if len(classes) <= MATRIX_CLASSES:
        rows = [[f"{i} {class_name(net, i)}", *(result.confusion[i, j] or "." for j in classes)] for i in classes]
        print_table([["true \\ best", *classes], *rows])
    else:
        mistakes = [
            (class_name(net, i), class_name(net, j), n) for (i, j), n in result.confusion.most_common() if i != j
        ]
        print_table([("true", "mistaken for", "images"), *mistakes[:MATRIX_CLASSES]], left=(0, 1))


def valid(args: Namespace) -> None:
    """Score weights on a data set."""
    net = open_network(args)
    result = validate(net, args.data)
    if args.json:
        print_json({"images": result.images, "top1": result.top1, "top5": result.top5})
    else:
        _print_accuracy(net, result)
