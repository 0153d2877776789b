"""The one cache of derived weights: those that a device has packed, transformed or flipped for its kernels."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from darknet_py.device.backend import Program, Recording, Storage
from darknet_py.device.tensor import Memory, Tensor

VARIANTS = 2  # of one kind of packing that are kept for one layer, so that sizes can alternate without packing again


@dataclass(eq=False)
class Packed:
    """One entry of the cache."""

    weights: Tensor
    packed: Tensor
    recording: Recording  # the launches that fill `packed`
    program: Program | None = None  # those launches, once they have been linked
    version: int | None = None  # that the weights had when they were last packed


def link_alone(memory: Memory, recording: Recording) -> Program:
    """Launches that are no part of a plan, with memory of their own for their workspaces."""
    workspaces = {tensor: memory.dev.allocate(tensor.shape) for tensor in recording.workspaces}

    def storage(tensor: Tensor) -> Storage:
        if tensor in workspaces:
            return workspaces[tensor]
        return tensor.storage

    return memory.dev.link(recording.launches, storage)


class PackedWeights:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.entries: dict[tuple[Tensor, Any], dict[tuple[Any, ...], Packed]] = {}  # by weights and kind, then by key
        self.nbytes = 0

    def find(self, weights: Tensor, key: tuple[Any, ...], floats: int, pack: Callable[[Any], None]) -> Packed | None:
        """See `device.WeightCache`. Nothing is packed until `refresh`."""
        kind = key[0]  # such as Winograd's transform. The rest of the key has its variant, such as the tile
        variants = self.entries.setdefault((weights, kind), {})
        if key not in variants:
            if len(variants) >= VARIANTS:
                oldest = next(iter(variants))
                self.nbytes -= variants.pop(oldest).packed.nbytes
            packed = Tensor(self.memory, (floats,))
            if self.nbytes + packed.nbytes > self.memory.dev.memory_limits().cache:
                return None
            variants[key] = Packed(weights, packed, self.memory.dev.record(lambda: pack(packed)))
            self.nbytes += packed.nbytes
        return variants[key]

    def refresh(self, entry: Packed) -> None:
        if entry.version != entry.weights.version:
            program = entry.program or link_alone(self.memory, entry.recording)
            program()
            entry.program = None if entry.recording.workspaces else program  # which it would keep allocated
            entry.version = entry.weights.version  # only now, so that Ctrl-C leaves the entry out of date

    def keep_only(self, wanted: Collection[Packed]) -> None:
        kept = set(wanted)
        self.entries = {
            kind: {key: entry for key, entry in variants.items() if entry in kept}
            for kind, variants in self.entries.items()
        }
        self.nbytes = sum(entry.packed.nbytes for entry in kept)
