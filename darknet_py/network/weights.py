"""Darknet's .weights files: a header, then bare float32 arrays in the order of the layers."""

import itertools
import math
import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, replacing, reporting
from darknet_py.layer import Layer, Param, Piece
from darknet_py.network import Network, class_layers

SLAB = 1 << 18  # floats reordered at a time, so that both orders stay in the cache


class Header(NamedTuple):
    seen: int
    alexeyab: bool
    transposed: bool  # connected weights are [inputs][outputs]


def _read_header(file: BinaryIO, path: Path) -> Header:
    try:
        major, minor, revision = struct.unpack("<3i", file.read(12))
        kind = struct.Struct("<Q" if major * 10 + minor >= 2 and max(major, minor) < 1000 else "<I")
        (seen,) = kind.unpack(file.read(kind.size))
    except struct.error:
        raise DarknetError(f"{path} is too short to be a weights file") from None
    if not 0 <= min(major, minor, revision) <= max(major, minor, revision) < 10_000:
        raise DarknetError(f"{path} is not a Darknet weights file: it starts with {struct.pack('<2i', major, minor)!r}")
    return Header(seen, revision == 5, max(major, minor) > 1000)


def write_header(file: BinaryIO, seen: int, alexeyab: bool) -> None:
    file.write(struct.pack("<3iQ", 0, 2, 5 * alexeyab, seen))


def _pieces(l: Layer, alexeyab: bool) -> list[Piece]:
    return l.stored.get(alexeyab) or [(p, slice(None)) for p in l.params]


def _slabs(values: Host, order: tuple[int, ...] | None) -> list[Host]:
    """Views of an array that follow each other in the file."""
    values = values.transpose(order) if order else values
    step = max(16, SLAB // values[0].size)
    return [values[i : i + step] for i in range(0, len(values), step)]


def _other_classes(net: Network, surplus: int, sizes: list[int]) -> dict[int, int]:
    """If another number of classes explains a file's length: the bytes that it has for each layer that differs."""
    layers = {l.index: (sizes[l.index] // l.filters * count, l.filters // count) for l, count in class_layers(net)}
    more, rest = divmod(surplus, sum(step for step, _ in layers.values()) or math.inf)
    fewest = min([head.classes for head in net.heads] + [outputs for _, outputs in layers.values()], default=0)
    return {} if rest or fewest + more < 1 else {i: sizes[i] + int(more) * step for i, (step, _) in layers.items()}


def _match(net: Network, path: Path, size: int, alexeyab: bool) -> tuple[int, dict[int, int]]:
    """How many layers a file with `size` bytes after its header holds, and the bytes of those that do not fit."""
    sizes = [sum(p.values[..., part].nbytes for p, part in _pieces(l, alexeyab) if p.loads) for l in net.layers]
    ends = list(itertools.accumulate(sizes))
    count = sum(end <= size for end in ends)
    if size == ends[-1] or (net.train and size and size in ends):
        return count, {}
    problem = f"{path} has {size:,} bytes of weights, but {net.section.path} needs {ends[-1]:,}"
    if size not in ends and (unfit := _other_classes(net, size - ends[-1], sizes)):
        if net.train:
            return len(sizes), unfit
        raise DarknetError(f"{problem}. They are for another number of classes, and can only start a training run")
    if size > ends[-1]:
        raise DarknetError(f"{problem}. They belong to another cfg")
    l = net.layers[count]
    where = f"{l.section.where()}, layer {count}, [{l.section.name}]"
    if size in ends and size:
        raise DarknetError(f"{problem}. They stop before {where}: a partial file can only start a training run")
    raise DarknetError(f"{problem}. They stop inside {where}: the file is cut off, or belongs to another cfg")


def _read_layer(file: BinaryIO, path: Path, l: Layer, header: Header) -> list[Param]:
    pieces = [(p, part) for p, part in _pieces(l, header.alexeyab) if p.loads]
    for p, part in pieces:
        turned = header.transposed and p.order and l.type.names[0] not in ("convolutional", "crnn", "local")
        for slab in _slabs(p.values[..., part], (2, 0, 1, 3) if turned else p.order):
            values = np.frombuffer(file.read(slab.nbytes), "<f4")
            if not np.isfinite(values).all():
                raise DarknetError(f"{path} is damaged: the weights of {l.section.where()} hold NaN or infinity")
            slab[...] = values.reshape(slab.shape)
    return [p for p, _ in pieces]


def load_weights(net: Network, path: Path) -> set[Param]:
    """Read the host's arrays, and return those that the file held."""
    with reporting(path), path.open("rb") as file:
        header, loaded, last = _read_header(file, path), set[Param](), len(net.layers) - 1
        count, unfit = _match(net, path, path.stat().st_size - file.tell(), header.alexeyab)
        for l in net.layers[:count]:
            if l.index in unfit:
                file.seek(unfit[l.index], os.SEEK_CUR)
            else:
                loaded.update(_read_layer(file, path, l, header))
    if unfit:
        fresh = f"layer{'s' * (len(unfit) > 1)} {', '.join(map(str, unfit))}"
        log.info("%s is for another number of classes. Fresh: %s. Loaded: the rest of 0 to %d.", path, fresh, last)
    elif count <= last:
        log.info("%s fills layers 0 to %d. Layers %d to %d start fresh.", path, count - 1, count, last)
    else:
        net.seen, net.updates, net.passes = header.seen, header.seen // (net.solver.batch * net.time_steps), 1000
    net.alexeyab = header.alexeyab
    return loaded


def write_weights(net: Network, file: BinaryIO, name: PathLike, layers: int | None = None) -> None:
    kept = net.layers[:layers]
    for p in (p for l in kept for p in l.params):
        net.dev.pull(p.values, p.values_gpu)
    # Only AlexeyAB's order has room for the biases of a [batchnorm] layer.
    unstored = (p for l in kept for p in set(l.params) - {p for p, _ in _pieces(l, False)})
    alexeyab = net.alexeyab or any(p.values.any() for p in unstored)
    write_header(file, net.seen if layers is None else 0, alexeyab)
    for p, part in (piece for l in kept for piece in _pieces(l, alexeyab)):
        for slab in _slabs(p.values[..., part], p.order):
            values = np.ascontiguousarray(slab, "<f4")
            if not np.isfinite(values).all():
                problem = f"the weights hold NaN or infinity, so {name} is left as it was"
                raise DarknetError(f"{problem}. Try a lower learning_rate, or a burn_in")
            file.write(values.data)


def save_weights(net: Network, path: PathLike, layers: int | None = None) -> None:
    """Write a file that C Darknet reads. With `layers`, a partial file of that many."""
    with net.lock, replacing(Path(path)) as file:
        write_weights(net, file, path, layers)
