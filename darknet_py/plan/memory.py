"""Layers take turns with buffers, which saves memory and keeps it in the cache."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from darknet_py.layer import Layer

# Each thread writes its own part of a buffer. In one of another size, that part would be in another thread's cache.
ALIKE = 0.8
LARGE = 1 << 20  # floats that leave the threads' caches anyway


class Alias(NamedTuple):
    """An output that is some channels of another layer's."""

    owner: int
    channel: int


def find_home(homes: Mapping[int, Alias], index: int) -> Alias:
    channel = 0
    while index in homes:
        index, channel = homes[index].owner, channel + homes[index].channel
    return Alias(index, channel)


def share_buffers(layers: Sequence[Layer], field: str, kept: Collection[int], homes: Mapping[int, Alias]) -> None:
    """Point `output` or `delta` of layers at a larger layer's, if the two are never in use together.

    Either is in use from its layer to the last one that reads that layer. The layers in `kept` are left out.
    """
    last, spans = {source: l.index for l in layers for source in l.sources}, dict[int, int]()
    for l in layers:  # a bit for each layer at which a buffer is in use
        owner = find_home(homes, l.index).owner
        spans[owner] = spans.get(owner, 0) | (2 << last.get(l.index, l.index)) - (1 << l.index)
    busy: dict[Layer, int] = {}
    for l in sorted(layers, key=lambda l: -getattr(l, field).size):
        own = getattr(l, field)
        if l.index in kept or l.index in homes or not own.size:
            continue
        lender = next((other for other in reversed(busy) if not busy[other] & spans[l.index]), l)
        lender = lender if own.size >= min(LARGE, ALIKE * getattr(lender, field).size) else l
        busy[lender] = busy.get(lender, 0) | spans[l.index]
        setattr(l, field, getattr(lender, field).reshape(-1)[: own.size].reshape(own.shape))
        setattr(l, f"{field}_gpu", getattr(lender, f"{field}_gpu"))
    arrays = {l.index: getattr(l, field) for l in layers}
    for l in (l for l in layers if l.index in homes):
        owner, channel = find_home(homes, l.index)
        setattr(l, field, arrays[owner][..., channel : channel + l.out_shape.c])
