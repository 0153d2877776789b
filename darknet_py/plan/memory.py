"""Memory planning: transient tensors that are never in use together share a block, which also keeps it in the cache."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from darknet_py.device.tensor import Tensor

# Each CPU thread writes its own part of a tensor. In a block last used at quite another size, that part would be in
# another thread's cache. So a small tensor joins only a block that it fills to this share.
SIMILAR_SIZE = 0.8
LARGE_BYTES = 4 << 20  # a tensor that leaves the threads' caches anyway


class Lifetime(NamedTuple):
    """The places in the plan of the first and the last operation that use a tensor."""

    first: int
    last: int


@dataclass
class Block:
    """A piece of memory, and the tensors that take turns at it."""

    nbytes: int
    busy: int = 0  # a set of places, as bits: bit i is 1 if one of its tensors is alive at place i
    tensors: list[Tensor] = field(default_factory=list)


def lifetimes(used: Iterable[Sequence[Tensor]]) -> dict[Tensor, Lifetime]:
    """The lifetimes of the transient tensors. `used` has, for each operation in turn, the tensors that it uses."""
    first: dict[Tensor, int] = {}
    last: dict[Tensor, int] = {}
    for place, tensors in enumerate(used):
        for tensor in tensors:
            if tensor.transient:
                first.setdefault(tensor, place)
                last[tensor] = place
    return {tensor: Lifetime(first[tensor], last[tensor]) for tensor in first}


def share_blocks(lives: dict[Tensor, Lifetime], similar_size: float) -> list[Block]:
    """Greedy by size: each tensor, from the largest down, joins the smallest block that is free throughout its life.

    A small tensor that would fill less than `similar_size` of that block gets a new one instead.
    """
    blocks: list[Block] = []
    for tensor in sorted(lives, key=lambda tensor: -tensor.nbytes):
        first, last = lives[tensor]
        places = (1 << (last + 1)) - (1 << first)  # the bits from first to last
        block = next((block for block in reversed(blocks) if not block.busy & places), None)
        if block is None or tensor.nbytes < min(LARGE_BYTES, similar_size * block.nbytes):
            block = Block(tensor.nbytes)
            blocks.append(block)
        block.busy |= places
        block.tensors.append(tensor)
    return blocks


def survivors(blocks: list[Block], lives: dict[Tensor, Lifetime], end: int) -> list[Tensor]:
    """The tensors that hold their values once the operations before place `end` have run.

    In each block that is the tensor which came to life last, since it has overwritten the others.
    """
    found = []
    for block in blocks:
        begun = [tensor for tensor in block.tensors if lives[tensor].first < end]
        if begun:
            found.append(max(begun, key=lambda tensor: lives[tensor].first))
    return found
