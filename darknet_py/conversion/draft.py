"""A cfg and its weights, written a layer at a time."""

import io
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.cfg import Section, read_sections
from darknet_py.data.caffe_proto import read_mean
from darknet_py.device.tensor import Memory
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, reporting
from darknet_py.layer import Layer, Setup
from darknet_py.layers import LAYER_TYPES
from darknet_py.network import Network
from darknet_py.network.parser import MAX_LAYERS, build_network, parse_network
from darknet_py.network.weights import write_header

Options = dict[str, object]  # those that are None are left out


@dataclass
class Entry:
    name: str
    options: Options
    note: str
    arrays: list[Host | None] = field(default_factory=list)  # as a weights file holds them. None starts fresh


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_value, value))
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return str(np.float32(value)).removesuffix(".0")
    return str(int(value) if isinstance(value, bool) else value)


def _text(entry: Entry) -> str:
    note = re.sub(r"[^\w ./:,+-]", "?", entry.note)  # so that a name stays a comment
    lines = [f"# {note}"] if note else []
    lines.append(f"[{entry.name}]")
    lines += [f"{key}={_value(value)}" for key, value in entry.options.items() if value is not None]
    return "".join(f"{line}\n" for line in lines)


class Draft:
    def __init__(self, source: str, shape: Shape) -> None:
        self.source = source  # the model's name, for comments and messages
        self.input = shape._replace(n=1)
        self.names: list[str] = []  # of the classes
        self.mean_file: Path | None = None  # a mean image, by its absolute path
        self.net: Options = {"width": shape.w, "height": shape.h, "channels": shape.c}
        self.entries: list[Entry] = []
        self.layers: list[Layer] = []  # with shapes, and no memory

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def shape(self, index: int) -> Shape:
        return self.layers[index].out_shape if index >= 0 else self.input

    def add(self, name: str, after: int, options: Options, *arrays: Host | None, note: str = "") -> int:
        """A layer that reads layer `after`. Returns its number."""
        if after != self.last:
            self.add("route", self.last, {"layers": after})
        if len(self.layers) >= MAX_LAYERS:
            raise DarknetError(f"would pass the limit of {MAX_LAYERS} layers")
        entry = Entry(name, options, note, list(arrays))
        section = read_sections(Path(), _text(entry))[1]
        try:
            l = LAYER_TYPES[name].make(section, Setup(Memory(), False, self.input, self.layers))
        except DarknetError as error:
            raise DarknetError(re.sub(r"^\.:\d+: ", "", str(error))) from None
        for p, array in zip(l.params, arrays, strict=False):
            if array is not None and array.size != p.values.size:
                raise DarknetError(f"needs an array of {p.values.size} weights, and has one of shape {array.shape}")
        self.entries.append(entry)
        self.layers.append(l)
        return self.last

    def amend(self, options: Options, *arrays: Host | None, note: str = "") -> int:
        """Make the last layer again, with more options and, if any are given, other arrays."""
        entry = self.entries.pop()
        self.layers.pop()
        note = ", ".join(filter(None, (entry.note, note)))
        return self.add(entry.name, self.last, entry.options | options, *(arrays or entry.arrays), note=note)

    def text(self, mean_image: PathLike | None = None) -> str:
        """`mean_image` names a copy of the mean file, to use in its place."""
        mean: Options = {"mean_image": mean_image or self.mean_file}
        entries = [Entry(e.name, e.options, f"{i} {e.note}".strip()) for i, e in enumerate(self.entries)]
        return "\n".join(map(_text, [Entry("net", self.net | mean, f"From {self.source}"), *entries]))

    def sections(self, path: Path) -> list[Section]:
        """[net] and the layers, as if read from `path`."""
        return read_sections(path, self.text())[1:]

    def cfg_files(self, cfg: Path) -> dict[Path, bytes]:
        """The contents of the cfg, after those of its own copy of any mean image."""
        if not self.mean_file:
            return {cfg: self.text().encode()}
        copy = cfg.with_suffix(".mean.npy")
        data = io.BytesIO()
        np.save(data, read_mean(self.mean_file).astype(np.float32))
        return {copy: data.getvalue(), cfg: self.text(copy.name).encode()}

    def write_weights(self, file: BinaryIO, rng: np.random.Generator) -> None:
        write_header(file, 0, alexeyab=True)  # the order that has room for a [batchnorm]'s biases
        for entry, l in zip(self.entries, self.layers, strict=True):
            for p, array in zip(l.params, entry.arrays or [None] * len(l.params), strict=True):
                if array is None and p.random:
                    array = rng.standard_normal(p.values.size, np.float32) * p.initial
                elif array is None:
                    array = np.broadcast_to(p.initial, p.values.shape)
                with np.errstate(over="ignore"):
                    values = np.ascontiguousarray(array, "<f4")
                if not np.isfinite(values).all():
                    raise DarknetError(f"{self.source}: the weights of {entry.note!r} hold NaN or infinity")
                file.write(values.data)


def load_draft(
    draft: Draft, gpu: bool | None = None,
    *, train: bool = False, device: int | None = None, seed: int = 0, folder: Path = Path(),
) -> Network:  # fmt: skip
    """The network that a draft's files would give, if they were in `folder`."""
    net = parse_network(draft.sections(folder / f"{draft.source} (converted)"), train, gpu, device)
    with tempfile.TemporaryDirectory() as temporary:
        weights = Path(temporary, "draft.weights")
        with reporting(weights, "write"), weights.open("wb") as file:
            draft.write_weights(file, np.random.default_rng(max(seed, 0)))
        build_network(net, weights, seed)
    return net
