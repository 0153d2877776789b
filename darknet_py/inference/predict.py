"""Arrays in, arrays out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host, ceil_div
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer
from darknet_py.network import Network
from darknet_py.passes import forward_network, get_output, set_input
from darknet_py.resize import resize_network

BATCH_BYTES = 256 << 20  # of activations. A larger batch gains little speed


def check_input(net: Network, x: ArrayLike) -> Host:
    """As (N, C, H, W). A network whose input is flat also takes (N, inputs)."""
    x, (_, h, w, c) = np.asarray(x), net.shape
    if x.dtype.kind != "f":
        raise DarknetError(f"the input must be floats, such as pixels / 255, not {x.dtype}")
    if x.shape[1:] == (c,) and h == w == 1:
        x = x[:, :, None, None]
    if x.shape[1:] != (c, h, w) or not len(x):
        hint = ". resize_network changes the size" if x.ndim == 4 and x.shape[1] == c and len(x) else ""
        raise DarknetError(f"the input must have the shape (N, {c}, {h}, {w}), not {x.shape}{hint}")
    return x


def output_layers(net: Network) -> list[Layer]:
    return [next((l for l in reversed(net.layers) if l.type.names[0] != "cost"), net.layers[0])]


def batch_for(net: Network, rows: int) -> int:
    """How many of so many rows to take through at a time. A network in training keeps its buffers if it can."""
    if net.train and rows >= net.shape.n:
        return net.shape.n
    row_bytes = sum(l.output.nbytes for l in net.layers) // net.shape.n + 8 * net.shape.flat.c
    return ceil_div(rows, ceil_div(rows, max(1, BATCH_BYTES // row_bytes)))


def predict_padded(net: Network, x: Host, batch: int, layers: list[Layer] | None = None) -> list[Host]:
    """One pass at this batch, which x need not fill: a short last chunk is not worth a resize."""
    with net.lock:
        layers = layers or output_layers(net)
        resize_network(net, batch=batch)
        set_input(net, x)
        forward_network(net, last=max(l.index for l in layers))
        return [get_output(net, l)[: len(x)] for l in layers]


def network_predict(net: Network, x: ArrayLike, layers: Sequence[int] | None = None) -> list[Host]:
    """The network's outputs for x, or those of the given layers, as new (N, C, H, W) arrays."""
    with net.lock:
        x, count = check_input(net, x), len(net.layers)
        if layers is not None and not (len(layers) and all(-count <= i < count for i in layers)):
            raise DarknetError(f"layers must be a list of numbers from 0 to {count - 1}, not {layers}")
        wanted = output_layers(net) if layers is None else [net.layers[i] for i in layers]
        batch = batch_for(net, len(x))
        chunks = [predict_padded(net, x[start : start + batch], batch, wanted) for start in range(0, len(x), batch)]
        return chunks[0] if len(chunks) == 1 else [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
