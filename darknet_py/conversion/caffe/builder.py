"""What the converter of one Caffe layer is handed, and what several of them do alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.caffe.graph import Node
from darknet_py.conversion.caffe.weights import Stored, fill
from darknet_py.conversion.draft import Draft, Options
from darknet_py.errors import DarknetError


@dataclass
class Conversion:
    """What all the layers of one network have in common."""

    path: Path  # of the prototxt
    draft: Draft
    stored: Stored
    rng: np.random.Generator  # for the fillers
    training: bool  # by a solver
    resized: bool  # the input is not of the size that the prototxt states
    shared_names: set[str]  # of the arrays that several layers use
    shared_arrays: dict[str, Host | None] = field(default_factory=dict)  # as the first such layer had them
    owners: dict[tuple[object, ...], int] = field(default_factory=dict)  # the section that holds each set of them
    sharing_sections: set[int] = field(default_factory=set)  # the owners, and those that share with them


def _same_layout(stored: Sequence[int], wanted: Sequence[int]) -> bool:
    """Older files pad a shape to four axes with leading ones, and forks store a vector along any axis."""
    long_sides = [side for side in wanted if side != 1]
    if len(long_sides) <= 1:
        return [side for side in stored if side != 1] == long_sides
    return (1, 1, 1, *stored)[-4:] == (1, 1, 1, *wanted)[-4:]


class Builder:
    """Adds the sections of one layer. Its converter returns the draft's layer for each top, or for the only one."""

    def __init__(self, conversion: Conversion, node: Node) -> None:
        self.conversion = conversion
        self.draft = conversion.draft
        self.training = conversion.training
        self.node = node
        self.layer = node.layer
        self.source = node.bottoms[0].layer
        self.axes = node.bottoms[0].axes  # a converter changes this to that of its tops
        self.stored = conversion.stored.get(node.layer.name)  # its arrays in the .caffemodel
        self.arrays_used = 0
        self.fresh = False  # it has arrays, and they were not stored
        self.uses_share_index = False

    @property
    def shape(self) -> Shape:
        """Of the first bottom."""
        return self.draft.shape(self.source)

    @property
    def shared_names(self) -> list[str]:
        return [spec.name for spec in self.layer.param if spec.name in self.conversion.shared_names]

    def add(self, name: str, options: Options, *arrays: Host | None, after: int | None = None) -> int:
        """A section that reads the first bottom, or else layer `after`."""
        return self.draft.add(name, self.source if after is None else after, options, *arrays, note=self.layer.name)

    def route(self, sources: Sequence[int], **options: object) -> int:
        return self.add("route", {"layers": list(sources), **options}, after=self.draft.last)

    def permute(self, source: int, order: Sequence[int]) -> int:
        """Adds no section if the order changes nothing."""
        if list(order) == [0, 1, 2, 3]:
            return source
        return self.add("permute", {"order": list(order)}, after=source)

    def swap_with_channels(self, source: int, axis: int) -> int:
        """Our layers work along the channels. For another axis, this goes before one of them and again after it."""
        order = [0, 1, 2, 3]
        order[1], order[axis] = order[axis], order[1]
        return self.permute(source, order)

    def combine(self, first: int, second: int, name: str, options: Options) -> int:
        """A [shortcut] or [sam] of two layers of one shape."""
        if self.draft.shape(first) != self.draft.shape(second):
            raise DarknetError(f"cannot combine {self.draft.shape(first)} and {self.draft.shape(second)}")
        if second == self.draft.last:  # reading that one first saves a route
            first, second = second, first
            options = options | {"alpha": options.get("beta"), "beta": options.get("alpha")}
        return self.add(name, {"from": second, "activation": "linear"} | options, after=first)

    def follows(self, *names: str) -> bool:
        """Whether the bottom is the last section, is one of these with no activation, and has no other reader."""
        bottom = self.node.bottoms[0]
        if self.source < 0 or self.source != self.draft.last or bottom.readers > 1 or bottom.is_input:
            return False
        entry = self.draft.entries[-1]
        return entry.name in names and entry.options["activation"] == "linear"

    def axis(self, axis: int, allowed: Sequence[int] = (1, 2, 3)) -> int:
        """An axis of the first bottom, where a negative one counts from the end."""
        axes = self.node.bottoms[0].axes
        if axis < 0:
            axis += axes
        if axis not in allowed or axis >= axes:
            raise DarknetError(f"works on axis {axis}, which is not supported")
        return axis

    def array(self, i: int, shape: tuple[int, ...], filler: Any = None, default: float | None = None) -> Host | None:
        """The layer's i-th array: stored, shared by name, filled or `default`. None leaves it to our initialiser."""
        self.arrays_used = max(self.arrays_used, i + 1)
        name = self.layer.param[i].name if i < len(self.layer.param) else ""
        shared = self.conversion.shared_arrays
        array: Host | None
        if self.stored is not None:
            array = self.stored[i] if i < len(self.stored) else None
            if array is None or not _same_layout(array.shape, shape):
                found = "none" if array is None else array.shape
                raise DarknetError(f"needs weights of shape {shape}, and the .caffemodel has {found}")
            array = array.reshape(shape)
            if name in shared and not np.array_equal(np.asarray(shared[name]), array):
                raise DarknetError(
                    f"shares {name!r} with an earlier layer, and the .caffemodel has other values for it"
                )
        elif name in shared:
            array = shared[name]
            if array is not None and array.shape != shape:
                raise DarknetError(f"needs weights of shape {shape}, and {name!r} has {array.shape}")
        else:
            self.fresh = True
            array = None if default is None else np.broadcast_to(np.float32(default), shape)
            if filler is not None:
                array = fill(filler, shape, self.conversion.rng)
        if name in self.conversion.shared_names:
            shared[name] = array
        return array

    def vector(self, i: int, size: int, filler: Any, default: float) -> Host:
        array = self.array(i, (size,), filler, default)
        assert array is not None
        return array

    def rates(self, *learners: int | None) -> Options:
        """lr_mult and decay_mult for our weights and biases. Each is that one of Caffe's arrays, or None if fixed."""
        rates: list[float] = []
        decays: list[float] = []
        for i in learners:
            if i is not None and i < len(self.layer.param):
                rates.append(self.layer.param[i].lr_mult)
                decays.append(self.layer.param[i].decay_mult)
            else:
                rates.append(0 if i is None else 1)
                decays.append(0 if i is None else 1)
        return {
            "lr_mult": rates if set(rates) != {1} else None,
            "decay_mult": decays if self.training or self.layer.param else None,
        }


def stated(message: Any, key: str) -> Any:
    """A field's value, or None if the file does not give it."""
    return getattr(message, key) if message.HasField(key) else None


def both_sides(options: Any, key: str, prefix: str, default: int) -> tuple[int, int]:
    """Down and across, from `key` or from PREFIX_h and PREFIX_w."""
    if prefix and (options.HasField(f"{prefix}_h") or options.HasField(f"{prefix}_w")):
        return getattr(options, f"{prefix}_h"), getattr(options, f"{prefix}_w")
    values = getattr(options, key)
    values = [values] if isinstance(values, int) else list(values) or [default]
    if len(values) > 2:
        raise DarknetError(f"has {len(values)} values of {key}, and images have two sides")
    return values[0], values[-1]


def side_keys(key: str, values: tuple[int, int], apart: bool = False) -> Options:
    if apart or values[0] != values[1]:
        return {f"{key}_y": values[0], f"{key}_x": values[1]}
    return {key: values[0]}
