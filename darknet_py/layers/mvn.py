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
    runs: Shape  # the input, reshaped so that avgpool gives the means
    products: Pair  # scratch
    means: Pair
    gains: Pair  # 1 / (deviation + epsilon)


def make_mvn_layer(section: Section, setup: Setup) -> MvnLayer:
    l = MvnLayer(MVN, section, setup)
    l.across = section.flag("across_channels")
    l.divides = section.flag("normalize_variance", True)
    l.epsilon = section.number("eps", 1e-9, minimum=1e-30)
    resize_mvn_layer(l, setup)
    return l


def resize_mvn_layer(l: MvnLayer, setup: Setup) -> None:
    resize_like_input(l, setup)
    l.runs = Shape(setup.input.n, 1, setup.input.flat.c, 1) if l.across else setup.input
    l.products = setup.dev.mirror(l.runs)
    l.means = setup.dev.mirror((l.runs.n, l.runs.c))
    l.gains = setup.dev.mirror((l.runs.n, l.runs.c))


def _centre(l: MvnLayer, s: State[A], x: A) -> None:
    means = s.dev.pick(*l.means)
    s.dev.avgpool(x, means, l.runs)
    s.dev.copy(means, x, View(image=l.runs.c), view(l.runs), l.runs, -1.0, 1.0)


def _mean_product(l: MvnLayer, s: State[A], x: A, y: A, means: A) -> None:
    products = s.dev.pick(*l.products)
    s.dev.multiply(x, y, products, l.runs, view(l.runs), spread=False, add=False)
    s.dev.avgpool(products, means, l.runs)


def forward_mvn_layer(l: MvnLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    gains = s.dev.pick(*l.gains)
    axpby(s.dev, s.input, output, l.runs.size)
    _centre(l, s, output)
    if l.divides:
        _mean_product(l, s, output, output, gains)
        root = Function(Formula.POWER, power=0.5)
        reciprocal = Function(Formula.POWER, shift=l.epsilon, power=-1.0)
        for f in (root, reciprocal):
            s.dev.function(gains, None, gains, l.runs.n * l.runs.c, f, slope=False, add=False)
        s.dev.multiply(output, gains, output, l.runs, View(image=l.runs.c), spread=False, add=False)


def backward_mvn_layer(l: MvnLayer, s: State[A]) -> None:
    """As in Caffe, the gradient leaves epsilon out."""
    if s.delta:
        dev = s.dev
        delta = s.dev.pick(l.delta, l.delta_gpu)
        each = View(image=l.runs.c)
        _centre(l, s, delta)
        if l.divides:
            output = dev.pick(l.output, l.output_gpu)
            means = dev.pick(*l.means)
            products = dev.pick(*l.products)
            _mean_product(l, s, delta, output, means)
            dev.multiply(output, means, products, l.runs, each, spread=False, add=False)
            axpby(dev, products, delta, l.runs.size, -1.0, 1.0)
            dev.multiply(delta, dev.pick(*l.gains), delta, l.runs, each, spread=False, add=False)
        axpby(dev, delta, s.delta.array, l.runs.size, keep=s.delta.add)


MVN: LayerType[MvnLayer] = LayerType(("mvn",), make_mvn_layer, resize_mvn_layer, forward_mvn_layer, backward_mvn_layer)
