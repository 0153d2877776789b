"""[upsample] and [reorg3d]: each pixel of a small image stands for a square of pixels in a large one."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, Window
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, clear_rest, resize_output, window_cells

MAX_STRIDE = 64


class ResampleLayer(Layer):
    stride: int
    scale = 1.0
    columns_first = False  # [reorg3d] takes a square's pixels column by column
    moves: list[tuple[View, View, Shape]]  # for each pixel of the square: from the input, to the output, the block


def make_upsample_layer(section: Section, setup: Setup) -> ResampleLayer:
    """Nearest neighbour. A negative stride goes the other way, and sums each square."""
    l = ResampleLayer(UPSAMPLE, section, setup)
    l.stride = section.integer("stride", 2, -MAX_STRIDE, MAX_STRIDE)
    l.scale = section.number("scale", 1)
    if not l.stride:
        raise section.error("stride", "must not be 0")
    resize_upsample_layer(l, setup)
    return l


def resize_upsample_layer(l: ResampleLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    step = abs(l.stride)
    square = Window(step, step, step, 0)
    if l.stride > 0:
        resize_output(l, setup, Shape(n, h * step, w * step, c))
        l.moves = [(small, big, block) for _, big, small, block in window_cells(l.out_shape, l.in_shape, square, c)]
    else:
        resize_output(l, setup, Shape(n, h // step, w // step, c))
        l.moves = [(big, small, block) for _, big, small, block in window_cells(l.in_shape, l.out_shape, square, c)]


def make_reorg3d_layer(section: Section, setup: Setup) -> ResampleLayer:
    """Space to depth: the pixels of a square become the channels of one pixel."""
    section.refuse("reverse")
    l = ResampleLayer(REORG3D, section, setup)
    l.stride = section.integer("stride", 1, 1, MAX_STRIDE)
    l.columns_first = section.flag("columns_first")
    resize_reorg3d_layer(l, setup)
    return l


def folded(shape: Shape, stride: int) -> Shape:
    if shape.h % stride or shape.w % stride:
        raise ShapeError(f"cannot cut {shape} into squares of {stride}")
    return Shape(shape.n, shape.h // stride, shape.w // stride, shape.c * stride**2)


def resize_reorg3d_layer(l: ResampleLayer, setup: Setup) -> None:
    resize_output(l, setup, folded(setup.input, l.stride))
    cells = window_cells(l.in_shape, l.out_shape, Window(l.stride, l.stride, l.stride, 0), l.out_shape.c)
    l.moves = []
    for i, big, small, block in cells:
        y, x = divmod(i, l.stride)
        place = x * l.stride + y if l.columns_first else i
        l.moves.append((big, small._replace(start=place * block.c), block))


def forward_resample_layer(l: ResampleLayer, s: State[A]) -> None:
    for i, (source, target, block) in enumerate(l.moves):
        keep = i > 0 and target == l.moves[0][1]  # a negative stride sums the square's pixels in one place
        s.dev.copy(s.input, s.dev.pick(l.output, l.output_gpu), source, target, block, l.scale, keep)


def backward_resample_layer(l: ResampleLayer, s: State[A]) -> None:
    if s.delta:
        step = max(1, -l.stride)  # sums leave out the pixels past the last whole square
        covered = l.in_shape._replace(h=l.in_shape.h // step * step, w=l.in_shape.w // step * step)
        add = clear_rest(s.dev, s.delta, l.in_shape, covered)
        for i, (source, target, block) in enumerate(l.moves):
            keep = add or (i > 0 and source == l.moves[0][0])  # an upsampled pixel gets the deltas of all its copies
            s.dev.copy(s.dev.pick(l.delta, l.delta_gpu), s.delta.array, target, source, block, l.scale, keep)


UPSAMPLE: LayerType[ResampleLayer] = LayerType(
    ("upsample",), make_upsample_layer, resize_upsample_layer, forward_resample_layer, backward_resample_layer
)
REORG3D: LayerType[ResampleLayer] = LayerType(
    ("reorg3d",), make_reorg3d_layer, resize_reorg3d_layer, forward_resample_layer, backward_resample_layer
)
