"""Fitting a cfg to a data set. The template's comments and layout stay."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import read_cfg, read_sections
from darknet_py.conversion.named import PRETRAINED, find_cfg, is_model_name
from darknet_py.data.dataset import Dataset, Split
from darknet_py.data.reader import read_box_dataset, read_dataset, training_splits
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_text, write_new
from darknet_py.inference.detector import detector_fit
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.head import HeadLayer
from darknet_py.layers.region import REGION
from darknet_py.layers.yolo import YoloLayer
from darknet_py.network import Network, class_layers, purpose
from darknet_py.network.parser import parse_network
from darknet_py.network.resize import set_size_and_batch
from darknet_py.scalars import plain_numbers
from darknet_py.training import recipe
from darknet_py.training.anchors import box_sizes, fit_anchors, fit_head_anchors, mean_iou
from darknet_py.training.batch import fitting_subdivisions
from darknet_py.training.input_size import fit_input_size
from darknet_py.training.overrides import Overrides, override, read_overrides, updates_for
from darknet_py.training.recipe import Edits


def _class_edits(net: Network, classes: int) -> Edits:
    layers = class_layers(net)
    if len(layers) != max(len(net.heads), 1):
        raise DarknetError(f"{net.section.path} needs a [convolutional] or [connected] layer right before its output")
    for l in net.layers:
        if l.section.raw("tree"):
            raise l.section.error("tree", "ties this network to the classes of that file")
    old_counts = [head.classes for head in net.heads] or [l.filters for l, _ in layers]
    edits: Edits = []
    for (l, per_class), old_classes in zip(layers, old_counts, strict=True):
        key = "output" if l.type is CONNECTED else "filters"
        edits.append((l.section, key, l.filters + (classes - old_classes) * per_class))
    for head in net.heads:
        edits += [(head.section, "classes", classes), (head.section, "counters_per_class", None)]
    return edits


def _log_overlap(sizes: Host, anchors: Host) -> None:
    log.info("A box overlaps its nearest anchor by %.0f%% on average.", 100 * mean_iou(sizes, anchors))


def _region_anchor_edits(net: Network, head: HeadLayer, sizes: Host) -> Edits:
    """Its anchors count in cells."""
    anchors = fit_anchors(sizes, len(head.anchors))
    _log_overlap(sizes, anchors)
    cells = anchors.clip(0.5) * (head.grid.w / net.shape.w, head.grid.h / net.shape.h)
    return [(head.section, "anchors", ", ".join(f"{w:.3f},{h:.3f}" for w, h in cells))]


def _yolo_anchor_edits(net: Network, heads: list[YoloLayer], sizes: Host) -> Edits:
    """The heads share one list. Their masks are written anew, since a template's may leave an anchor out, as
    yolov4-tiny's do, and then no head would learn the boxes nearest to it."""
    heads = sorted(heads, key=lambda head: -head.grid.w)
    strides = [net.shape.w / head.grid.w for head in heads]
    fitted = fit_head_anchors(sizes, strides, [head.anchors[head.mask] for head in heads])
    anchors = np.vstack(fitted).clip(1)
    _log_overlap(sizes, anchors)
    pairs = ", ".join(f"{w:.0f},{h:.0f}" for w, h in anchors)
    edits: Edits = []
    first = 0
    for head in heads:
        end = first + len(head.mask)
        mask = ",".join(map(str, range(first, end)))
        edits += [(head.section, "anchors", pairs), (head.section, "num", len(anchors)), (head.section, "mask", mask)]
        first = end
    return edits


def _anchor_edits(net: Network, train: Split) -> Edits:
    if not any(len(head.anchors) for head in net.heads):
        return []
    sizes = box_sizes(train, net.shape.w, net.shape.h, detector_fit(net))
    yolo_heads = [head for head in net.heads if isinstance(head, YoloLayer)]
    edits = _yolo_anchor_edits(net, yolo_heads, sizes) if yolo_heads else []
    for head in net.heads:
        if head.type is REGION:
            edits += _region_anchor_edits(net, head, sizes)
    return edits


def _size_edits(net: Network, old_width: int) -> Edits:
    edits: Edits = [(net.section, "width", net.shape.w), (net.section, "height", net.shape.h)]
    for key in net.section.among("min_crop", "max_crop"):
        edits.append((net.section, key, max(1, net.section.integer(key, 0) * net.shape.w // old_width)))
    return edits


def _length_edits(net: Network, images: int, given: Overrides) -> Edits:
    batch = given.batch or recipe.default_batch(net, images)
    if given.epochs:
        updates = updates_for(given.epochs, images, batch)
    else:
        updates = given.max_batches or recipe.default_updates(net, images, batch)
    log.info("The schedule is %d updates of %d images: %.3g epochs.", updates, batch, updates * batch / images)
    edits: Edits = [(net.section, "batch", batch), (net.section, "subdivisions", fitting_subdivisions(net, batch))]
    return edits + recipe.schedule_edits(net, updates)


def _freeze_edits(net: Network, count: int | None) -> Edits:
    if count is None:
        return []
    most = min(l.index for l, _ in class_layers(net))
    if not 1 <= count <= most:
        raise DarknetError(f"from 1 to {most} layers can be frozen, not {count}: the next is the first for classes")
    return [(l.section, "stopbackward", 1 if l.index == count - 1 else None) for l in net.layers]


def _edited(path: Path, edits: Edits) -> str:
    """The file's text with the edits made. Of two for one key, the later wins."""
    text = read_text(path)
    lines = [f"{line}\n" for line in text.rstrip().split("\n")]
    in_file = {section.line: section.options for section in read_sections(path, text)}
    values = {(section.line, key): value for section, key, value in edits}
    for (heading, key), value in values.items():
        line = "" if value is None else f"{key}={value}\n"
        if key in in_file[heading]:
            _, number = in_file[heading][key]
            lines[number - 1] = line
        else:
            lines[heading - 1] += line
    return "".join(lines)


def fit_cfg(
    template: PathLike, data: PathLike | None, size: tuple[int, int] | None, given: Overrides, freeze: int | None
) -> tuple[str, Dataset]:
    """The fitted cfg's text, and the data set that was read for it."""
    sections = read_cfg(find_cfg(template))
    old_width = sections[0].integer("width", 0)
    override(sections[0], given.settings)
    net = parse_network(sections, train=True)
    if purpose(net) not in ("classifier", "detector"):
        raise DarknetError(f"{net.section.path} has no classes to fit: it is for a {purpose(net)}")
    old_width = old_width or net.shape.w
    set_size_and_batch(net, size, 1)
    dataset = read_box_dataset(data, training=True) if net.heads else read_dataset(data, training=True)
    train, _ = training_splits(dataset)
    is_size_given = size is not None or not given.settings.keys().isdisjoint({"width", "height"})
    if net.heads and is_model_name(template) and not is_size_given:
        set_size_and_batch(net, fit_input_size(net, train), 1)
        log.info("The input is %dx%d. --size changes that.", net.shape.w, net.shape.h)

    edits = _class_edits(net, dataset.classes)
    edits += _anchor_edits(net, train)
    edits += _size_edits(net, old_width)
    edits += _length_edits(net, train.size, given)
    edits += recipe.optimizer_edits(net) + recipe.loss_edits(net) + recipe.augmentation_edits(net)
    edits += _freeze_edits(net, freeze)
    if is_model_name(template):
        edits.append((net.section, PRETRAINED, os.fspath(template)))
    edits += [(net.section, key, value) for key, value in given.settings.items()]
    return _edited(net.section.path, edits), dataset


@plain_numbers
def new_cfg(
    template: PathLike, data: PathLike | None, out: PathLike, *, size: tuple[int, int] | None = None,
    batch: int | None = None, max_batches: int | None = None, epochs: float | None = None, lr: float | None = None,
    set: Mapping[str, object] | None = None, freeze: int | None = None,
) -> None:  # fmt: skip
    """Write the template with the data set's classes and anchors, an optimiser and a schedule.

    `set` holds keys of [net]. The first `freeze` layers won't learn.
    """
    text, _ = fit_cfg(template, data, size, read_overrides(batch, max_batches, epochs, lr, set), freeze)
    write_new({Path(out): text.encode()})
