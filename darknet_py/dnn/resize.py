"""OpenCV's bilinear resize. Pixels are squares whose centres line up, and nothing is smoothed."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device.jit_cache import compile_cached, on_first_use

ONE = 2048  # OpenCV weighs bytes in fixed point, with 11 bits after the point


class Taps(NamedTuple):
    """For each output column, or each row: the two of the input that it mixes."""

    indexes: Host  # [outputs][2]
    weights: Host  # [outputs][2]


@functools.lru_cache(16)
def taps(extent: int, zoom: float, first: int, count: int, across: bool) -> Taps:
    """Outputs `first` to `first + count` of an axis of `extent` pixels, made `zoom` times as long."""
    centres = ((np.arange(first, first + count) + 0.5) * (1 / zoom) - 0.5).astype(np.float32)
    if across:  # beyond the edge OpenCV takes one column, but mixes a row with itself, which rounds differently
        centres = centres.clip(0, extent - 1)
    below = np.floor(centres)
    indexes = np.stack([below, below + 1], 1).clip(0, extent - 1).astype(np.uint32)
    return Taps(indexes, np.stack([1 - (centres - below), centres - below], 1))


def _resize_bytes(
    image: Host, columns: Host, column_weights: Host, rows: Host, row_weights: Host, mean: Host, scale: Host, out: Host
) -> None:
    """image is [h][w][c] and out [c][rows][columns]. The shifts are OpenCV's, so that every byte rounds alike."""
    channels, height, width = out.shape
    mixed = np.empty((2, channels, width), np.int32)  # two rows of the image, resized across
    held = np.full(2, -1)  # which rows those are. Row r goes to mixed[r % 2], so that neighbours never collide
    for y in range(height):
        for row in rows[y]:
            if held[row % 2] == row:
                continue
            held[row % 2] = row
            for c in range(channels):
                source, target = image[row, :, c], mixed[row % 2, c]
                for x in range(width):
                    left = source[columns[x, 0]] * column_weights[x, 0]
                    right = source[columns[x, 1]] * column_weights[x, 1]
                    target[x] = (left + right) >> 4
        upper_weight, lower_weight = row_weights[y]
        for c in range(channels):
            upper, lower = mixed[rows[y, 0] % 2, c], mixed[rows[y, 1] % 2, c]
            line, shift, gain = out[c, y], mean[c], scale[c]
            for x in range(width):
                total = (np.int32(upper[x] * upper_weight) >> 16) + (np.int32(lower[x] * lower_weight) >> 16)
                line[x] = (np.float32(np.int32(total + 2) >> 2) - shift) * gain


@on_first_use
def _compiled() -> Callable[..., None]:
    from numba import njit, types  # slow to import

    axis = types.uint32[:, ::1], types.int32[:, ::1]
    floats = types.float32[::1]
    signature = types.Array(types.uint8, 3, "A", readonly=True), *axis, *axis, floats, floats, types.float32[:, :, ::1]
    compiled: Callable[..., None] = compile_cached(functools.partial(njit, signature, nogil=True), _resize_bytes)
    return compiled


def resize(image: Host, columns: Taps, rows: Taps, mean: Host, scale: Host, out: Host) -> None:
    """out[c][y][x] = (the resized image[y][x][c] - mean[c]) * scale[c]."""
    if image.dtype == np.uint8:
        column_weights, row_weights = (np.rint(axis.weights * ONE).astype(np.int32) for axis in (columns, rows))
        _compiled()(image, columns.indexes, column_weights, rows.indexes, row_weights, mean, scale, out)
        return
    planes = image.transpose(2, 0, 1)
    planes = (planes[:, :, columns.indexes] * columns.weights).sum(3)
    planes = (planes[:, rows.indexes] * rows.weights[:, :, None]).sum(2)
    out[...] = (planes - mean[:, None, None]) * scale[:, None, None]
