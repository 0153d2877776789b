from argparse import Namespace

from darknet_py.training.template import new_cfg


def new(args: Namespace) -> None:
    """Write a cfg that fits a data set: classes, filters, anchors and schedule."""
    options = {name: getattr(args, name) for name in ("size", "batch", "max_batches", "epochs", "lr", "freeze")}
    new_cfg(args.template, args.data, args.out, set=dict(args.set or ()), **options)
    print(args.out)
