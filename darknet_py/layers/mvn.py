"""[mvn]: take away the mean of each channel of each image, or of the whole image, and divide by the deviation."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function, View, view
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, resize_like_input


class MvnLayer(Layer):
    across: bool
    divides: bool
    epsilon: float
    runs: Shape  # the input, such that each mean is of one channel of one image
    products: Pair
    means: Pair
    gains: Pair


def make_mvn_layer(section: Section, setup: Setup) -> MvnLayer:
    l = MvnLayer(MVN, section, setup)
    l.across, l.divides = section.flag("across_channels"), section.flag("normalize_variance", True)
    l.epsilon = section.number("eps", 1e-9, minimum=1e-30)
    resize_mvn_layer(l, setup)
    return l


def resize_mvn_layer(l: MvnLayer, setup: Setup) -> None:
    resize_like_input(l, setup)
    l.runs = Shape(setup.input.n, 1, setup.input.flat.c, 1) if l.across else setup.input
    l.products, l.means, l.gains = map(setup.dev.mirror, (l.runs, *[(l.runs.n, l.runs.c)] * 2))


def _centre(l: MvnLayer, s: State[A], x: A) -> None:
    s.dev.avgpool(x, means := s.dev.pick(*l.means), l.runs)
    s.dev.copy(means, x, View(image=l.runs.c), view(l.runs), l.runs, -1.0, 1.0)


def _mean_product(l: MvnLayer, s: State[A], x: A, y: A, means: A) -> None:
    s.dev.multiply(x, y, products := s.dev.pick(*l.products), l.runs, view(l.runs), False, False)
    s.dev.avgpool(products, means, l.runs)


def forward_mvn_layer(l: MvnLayer, s: State[A]) -> None:
    output, gains = s.dev.pick(l.output, l.output_gpu), s.dev.pick(*l.gains)
    axpby(s.dev, s.input, output, l.runs.size)
    _centre(l, s, output)
    if l.divides:
        _mean_product(l, s, output, output, gains)
        for f in Function(Formula.POWER, power=0.5), Function(Formula.POWER, shift=l.epsilon, power=-1.0):
            s.dev.function(gains, None, gains, l.runs.n * l.runs.c, f, False, False)
        s.dev.multiply(output, gains, output, l.runs, View(image=l.runs.c), False, False)


def backward_mvn_layer(l: MvnLayer, s: State[A]) -> None:
    """As in Caffe, the gradient takes epsilon for nothing."""
    if s.delta:
        dev, delta, each = s.dev, s.dev.pick(l.delta, l.delta_gpu), View(image=l.runs.c)
        _centre(l, s, delta)
        if l.divides:
            output, means, products = dev.pick(l.output, l.output_gpu), dev.pick(*l.means), dev.pick(*l.products)
            _mean_product(l, s, delta, output, means)
            dev.multiply(output, means, products, l.runs, each, False, False)
            axpby(dev, products, delta, l.runs.size, -1.0, 1.0)
            dev.multiply(delta, dev.pick(*l.gains), delta, l.runs, each, False, False)
        axpby(dev, delta, s.delta.array, l.runs.size, keep=s.delta.add)


MVN: LayerType[MvnLayer] = LayerType(("mvn",), make_mvn_layer, resize_mvn_layer, forward_mvn_layer, backward_mvn_layer)
