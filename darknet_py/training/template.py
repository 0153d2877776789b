"""Fitting a cfg to a data set. The template's comments and layout stay."""

from pathlib import Path

from darknet_py.arrays import ceil_div
from darknet_py.cfg import Section, read_cfg
from darknet_py.conversion.named import find_cfg
from darknet_py.data.dataset import Split
from darknet_py.data.reader import read_box_dataset, read_dataset, training_splits
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, read_text, write_new
from darknet_py.inference.detector import detector_fit
from darknet_py.network import Network, class_layers, purpose
from darknet_py.network.parser import outline_network
from darknet_py.network.resize import resize_outline
from darknet_py.training.anchors import box_sizes, fit_anchors
from darknet_py.training.batch import fitting_subdivisions

Edits = list[tuple[Section, str, object]]  # a key's new value, or None to remove the key

BATCH = {"detector": 16, "classifier": 32}
EPOCHS = {"detector": 60, "classifier": 30}
MIN_UPDATES = 500


def _class_edits(net: Network, classes: int) -> Edits:
    layers, edits = class_layers(net), Edits()
    if len(layers) != max(len(net.heads), 1):
        raise DarknetError(f"{net.section.path} needs a [convolutional] or [connected] layer right before its output")
    for section in (l.section for l in net.layers if l.section.raw("tree")):
        raise section.error("tree", "ties this network to the classes of that file")
    for (l, count), old in zip(layers, [head.classes for head in net.heads] or [layers[0][0].filters], strict=True):
        key = "output" if l.type.names[0] == "connected" else "filters"
        edits.append((l.section, key, l.filters + (classes - old) * count))
    for head in net.heads:
        edits += [(head.section, "classes", classes), (head.section, "counters_per_class", None)]
    return edits


def _anchor_edits(net: Network, train: Split) -> Edits:
    (_, h, w, _), edits = net.shape, Edits()
    if layers := [l for l in net.heads if len(l.anchors)]:
        sizes = box_sizes(train, w, h, detector_fit(net))
        fits = {count: fit_anchors(sizes, count) for count in {len(l.anchors) for l in layers}}
        for l in layers:
            anchors, overlap = fits[len(l.anchors)]
            if l.type.names[0] == "region":
                pairs = [f"{a * l.grid.w / w:.3f},{b * l.grid.h / h:.3f}" for a, b in anchors.clip(0.5)]
            else:
                pairs = [f"{a:.0f},{b:.0f}" for a, b in anchors.clip(1)]
            edits.append((l.section, "anchors", ", ".join(pairs)))
        log.info("A box overlaps its nearest anchor by %.0f%% on average.", 100 * overlap)
    return edits


def _schedule_edits(net: Network, images: int, batch: int | None, updates: int | None) -> Edits:
    batch = batch or BATCH[purpose(net)]
    updates = updates or max(MIN_UPDATES, 100 * ceil_div(EPOCHS[purpose(net)] * images, 100 * batch))
    values: dict[str, object] = {"width": net.shape.w, "height": net.shape.h, "batch": batch}
    values |= {"subdivisions": fitting_subdivisions(net, batch), "max_batches": updates}
    values |= {"burn_in": min(1000, updates // 20), "policy": "poly", "power": 1, "steps": None, "scales": None}
    log.info("The schedule is %d updates of %d images: %.0f epochs.", updates, batch, updates * batch / images)
    return [(net.section, key, value) for key, value in values.items()]


def _edited(path: Path, edits: Edits) -> str:
    lines = [f"{line}\n" for line in read_text(path).rstrip().split("\n")]
    for section, key, value in edits:
        if key in section.options:
            lines[section.options[key][1] - 1] = "" if value is None else f"{key}={value}\n"
        elif value is not None:
            lines[section.line - 1] += f"{key}={value}\n"
    return "".join(lines)


def new_cfg(
    template: PathLike, data: PathLike | None, out: PathLike, *, size: tuple[int, int] | None = None,
    batch: int | None = None, max_batches: int | None = None, freeze: int | None = None,
) -> None:  # fmt: skip
    """Write the template with the data set's classes and anchors, and a schedule. `freeze` layers won't learn."""
    net, out = outline_network(read_cfg(find_cfg(template)), train=True), Path(out)
    if (kind := purpose(net)) not in BATCH:
        raise DarknetError(f"{net.section.path} has no classes to fit: it is for a {kind}")
    old_width = net.shape.w
    resize_outline(net, size, 1)
    dataset = (read_box_dataset if kind == "detector" else read_dataset)(data, training=True)
    train, _ = training_splits(dataset)
    edits = _class_edits(net, dataset.classes) + _anchor_edits(net, train)
    edits += _schedule_edits(net, train.size, batch, max_batches)
    for key in net.section.among("min_crop", "max_crop"):
        edits.append((net.section, key, max(1, net.section.integer(key, 0) * net.shape.w // old_width)))
    if freeze is not None:
        if not 1 <= freeze <= (most := class_layers(net)[0][0].index):
            raise DarknetError(
                f"from 1 to {most} layers can be frozen, not {freeze}: the next is the first for classes"
            )
        edits += [(l.section, "stopbackward", 1 if l.index == freeze - 1 else None) for l in net.layers]
    write_new({out: _edited(net.section.path, edits).encode()})
