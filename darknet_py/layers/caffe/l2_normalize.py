"""[l2_normalize]: divide the channels of each pixel, or with `across_spatial` each image, by their L2 norm."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, pass_buffer, resize_like_input
from darknet_py.layers.caffe.common import apply, product, runs, scale_runs


class NormalizeLayer(Layer):
    across_spatial: bool
    epsilon: float  # added to the sum of squares
    vectors: Shape  # the input, as the runs that each have a norm
    products: Pair  # scratch, of the input's size
    gains: Pair  # one over each norm
    means: Pair  # scratch, with a number for each vector


def make_normalize_layer(section: Section, setup: Setup) -> NormalizeLayer:
    l = NormalizeLayer(L2_NORMALIZE, section, setup)
    l.across_spatial = section.flag("across_spatial")
    l.epsilon = section.number("eps", 1e-10, minimum=1e-30)
    resize_normalize_layer(l, setup)
    return l


def resize_normalize_layer(l: NormalizeLayer, setup: Setup) -> None:
    resize_like_input(l, setup)
    shape = setup.input.flat if l.across_spatial else setup.input
    l.vectors = runs(shape.pixels, shape.c)
    l.products = pass_buffer(setup, shape)
    l.gains = pass_buffer(setup, (shape.pixels,))
    l.means = pass_buffer(setup, (shape.pixels,))


def _mean_product(l: NormalizeLayer, s: State[A], a: A, b: A) -> A:
    """Of each vector: the dot product of a and b, over its length."""
    products = s.dev.pick(*l.products)
    means = s.dev.pick(*l.means)
    product(s.dev, a, b, products, l.vectors.flat)
    s.dev.avgpool(products, means, l.vectors)
    return means


def forward_normalize_layer(l: NormalizeLayer, s: State[A]) -> None:
    gains = s.dev.pick(*l.gains)
    inverse_norm = Function(Formula.POWER, scale=float(l.vectors.w), shift=l.epsilon, power=-0.5)
    apply(s.dev, inverse_norm, _mean_product(l, s, s.input, s.input), gains, l.vectors.n)
    scale_runs(s.dev, s.input, gains, s.dev.pick(l.output, l.output_gpu), l.vectors)


def backward_normalize_layer(l: NormalizeLayer, s: State[A]) -> None:
    """(delta - output * dot(delta, output)) / norm."""
    if s.delta:
        output = s.dev.pick(l.output, l.output_gpu)
        delta = s.dev.pick(l.delta, l.delta_gpu)
        terms = s.dev.pick(*l.products)
        scale_runs(s.dev, output, _mean_product(l, s, delta, output), terms, l.vectors)
        axpby(s.dev, delta, terms, l.vectors.size, keep=-l.vectors.w)
        scale_runs(s.dev, terms, s.dev.pick(*l.gains), s.delta.array, l.vectors, s.delta.add)


L2_NORMALIZE: LayerType[NormalizeLayer] = LayerType(
    ("l2_normalize",), make_normalize_layer, resize_normalize_layer, forward_normalize_layer, backward_normalize_layer
)
