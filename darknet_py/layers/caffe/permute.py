"""[permute]: put the axes (N, C, H, W) in another `order`. The batch stays first."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Device, View, view
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, pass_buffer, resize_output


class PermuteLayer(Layer):
    order: list[int]  # axis i of the output is axis order[i] of the input
    scratch: Pair


def make_permute_layer(section: Section, setup: Setup) -> PermuteLayer:
    l = PermuteLayer(PERMUTE, section, setup)
    l.order = section.integers("order")
    if sorted(l.order) != [0, 1, 2, 3] or l.order[0] != 0:
        raise section.error("order", "needs 0, and then 1, 2 and 3 in any order")
    resize_permute_layer(l, setup)
    return l


def resize_permute_layer(l: PermuteLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    _, channels, height, width = ((n, c, h, w)[axis] for axis in l.order)
    resize_output(l, setup, Shape(n, height, width, channels))
    l.scratch = pass_buffer(setup, setup.input)


def _permute(dev: Device[A], x: A, scratch: A, y: A, shape: Shape, order: list[int], add: bool) -> None:
    """An image of x lies in memory as [h][w][c]. The cases are the order in which y holds those same axes."""
    n, h, w, c = shape
    names = "nchw"
    layout = names[order[2]] + names[order[3]] + names[order[1]]
    if layout == "hwc":
        axpby(dev, x, y, shape.size, keep=add)
    elif layout == "whc":
        dev.copy(x, y, view(shape), View(image=h * w * c, row=c, pixel=h * c), shape, keep=add)
    elif layout == "hcw":
        dev.transpose(x, y, n * h, w, c, add)
    elif layout == "wch":
        dev.transpose(x, y, n, h, w * c, add)
    elif layout == "chw" or w == 1:
        dev.transpose(x, y, n, h * w, c, add)
    else:  # cwh, by way of hcw
        dev.transpose(x, scratch, n * h, w, c)
        dev.transpose(scratch, y, n, h, c * w, add)


def forward_permute_layer(l: PermuteLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    _permute(s.dev, s.input, s.dev.pick(*l.scratch), output, l.in_shape, l.order, False)


def backward_permute_layer(l: PermuteLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        inverse = [l.order.index(axis) for axis in range(4)]
        _permute(s.dev, delta, s.dev.pick(*l.scratch), s.delta.array, l.out_shape, inverse, s.delta.add)


PERMUTE: LayerType[PermuteLayer] = LayerType(
    ("permute",), make_permute_layer, resize_permute_layer, forward_permute_layer, backward_permute_layer
)
