"""Layers take turns with buffers, which saves memory and keeps it in the cache."""

from collections.abc import Collection, Sequence

from darknet_py.layer import Layer


def share_buffers(layers: Sequence[Layer], field: str, kept: Collection[int]) -> None:
    """Point `output` or `delta` of layers at a larger layer's, if the two are never in use together.

    Either is in use from its layer to the last one that reads that layer. The layers in `kept` are left out.
    """
    last = {source: l.index for l in layers for source in l.sources}
    buffers: list[tuple[Layer, list[int]]] = []  # an owner, and a bit for each layer at which its buffer is in use
    for l in sorted(layers, key=lambda l: -getattr(l, field).size):
        own = getattr(l, field)
        if l.index in kept or not own.size:
            continue
        span = (2 << last.get(l.index, l.index)) - (1 << l.index)
        owner, busy = next((pair for pair in buffers if not pair[1][0] & span), (l, [0]))
        if owner is l:
            buffers.append((l, busy))
        busy[0] |= span
        setattr(l, field, getattr(owner, field).reshape(-1)[: own.size].reshape(own.shape))
        setattr(l, f"{field}_gpu", getattr(owner, f"{field}_gpu"))
