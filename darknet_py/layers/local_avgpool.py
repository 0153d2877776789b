"""[local_avgpool]: the mean of every window's cells inside the image, or with `count_padding` inside its padding."""

import numpy as np

from darknet_py.arrays import A, Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import View
from darknet_py.device.tensor import Tensor
from darknet_py.layer import LayerType, Setup, State, window_cells
from darknet_py.layers.maxpool import PoolLayer, read_pool, resize_pool


class LocalAvgpoolLayer(PoolLayer):
    cells: list[tuple[int, View, View, Shape]]  # see window_cells
    shares: Tensor  # [h][w]: one over the number of cells in each window
    shares_gpu: Tensor | None


def make_local_avgpool_layer(section: Section, setup: Setup) -> LocalAvgpoolLayer:
    l = LocalAvgpoolLayer(LOCAL_AVGPOOL, section, setup)
    read_pool(l, section)
    resize_local_avgpool_layer(l, setup)
    return l


def resize_local_avgpool_layer(l: LocalAvgpoolLayer, setup: Setup) -> None:
    resize_pool(l, setup)
    win = l.window
    l.cells = list(window_cells(l.in_shape, l.out_shape, win, l.out_shape.c))
    margin = win.pad if l.section.flag("count_padding") else 0

    def counted_cells(extent: int, windows: int, stride: int) -> Host:
        """Of each window along one axis."""
        starts = np.arange(windows) * stride - win.pad
        return np.asarray(np.minimum(starts + win.size, extent + margin) - np.maximum(starts, -margin))

    rows = counted_cells(l.in_shape.h, l.out_shape.h, win.stride_y)
    columns = counted_cells(l.in_shape.w, l.out_shape.w, win.stride_x)
    l.shares, l.shares_gpu = setup.dev.constant(1 / np.outer(rows, columns).astype(np.float32))


def _divide_by_counts(l: LocalAvgpoolLayer, s: State[A], y: A) -> None:
    s.dev.multiply(
        y, s.dev.pick(l.shares, l.shares_gpu), y, l.out_shape, View(row=l.out_shape.w, pixel=1), spread=True, add=False
    )


def forward_local_avgpool_layer(l: LocalAvgpoolLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    s.dev.fill(output, l.out_shape.size, 0.0)
    for _, cell, window, block in l.cells:
        s.dev.copy(s.input, output, cell, window, block, keep=1.0)
    _divide_by_counts(l, s, output)


def backward_local_avgpool_layer(l: LocalAvgpoolLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        _divide_by_counts(l, s, delta)
        if not s.delta.add:
            s.dev.fill(s.delta.array, l.in_shape.size, 0.0)
        for _, cell, window, block in l.cells:
            s.dev.copy(delta, s.delta.array, window, cell, block, keep=1.0)


LOCAL_AVGPOOL: LayerType[LocalAvgpoolLayer] = LayerType(
    ("local_avgpool", "local_avg"),
    make_local_avgpool_layer, resize_local_avgpool_layer, forward_local_avgpool_layer, backward_local_avgpool_layer,
)  # fmt: skip
