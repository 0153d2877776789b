"""[contrastive_loss]: a siamese network's loss on the previous layer and the one that `from` names.

The output is their distance d, and the truth is 1 for a similar pair and 0 for another. A similar pair costs d^2 / 2.
Another costs max(margin - d, 0)^2 / 2, or with `legacy` max(margin - d^2, 0) / 2.
"""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function
from darknet_py.device.tensor import Pair
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, earlier_layers, pass_buffer, resize_output
from darknet_py.layers.caffe.common import apply, product, runs, scale_runs

RECIPROCAL = Function(Formula.POWER, shift=1e-4, power=-1.0)  # of a distance, with Caffe's guard against 0


class ContrastiveLossLayer(Layer):
    """Its delta is a factor for each pair: the first input's delta is that times the difference."""

    margin: float
    legacy: bool
    scale: float
    pairs: Shape  # an input, as one run for each pair
    difference: Pair  # the first input less the second
    products: Pair  # scratch, of an input's size
    squared: Pair  # of each pair: d^2
    pushed: Pair  # 1 for a pair that is not similar and lies within the margin
    shortfall: Pair  # how far within


def make_contrastive_loss_layer(section: Section, setup: Setup) -> ContrastiveLossLayer:
    l = ContrastiveLossLayer(CONTRASTIVE_LOSS, section, setup)
    l.sources.append(earlier_layers(section, "from", setup)[0])
    l.margin = section.number("margin", 1, minimum=0)
    l.legacy = section.flag("legacy")
    l.scale = section.number("scale", 1)
    resize_contrastive_loss_layer(l, setup)
    return l


def resize_contrastive_loss_layer(l: ContrastiveLossLayer, setup: Setup) -> None:
    shape = setup.input
    if setup.shape(l.sources[1]) != shape:
        raise ShapeError(f"cannot compare {shape} and {setup.shape(l.sources[1])}")
    resize_output(l, setup, Shape(shape.n, 1, 1, 1))
    l.has_loss = setup.train
    l.truths = 1 if setup.train else 0
    l.cost, l.cost_gpu = setup.dev.mirror((shape.n,))
    l.pairs = runs(shape.n, shape.flat.c)
    l.difference, l.products = (pass_buffer(setup, shape) for _ in range(2))
    l.squared, l.pushed, l.shortfall = (pass_buffer(setup, (shape.n,)) for _ in range(3))


def _measure_loss(l: ContrastiveLossLayer, s: State[A], distance: A, squared: A) -> None:
    dev, count, similar = s.dev, l.pairs.n, s.context.truth
    pushed = dev.pick(*l.pushed)
    shortfall = dev.pick(*l.shortfall)
    gap = squared if l.legacy else distance
    apply(dev, Function(Formula.POWER, scale=-1.0, shift=1.0), similar, pushed, count)
    apply(dev, Function(Formula.STEP, scale=-1.0, shift=l.margin), gap, pushed, count, times=pushed)
    apply(dev, Function(Formula.POWER, scale=-1.0, shift=l.margin), gap, shortfall, count, times=pushed)

    cost = dev.pick(l.cost, l.cost_gpu)
    half = Function(Formula.POWER, factor=0.5)
    apply(dev, half, squared, cost, count, times=similar)
    apply(dev, half, shortfall, cost, count, times=pushed if l.legacy else shortfall, add=True)

    delta = dev.pick(l.delta, l.delta_gpu)
    axpby(dev, similar, delta, count, -1.0)
    if l.legacy:
        axpby(dev, pushed, delta, count, keep=1.0)
    else:
        apply(dev, RECIPROCAL, distance, delta, count, times=shortfall, add=True)


def forward_contrastive_loss_layer(l: ContrastiveLossLayer, s: State[A]) -> None:
    dev = s.dev
    difference, products, squared = (dev.pick(*pair) for pair in (l.difference, l.products, l.squared))
    axpby(dev, s.inputs[0], difference, l.pairs.size)
    axpby(dev, s.inputs[1], difference, l.pairs.size, -1.0, 1.0)
    product(dev, difference, difference, products, l.pairs.flat)
    dev.avgpool(products, squared, l.pairs)
    axpby(dev, squared, squared, l.pairs.n, l.pairs.w)
    distance = dev.pick(l.output, l.output_gpu)
    apply(dev, Function(Formula.POWER, power=0.5), squared, distance, l.pairs.n)
    if s.train:
        _measure_loss(l, s, distance, squared)


def backward_contrastive_loss_layer(l: ContrastiveLossLayer, s: State[A]) -> None:
    factors = s.dev.pick(l.delta, l.delta_gpu)
    first_delta = s.dev.pick(*l.products)
    scale_runs(s.dev, s.dev.pick(*l.difference), factors, first_delta, l.pairs)
    for delta, sign in zip(s.deltas, (1, -1), strict=True):
        if delta:
            axpby(s.dev, first_delta, delta.array, l.pairs.size, sign * l.scale, delta.add)


CONTRASTIVE_LOSS: LayerType[ContrastiveLossLayer] = LayerType(
    ("contrastive_loss",),
    make_contrastive_loss_layer, resize_contrastive_loss_layer,
    forward_contrastive_loss_layer, backward_contrastive_loss_layer,
)  # fmt: skip
