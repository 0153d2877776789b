"""What the converter of one Caffe layer is handed, and what several of them do alike."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.conversion.caffe.graph import Node
from darknet_py.conversion.caffe.weights import fill
from darknet_py.conversion.draft import Draft, Options
from darknet_py.errors import DarknetError


@dataclass
class Job:
    """One layer to convert. A converter returns the draft's layer for each top, or for the only one."""

    draft: Draft
    node: Node
    rng: np.random.Generator
    training: bool  # by a solver
    stored: list[Host] | None  # its arrays in the .caffemodel
    fresh: bool = field(init=False, default=False)  # it has arrays, and they were not stored
    rank: int = field(init=False)  # of its tops

    def __post_init__(self) -> None:
        self.layer, self.rank = self.node.layer, self.node.bottoms[0].rank

    @property
    def source(self) -> int:
        return self.node.bottoms[0].layer

    @property
    def shape(self) -> Shape:
        return self.draft.shape(self.source)

    def add(self, name: str, options: Options, *arrays: Host | None, after: int | None = None) -> int:
        return self.draft.add(name, self.source if after is None else after, options, *arrays, note=self.layer.name)

    def follows(self, *names: str) -> Options | None:
        """The options of the last section, if it is one of these, with no activation, and only this layer reads it."""
        entry = self.draft.entries[-1] if self.source == self.draft.last >= 0 else None
        alone = self.node.bottoms[0].readers == 1 and not self.node.bottoms[0].is_input
        return (
            entry.options
            if entry and alone and entry.name in names and entry.options["activation"] == "linear"
            else None
        )

    def axis(self, axis: int, *allowed: int) -> int:
        if (axis := axis + self.rank * (axis < 0)) not in allowed:
            raise DarknetError(f"works on axis {axis}, which is not supported")
        return axis

    def array(self, i: int, shape: tuple[int, ...], options: Any, filler: str, usual: float | None) -> Host | None:
        """Stored, or filled. Without a filler it is `usual`, or if that is None, as any fresh weights of ours."""
        if self.stored is not None:
            found = self.stored[i].shape if i < len(self.stored) else None
            if found is None or [side for side in found if side > 1] != [side for side in shape if side != 1]:
                raise DarknetError(f"needs weights of shape {shape}, and the .caffemodel has {found}")
            return self.stored[i].reshape(shape)
        self.fresh = True
        if filler and options.HasField(filler):
            return fill(getattr(options, filler), shape, self.rng)
        return None if usual is None else np.broadcast_to(np.float32(usual), shape)

    def rates(self, *learners: int | None) -> Options:
        """For our weights and biases, each of which is that one of Caffe's arrays, or is fixed."""
        specs = [(spec.lr_mult, spec.decay_mult) for spec in self.layer.param]
        rates, decays = zip(
            *((0, 0) if i is None else specs[i] if i < len(specs) else (1, 1) for i in learners), strict=True
        )
        shown = self.training or bool(specs)
        return {"lr_mult": rates if set(rates) != {1} else None, "decay_mult": decays if shown else None}


def pair(p: Any, key: str, prefix: str, usual: int) -> tuple[int, int]:
    """Down and across."""
    if prefix and (p.HasField(f"{prefix}_h") or p.HasField(f"{prefix}_w")):
        return getattr(p, f"{prefix}_h"), getattr(p, f"{prefix}_w")
    values = [value] if isinstance(value := getattr(p, key), int) else list(value) or [usual]
    if len(values) > 2:
        raise DarknetError(f"has {len(values)} values of {key}, and images have two sides")
    return values[0], values[-1]


def side_keys(key: str, values: tuple[int, int], apart: bool = False) -> Options:
    return {f"{key}_y": values[0], f"{key}_x": values[1]} if apart or values[0] != values[1] else {key: values[0]}


def combine(j: Job, first: int, second: int, name: str, options: Options) -> int:
    if j.draft.shape(first) != j.draft.shape(second):
        raise DarknetError(f"cannot combine {j.draft.shape(first)} and {j.draft.shape(second)}")
    if second == j.draft.last:  # which saves a route
        first, second, options = second, first, options | {"alpha": options.get("beta"), "beta": options.get("alpha")}
    return j.add(name, {"from": second, "activation": "linear"} | options, after=first)
