"""What [interp] and an average [pooling] share: each channel's image x becomes down.T @ x @ across.

Each of the two products is a 1x1 convolution, after a transpose has made that axis the channels.
"""

from darknet_py.arrays import A, Host, Shape
from darknet_py.device import POINT, Conv, Device
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, Setup, State, pass_buffer

MAX_SIDE = 8192  # the matrices are dense


class SeparableLayer(Layer):
    matrices: list[Pair]  # down, [input's h][output's h], and across, [input's w][output's w]
    transposed: list[Pair]  # the same, for the backward pass
    scratch: list[Pair]  # two arrays that any stage fits in


def check_sides(*sides: int) -> None:
    """Before the matrices are made."""
    if max(sides) > MAX_SIDE:
        raise ShapeError(f"has a side of {max(sides)} pixels, and the limit is {MAX_SIDE}")


def set_matrices(l: SeparableLayer, setup: Setup, down: Host, across: Host) -> None:
    matrices = [matrix.astype("f") for matrix in (down, across)]
    l.matrices = [setup.dev.constant(matrix[None, None]) for matrix in matrices]
    l.transposed = [setup.dev.constant(matrix.T[None, None]) for matrix in matrices] if setup.train else []
    largest = Shape(*map(max, l.in_shape, l.out_shape))
    l.scratch = [pass_buffer(setup, largest) for _ in range(2)]


def _multiply(dev: Device[A], x: A, matrix: A, y: A, rows: Shape, outputs: int) -> None:
    dev.convolve(x, matrix, y, Conv(rows, rows._replace(c=outputs), POINT, 1))


def _transform(
    l: SeparableLayer, dev: Device[A], matrices: list[Pair], x: A, y: A, old: Shape, new: Shape, add: bool
) -> None:
    n, h, w, c = old
    down, across = (dev.pick(*pair) for pair in matrices)
    before, after = (dev.pick(*pair) for pair in l.scratch)
    dev.transpose(x, before, n, h, w * c)  # [w][c][h]
    _multiply(dev, before, down, after, Shape(n, w, c, h), new.h)  # [w][c][new h]
    dev.transpose(after, before, n, w, c * new.h)  # [c][new h][w]
    _multiply(dev, before, across, after, Shape(n, c, new.h, w), new.w)  # [c][new h][new w]
    dev.transpose(after, y, n, c, new.h * new.w, add)


def forward_separable_layer(l: SeparableLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    _transform(l, s.dev, l.matrices, s.input, output, l.in_shape, l.out_shape, False)


def backward_separable_layer(l: SeparableLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        _transform(l, s.dev, l.transposed, delta, s.delta.array, l.out_shape, l.in_shape, s.delta.add)
