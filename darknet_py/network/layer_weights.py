"""One layer's arrays, by Darknet's names and in its order."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.cfg import suggest
from darknet_py.device import BATCHNORM_EPSILON
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer, Param, Piece
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.gated import GRU, LSTM
from darknet_py.layers.rnn import RNN
from darknet_py.network import Network
from darknet_py.scalars import plain_numbers

MATRIX_LAYERS = CONNECTED, RNN, LSTM, GRU  # whose weights Darknet holds as [outputs][inputs]


def find_layer(net: Network, layer: int | str) -> Layer:
    """By its number, which counts from the end if it is negative, or by the `name` in its section."""
    if isinstance(layer, str):
        named = {l.section.raw("name"): l for l in net.layers if "name" in l.section.options}
        if layer not in named:
            raise DarknetError(f"{net.section.path} has no layer named {layer!r}{suggest(layer, named)}")
        return named[layer]
    try:
        return net.layers[operator.index(layer)]
    except (IndexError, TypeError):
        raise DarknetError(f"a layer is a name or a number from 0 to {len(net.layers) - 1}, not {layer!r}") from None


def _pieces(l: Layer) -> dict[str, Piece]:
    if l.named:
        return l.named
    pieces: dict[str, Piece] = {}
    for number, p in enumerate(l.params):
        pieces[f"{p.name}{number}" if p.name in pieces else p.name] = p, slice(None)
    return pieces


def _in_darknet_order(p: Param, values: Host) -> Host:
    """A view. Convolutions are [filters][channels][y][x], also where their file is `flipped`."""
    if p.order is None:
        return values
    return values.transpose((3, 2, 0, 1) if values.ndim == 4 else p.order)


def _get(l: Layer, p: Param, part: slice) -> Host:
    values = _in_darknet_order(p, p.values.read()[..., part]).copy()
    return values.reshape(len(values), -1) if l.type in MATRIX_LAYERS and values.ndim == 4 else values


@plain_numbers
def get_weights(net: Network, layer: int | str) -> dict[str, Host]:
    """New arrays, such as `biases`, `scales`, `rolling_mean`, `rolling_variance` and `weights`."""
    with net.lock:
        l = find_layer(net, layer)
        return {name: _get(l, p, part) for name, (p, part) in _pieces(l).items()}


def _checked(l: Layer, name: str, array: ArrayLike, old: dict[str, Host]) -> Host:
    subject = f"layer {l.index}, [{l.section.name}],"
    if name not in old:
        raise DarknetError(f"{subject} has no array {name!r}. It has {', '.join(old) or 'none'}")
    values = np.asarray(array)
    if values.dtype.kind not in "fiub" or values.shape not in (old[name].shape, (old[name].size,)):
        raise DarknetError(f"{subject} needs {name} of shape {old[name].shape}, not {values.dtype} {values.shape}")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise DarknetError(f"{subject} cannot take {name} that hold NaN or infinity")
    if "rolling_variance" in name and values.min() <= np.float32(-BATCHNORM_EPSILON):
        raise DarknetError(f"{subject} cannot take a negative {name}")
    return values


def _set(l: Layer, arrays: dict[str, Host]) -> None:
    for name, values in arrays.items():
        p, part = _pieces(l)[name]
        with p.values.editing() as whole:
            target = _in_darknet_order(p, whole[..., part])
            target[...] = values.reshape(target.shape)


@plain_numbers
def set_weights(net: Network, layer: int | str, **arrays: ArrayLike) -> None:
    """Replace some of the arrays that `get_weights` gives. If one is refused, none is changed."""
    with net.lock:
        l = find_layer(net, layer)
        old = get_weights(net, layer)
        new = {name: _checked(l, name, array, old) for name, array in arrays.items()}
        try:
            _set(l, new)
        except BaseException:  # such as Ctrl-C
            _set(l, old)
            raise
