"""Darknet's `train` commands, with the progress lines that scripts parse."""

import contextlib
from argparse import Namespace
from pathlib import Path

from darknet_py.cfg import Section, read_cfg, read_sections
from darknet_py.data.lists import named_file
from darknet_py.errors import DarknetError
from darknet_py.files import read_lines
from darknet_py.network import Network
from darknet_py.training import run
from darknet_py.training.batch import BATCH
from darknet_py.training.tasks.task import Update

MIN_INTERVAL = 100  # updates between validations under -mAP_epochs, as in Darknet


def _data_options(args: Namespace) -> Section:
    """Empty unless DATA is a .data file. Training itself reports what is wrong with one."""
    if args.form != "rnn train" and Path(args.data).is_file():
        with contextlib.suppress(DarknetError):
            return read_sections(Path(args.data))[0]
    return Section("", Path(), 0)


def _epoch_images(options: Section) -> int:
    """Darknet's epoch is the length of the training list."""
    path = named_file(options, "train")
    return len(read_lines(path)) if path else 0


def _validation_interval(args: Namespace, images: int) -> dict[str, int]:
    epochs = getattr(args, "map_epochs", None)
    if epochs is None:
        return {}
    batch = read_cfg(args.cfg)[0].integer("batch", 1, minimum=1)
    return {"test_interval": max(epochs * images // (batch if batch > 1 else BATCH), MIN_INTERVAL)}


def _print_update(net: Network, u: Update, form: str, images: int) -> None:
    hours = -1 if u.seconds_left is None else u.seconds_left / 3600  # Darknet starts with -1 too
    progress = f"{u.rate:f} rate, {u.seconds:f} seconds, {net.seen} images, {hours:f} hours left"
    if form == "classifier train":
        epoch = net.seen / images if images else 0
        print(f"{u.number}, {epoch:.3f}: {u.loss:f}, {u.average:f} avg, {progress}", flush=True)
    else:
        print(f" {u.number}: {u.loss:f}, {u.average:f} avg loss, {progress}", flush=True)
    for name, value in u.metrics.items():
        if name == "map50":
            print(f" mean_average_precision (mAP@0.50) = {value:f} ", flush=True)
        elif name in ("top1", "top5"):
            print(f" accuracy {name} = {value:f} ", flush=True)


def train(args: Namespace) -> None:
    options = _data_options(args)
    images = _epoch_images(options)
    save_interval = getattr(args, "saveweights", None) or options.integer("saveweights", 0)
    if save_interval < 0:
        raise DarknetError(f"-saveweights must be a number of updates, not {save_interval}")

    def after_update(net: Network, u: Update) -> None:
        usual = 1000 if net.solver.max_batches < 10_000 else 10_000
        net.solver.snapshot = save_interval or net.solver.snapshot or usual
        _print_update(net, u, args.form, images)

    run.train(
        args.cfg,
        args.weights,
        data=args.data,
        gpu=args.gpu,
        device=args.device,
        set=_validation_interval(args, images),
        keep_seen=not args.clear,
        callback=after_update,
    )
