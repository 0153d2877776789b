"""What [infogain_loss] and [sigmoid_loss] share: a label that does not count, and what the loss is divided by."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function
from darknet_py.device.tensor import Pair
from darknet_py.layer import Layer, Setup, State, pass_buffer
from darknet_py.layers.caffe.common import apply, runs, scale_runs

# What the loss of a pass is divided by: its images, its terms, those of them that count, or nothing.
NORMALIZATIONS = ("batch_size", "full", "valid", "none")


class NormalizedLossLayer(Layer):
    ignore_label: int | None
    normalization: str
    scale: float
    mean: Pair  # one float, which tells how many terms count
    factor: Pair  # one float, for the cost and the delta


def read_loss_options(l: NormalizedLossLayer, section: Section, normalization: str) -> None:
    l.ignore_label = section.integer("ignore_label", 0, minimum=-(2**31)) if section.word("ignore_label") else None
    l.normalization = section.choice("normalization", normalization, {name: name for name in NORMALIZATIONS})
    l.scale = section.number("scale", 1)


def resize_loss(l: NormalizedLossLayer, setup: Setup) -> None:
    l.has_loss = setup.train
    l.truths = setup.input.flat.c if setup.train else 0
    l.cost, l.cost_gpu = setup.dev.mirror((setup.input.n,))
    l.mean = pass_buffer(setup, (1,))
    l.factor = pass_buffer(setup, (1,))


def normalize_loss(l: NormalizedLossLayer, s: State[A], terms: int, counted: A) -> None:
    """Multiply the cost and the delta by the images over the divisor, since the optimiser divides by the images.

    `counted` has the output's size, and sums to the number of terms that count.
    """
    dev, shape = s.dev, l.out_shape
    factor = dev.pick(*l.factor)
    if l.normalization == "valid":
        mean = dev.pick(*l.mean)
        dev.avgpool(counted, mean, runs(1, shape.size))
        # If nothing counts, the delta is zero, and the shift only keeps the factor finite.
        apply(dev, Function(Formula.POWER, scale=float(shape.flat.c), shift=1e-20, power=-1.0), mean, factor, 1)
    else:
        divisor = {"batch_size": shape.n, "full": terms, "none": 1}[l.normalization]
        dev.fill(factor, 1, shape.n / divisor)
    delta = dev.pick(l.delta, l.delta_gpu)
    cost = dev.pick(l.cost, l.cost_gpu)
    scale_runs(dev, delta, factor, delta, runs(1, shape.size))
    scale_runs(dev, cost, factor, cost, runs(1, shape.n))
