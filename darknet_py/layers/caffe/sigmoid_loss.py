"""[sigmoid_loss]: `[cost] type=logistic` with Caffe's options. A value whose truth is `ignore_label` does not count."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function, Loss
from darknet_py.device.tensor import Pair
from darknet_py.layer import LayerType, Setup, State, axpby, pass_buffer, resize_output
from darknet_py.layers.caffe.common import apply, product
from darknet_py.layers.caffe.normalized_loss import NormalizedLossLayer, normalize_loss, read_loss_options, resize_loss
from darknet_py.layers.cost import flatten, unflatten

CERTAIN = 1e4  # a logit of minus this, with a truth of 0, has no cost and no delta


class SigmoidLossLayer(NormalizedLossLayer):
    counted: Pair  # 1 for each value that counts, and 0 for the others
    logits: Pair  # the output and the truth, with the others made to cost nothing
    targets: Pair


def make_sigmoid_loss_layer(section: Section, setup: Setup) -> SigmoidLossLayer:
    l = SigmoidLossLayer(SIGMOID_LOSS, section, setup)
    read_loss_options(l, section, "batch_size")
    resize_sigmoid_loss_layer(l, setup)
    return l


def resize_sigmoid_loss_layer(l: SigmoidLossLayer, setup: Setup) -> None:
    resize_output(l, setup, setup.input.flat)
    resize_loss(l, setup)
    l.counted, l.logits, l.targets = (pass_buffer(setup, l.out_shape, used=setup.train) for _ in range(3))


def forward_sigmoid_loss_layer(l: SigmoidLossLayer, s: State[A]) -> None:
    output = flatten(l, s)
    if not s.train:
        return
    dev, shape = s.dev, l.out_shape
    counted, logits, targets = (dev.pick(*pair) for pair in (l.counted, l.logits, l.targets))
    if l.ignore_label is None:
        dev.fill(counted, shape.size, 1.0)
    else:
        apply(dev, Function(Formula.ABS, shift=-float(l.ignore_label)), s.context.truth, counted, shape.size)
        apply(dev, Function(Formula.STEP), counted, counted, shape.size)
    product(dev, s.context.truth, counted, targets, shape)
    product(dev, output, counted, logits, shape)
    apply(dev, Function(Formula.POWER, scale=CERTAIN, shift=-CERTAIN), counted, logits, shape.size, add=True)
    delta = dev.pick(l.delta, l.delta_gpu)
    dev.loss(logits, targets, delta, dev.pick(l.cost, l.cost_gpu), shape.n, shape.c, Loss.LOGISTIC)
    normalize_loss(l, s, shape.size, counted)


def backward_sigmoid_loss_layer(l: SigmoidLossLayer, s: State[A]) -> None:
    delta = s.dev.pick(l.delta, l.delta_gpu)
    axpby(s.dev, delta, delta, l.out_shape.size, l.scale)
    unflatten(l, s)


SIGMOID_LOSS: LayerType[SigmoidLossLayer] = LayerType(
    ("sigmoid_loss",),
    make_sigmoid_loss_layer, resize_sigmoid_loss_layer, forward_sigmoid_loss_layer, backward_sigmoid_loss_layer,
)  # fmt: skip
