"""[unpool]: SegNet's upsampling. Each value goes to where the [maxpool] that `pool` names found its maximum.

The layer finds those places again from the pool's input, so that the pool need keep nothing in inference.
"""

import numpy as np

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import Window
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, earlier_layers, pass_buffer, resize_output, window_cells
from darknet_py.layers.caffe.common import product, zero_delta
from darknet_py.layers.maxpool import MaxpoolLayer


class UnpoolLayer(Layer):
    pool: int
    window: Window
    indexes: Pair  # which cell of each window won
    small: Pair  # scratch, of the input's size
    winners: Pair  # scratch, of the output's size


def make_unpool_layer(section: Section, setup: Setup) -> UnpoolLayer:
    l = UnpoolLayer(UNPOOL, section, setup)
    l.pool = earlier_layers(section, "pool", setup)[0]
    pool = setup.earlier[l.pool]
    if not isinstance(pool, MaxpoolLayer) or pool.window.size > min(pool.window.stride_y, pool.window.stride_x):
        raise section.error("pool", "must name a [maxpool] whose windows do not overlap")
    l.window = pool.window
    l.sources.append(pool.sources[0])
    resize_unpool_layer(l, setup)
    return l


def resize_unpool_layer(l: UnpoolLayer, setup: Setup) -> None:
    if setup.input != setup.shape(l.pool):
        raise ShapeError(f"needs the {setup.shape(l.pool)} of layer {l.pool}, not {setup.input}")
    resize_output(l, setup, setup.shape(l.sources[1]))
    l.indexes = pass_buffer(setup, l.in_shape, dtype=np.int32)
    l.small = pass_buffer(setup, l.in_shape)
    l.winners = pass_buffer(setup, l.out_shape, used=setup.train)


def _scatter(l: UnpoolLayer, s: State[A], x: A, y: A) -> None:
    s.dev.maxpool_backward(x, s.dev.pick(*l.indexes), y, l.out_shape, l.in_shape, l.window, False)


def forward_unpool_layer(l: UnpoolLayer, s: State[A]) -> None:
    s.dev.maxpool(s.inputs[1], s.dev.pick(*l.small), s.dev.pick(*l.indexes), l.out_shape, l.in_shape, l.window)
    _scatter(l, s, s.input, s.dev.pick(l.output, l.output_gpu))


def backward_unpool_layer(l: UnpoolLayer, s: State[A]) -> None:
    """Mask the delta to the cells that won, and sum each window."""
    if s.delta:
        ones = s.dev.pick(*l.small)
        winners = s.dev.pick(*l.winners)
        s.dev.fill(ones, l.in_shape.size, 1.0)
        _scatter(l, s, ones, winners)
        product(s.dev, s.dev.pick(l.delta, l.delta_gpu), winners, winners, l.out_shape)
        zero_delta(s.dev, s.delta, l.in_shape)
        for _, cell, window, block in window_cells(l.out_shape, l.in_shape, l.window, l.in_shape.c):
            s.dev.copy(winners, s.delta.array, cell, window, block, keep=1.0)
    zero_delta(s.dev, s.deltas[1], l.out_shape)


UNPOOL: LayerType[UnpoolLayer] = LayerType(
    ("unpool",), make_unpool_layer, resize_unpool_layer, forward_unpool_layer, backward_unpool_layer
)
