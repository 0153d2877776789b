"""[reduction]: `scale` times the sum, or the `mean`, over `axis` of (N, C, H, W) and all the axes after it."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, resize_output


class ReductionLayer(Layer):
    axis: int
    mean: bool
    scale: float
    terms: Shape  # the input, such that each result comes from one channel of one image
    factor: float  # of each term in its result


def make_reduction_layer(section: Section, setup: Setup) -> ReductionLayer:
    l = ReductionLayer(REDUCTION, section, setup)
    l.axis = section.integer("axis", 1, 1, 3)
    l.mean = section.flag("mean")
    l.scale = section.number("scale", 1)
    resize_reduction_layer(l, setup)
    return l


def resize_reduction_layer(l: ReductionLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    l.terms = {1: Shape(n, 1, h * w * c, 1), 2: Shape(n, 1, h * w, c), 3: Shape(n * h, 1, w, c)}[l.axis]
    resize_output(l, setup, Shape(n, h if l.axis == 3 else 1, 1, l.terms.c))
    l.factor = l.scale / l.terms.w if l.mean else l.scale


def forward_reduction_layer(l: ReductionLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    s.dev.avgpool(s.input, output, l.terms)
    axpby(s.dev, output, output, l.out_shape.size, l.factor * l.terms.w)


def backward_reduction_layer(l: ReductionLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        s.dev.copy(delta, s.delta.array, View(image=l.terms.c), view(l.terms), l.terms, l.factor, s.delta.add)


REDUCTION: LayerType[ReductionLayer] = LayerType(
    ("reduction",), make_reduction_layer, resize_reduction_layer, forward_reduction_layer, backward_reduction_layer
)
