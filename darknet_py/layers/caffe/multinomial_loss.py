"""[multinomial_loss]: the cross-entropy of an input that is probabilities already. Its output is that, flattened."""

from darknet_py.arrays import A
from darknet_py.cfg import Section
from darknet_py.device import Formula, Function, Loss
from darknet_py.layer import LayerType, Setup, State
from darknet_py.layers.caffe.common import apply
from darknet_py.layers.cost import CostLayer, backward_cost_layer, forward_cost_layer, resize_cost_layer

RECIPROCAL = Function(Formula.POWER, shift=1e-20, power=-1.0)  # with Caffe's floor under a probability


def make_multinomial_loss_layer(section: Section, setup: Setup) -> CostLayer:
    l = CostLayer(MULTINOMIAL_LOSS, section, setup)
    l.loss = Loss.CROSS_ENTROPY
    l.scale = section.number("scale", 1)
    resize_cost_layer(l, setup)
    return l


def forward_multinomial_loss_layer(l: CostLayer, s: State[A]) -> None:
    """The kernel's delta is that of a softmax's input. The probabilities' own is truth / p."""
    forward_cost_layer(l, s)
    if s.train and not s.context.own_loss:
        probabilities = s.dev.pick(l.output, l.output_gpu)
        delta = s.dev.pick(l.delta, l.delta_gpu)
        apply(s.dev, RECIPROCAL, probabilities, delta, l.out_shape.size, times=s.context.truth)


MULTINOMIAL_LOSS: LayerType[CostLayer] = LayerType(
    ("multinomial_loss",),
    make_multinomial_loss_layer, resize_cost_layer, forward_multinomial_loss_layer, backward_cost_layer,
)  # fmt: skip
