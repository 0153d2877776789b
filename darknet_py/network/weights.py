"""Darknet's .weights files: a header, then bare float32 arrays in the order of the layers."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.pixels import FULL_RANGE
from darknet_py.device import BATCHNORM_EPSILON
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike, replacing, reporting
from darknet_py.layer import Layer, Param, Piece
from darknet_py.layers.convolutional import ConvolutionalLayer
from darknet_py.network import Network, class_layers
from darknet_py.network.layer_weights import MATRIX_LAYERS
from darknet_py.network.weights_fit import COLOURS, WeightsFit, explain_length, is_exact, misfit
from darknet_py.scalars import plain_numbers

CLASS_DEVIATION = 0.001
SLAB = 1 << 18  # floats reordered at a time, so that both orders stay in the cache
ALEXEYAB_REVISION = 5
ROUNDING = 1e-3  # how far below 0 a variance can come by rounding, or by a converter's subtracting its epsilon
MAX_SEEN = 1 << 48  # more rows than any run sees, and less than a 32-bit count and a float make when read as one
SETTLED = 1000  # passes: enough for batch norm's rolling statistics to move at Darknet's own rate
# Follows the arrays of a network that has a pixel_range, without which its weights mean nothing.
RANGE_TAG = b"pixel_range\0"
RANGE_TRAILER = struct.Struct(f"<{len(RANGE_TAG)}s2H")


class Header(NamedTuple):
    size: int  # bytes
    seen: int
    alexeyab: bool  # the arrays of [lstm], [gru] and [batchnorm] are in that fork's order
    transposed: bool  # connected weights are [inputs][outputs]


def _read_headers(file: BinaryIO, path: Path) -> list[Header]:
    """The readings of a header, likeliest first: three int32 of version, then `seen` in 32 or 64 bits.

    The version says which, but ports of Darknet write either under any version.
    """
    data = file.read(20)
    if len(data) < 16:
        raise DarknetError(f"{path} is too short to be a weights file")
    major, minor, revision = version = struct.unpack_from("<3i", data)
    if min(version) < 0 or max(version) >= 10_000:
        raise DarknetError(f"{path} is not a Darknet weights file: it starts with {data[:8]!r}")
    short = Header(16, int.from_bytes(data[12:16], "little"), revision == ALEXEYAB_REVISION, max(major, minor) > 1000)
    if len(data) < 20:
        return [short]
    long = short._replace(size=20, seen=int.from_bytes(data[12:], "little"))
    # The other reading must be plausible as well, or a file that is 4 bytes off would load with every array shifted.
    if major * 10 + minor >= 2 and max(major, minor) < 1000:
        return [long, short] if long.seen >= MAX_SEEN else [long]
    return [short, long] if long.seen == short.seen else [short]


def write_header(file: BinaryIO, seen: int, alexeyab: bool) -> None:
    file.write(struct.pack("<3iQ", 0, 2, ALEXEYAB_REVISION if alexeyab else 0, seen))


def _read_trailer(net: Network, file: BinaryIO) -> int:
    """Take the file's pixel_range, unless the cfg states one. Returns the size of the rest of the file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(-RANGE_TRAILER.size, os.SEEK_END)
    tag, low, high = RANGE_TRAILER.unpack(file.read())
    if tag != RANGE_TAG or low >= high:
        return size
    if not net.preprocessing.decoding.pixel_range:
        net.preprocessing.decoding = net.preprocessing.decoding._replace(pixel_range=(low, high))
    return size - RANGE_TRAILER.size


def _pieces(l: Layer, alexeyab: bool) -> list[Piece]:
    """A layer's arrays in the order of one fork's files."""
    return l.stored.get(alexeyab) or [(p, slice(None)) for p in l.params]


def _piece_bytes(p: Param, part: slice) -> int:
    filters = p.values.shape[-1]
    return p.values.nbytes // filters * len(range(filters)[part])


def _slabs(values: Host, order: tuple[int, ...] | None) -> list[Host]:
    """Views of an array that follow each other in the file."""
    values = values.transpose(order) if order else values
    step = max(16, SLAB // values[0].size)
    return [values[i : i + step] for i in range(0, len(values), step)]


def _fit_file(net: Network, path: Path, headers: list[Header], file_size: int) -> tuple[Header, WeightsFit]:
    sizes = [sum(_piece_bytes(p, part) for p, part in _pieces(l, headers[0].alexeyab) if p.loads) for l in net.layers]
    for header in headers:
        fit = explain_length(net, sizes, file_size - header.size)
        if fit and (net.train or is_exact(net, fit)):
            return header, fit
        if fit:
            raise misfit(net, path, sizes, file_size - header.size)
    raise misfit(net, path, sizes, file_size - headers[0].size)


def _read_array(file: BinaryIO, path: Path, l: Layer, array: Host, order: tuple[int, ...] | None) -> None:
    for slab in _slabs(array, order):
        values = np.frombuffer(file.read(slab.nbytes), "<f4")
        if not np.isfinite(values).all():
            raise DarknetError(f"{path} is damaged: the weights of {l.section.where()} hold NaN or infinity")
        slab[...] = values.reshape(slab.shape)


def _read_colour_weights(file: BinaryIO, path: Path, l: Layer, p: Param) -> None:
    """Fit filters for RGB to another input. A grey image gives what it would have given as RGB, and further channels
    start with no effect."""
    height, width, channels, filters = p.values.shape
    colour = np.empty((height, width, COLOURS, filters), np.float32)
    _read_array(file, path, l, colour, p.order)
    if channels == 1:
        p.values[...] = colour.sum(2, keepdims=True)
    else:
        p.values[:, :, :COLOURS] = colour
        p.values[:, :, COLOURS:] = 0


def _mend_variance(path: Path, l: Layer, variance: Host) -> None:
    """Batch norm takes the root of variance + epsilon. Where that is real, a negative variance stays: converters store
    another framework's smaller epsilon so."""
    if variance.min() < -ROUNDING:
        raise DarknetError(
            f"{path} gives {l.section.where()}, layer {l.index}, a variance of {variance.min():.3g}, which cannot be "
            "negative. The file is damaged, or belongs to another cfg"
        )
    variance[variance <= np.float32(-BATCHNORM_EPSILON)] = 0


def _read_layer(file: BinaryIO, path: Path, l: Layer, header: Header, from_colour: bool) -> list[Param]:
    pieces = [(p, part) for p, part in _pieces(l, header.alexeyab) if p.loads]
    transposed = header.transposed and l.type in MATRIX_LAYERS
    for p, part in pieces:
        if from_colour and isinstance(l, ConvolutionalLayer) and p.values is l.weights:
            _read_colour_weights(file, path, l, p)
            continue
        order = (2, 0, 1, 3) if transposed and p.order else p.order
        with p.values.editing() as values:
            _read_array(file, path, l, values[..., part], order)
            if p.name == "rolling_variance":
                _mend_variance(path, l, values[..., part])
    return [p for p, _ in pieces]


def _report_fit(net: Network, path: Path, fit: WeightsFit) -> None:
    last = len(net.layers) - 1
    if fit.colour_stem:
        how = "summed over the colours" if net.shape.c == 1 else "0 for the other channels"
        log.info("%s is for %d channels. The weights of layer %d are %s.", path, COLOURS, fit.colour_stem.index, how)
    if fit.skipped:
        noun = "layers" if len(fit.skipped) > 1 else "layer"
        fresh = f"{noun} {', '.join(map(str, fit.skipped))}"
        log.info("%s is for another number of classes. Fresh: %s. Loaded: the rest of 0 to %d.", path, fresh, last)
    elif fit.layers <= last:
        log.info("%s fills layers 0 to %d. Layers %d to %d start fresh.", path, fit.layers - 1, fit.layers, last)


def _shrink_class_weights(net: Network) -> None:
    """A fresh class layer above trained ones starts near zero. At He's size its first deltas are mostly noise, which
    undoes what those layers know. A detector's head sees to its own."""
    for l, _ in [] if net.heads else class_layers(net):
        for p in l.params:
            if p.random:
                p.initial = min(p.initial, CLASS_DEVIATION)


def load_weights(net: Network, path: Path) -> set[Param]:
    """Read the layers' arrays, and return those that the file held."""
    loaded = set[Param]()
    with reporting(path), path.open("rb") as file:
        headers = _read_headers(file, path)
        header, fit = _fit_file(net, path, headers, _read_trailer(net, file))
        file.seek(header.size)
        for l in net.layers[: fit.layers]:
            if l.index in fit.skipped:
                file.seek(fit.skipped[l.index], os.SEEK_CUR)
            else:
                loaded.update(_read_layer(file, path, l, header, l is fit.colour_stem))
    _report_fit(net, path, fit)
    _shrink_class_weights(net)
    net.alexeyab = header.alexeyab
    if is_exact(net, fit):
        net.seen = header.seen
        net.updates = header.seen // (net.solver.batch * net.time_steps)
        net.passes = SETTLED
    return loaded


def _needs_alexeyab(l: Layer) -> bool:
    """Only AlexeyAB's order has room for the biases of a [batchnorm] layer."""
    stored = {p for p, _ in _pieces(l, alexeyab=False)}
    return any(p.values.any() for p in l.params if p not in stored)


def write_weights(net: Network, file: BinaryIO, name: PathLike, layers: int | None = None) -> None:
    """`name` is for messages. With `layers`, only that many are written, as a file that has seen nothing."""
    kept = net.layers[:layers]
    alexeyab = net.alexeyab or any(map(_needs_alexeyab, kept))
    write_header(file, net.seen if layers is None else 0, alexeyab)
    for p, part in (piece for l in kept for piece in _pieces(l, alexeyab)):
        for slab in _slabs(p.values[..., part], p.order):
            values = np.ascontiguousarray(slab, "<f4")
            if not np.isfinite(values).all():
                problem = f"the weights hold NaN or infinity, so {name} is left as it was"
                raise DarknetError(f"{problem}. Try a lower learning_rate, or a burn_in")
            file.write(values.data)
    pixel_range = net.preprocessing.decoding.pixel_range
    if pixel_range and pixel_range != FULL_RANGE:
        file.write(RANGE_TRAILER.pack(RANGE_TAG, *pixel_range))


@plain_numbers
def save_weights(net: Network, path: PathLike, layers: int | None = None) -> None:
    """Write a file that C Darknet reads. With `layers`, a partial file of that many."""
    with net.lock, replacing(Path(path)) as file:
        write_weights(net, file, path, layers)
