"""[cost]: the distance between the previous layer and the truth. Its output is its input, flattened."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import Loss, View
from darknet_py.layer import Layer, LayerType, Setup, State, axpby, resize_output

LOSSES = {loss.name.lower(): loss for loss in Loss if loss != Loss.CROSS_ENTROPY}


class CostLayer(Layer):
    optional_loss = True
    loss: Loss | None
    scale = 1.0


def make_cost_layer(section: Section, setup: Setup) -> CostLayer:
    l = CostLayer(COST, section, setup)
    l.loss, l.scale = section.choice("type", "sse", LOSSES), section.number("scale", 1)
    resize_cost_layer(l, setup)
    return l


def resize_cost_layer(l: CostLayer, setup: Setup, shape: Shape | None = None) -> None:
    resize_output(l, setup, shape or setup.input.flat)
    l.cost, l.cost_gpu = setup.dev.mirror((setup.input.n,))
    l.has_loss = setup.train and l.loss is not None
    l.truths = l.out_shape.flat.c * l.has_loss


def flatten(l: Layer, s: State[A]) -> A:
    """Copy the input to the output in Darknet's order, channel after channel."""
    (n, h, w, c), output = l.in_shape, s.dev.pick(l.output, l.output_gpu)
    s.dev.transpose(s.input, output, n, h * w, c)
    return output


def measure_loss(l: CostLayer, s: State[A], output: A) -> None:
    if s.train and l.loss is not None and not s.context.own_loss:
        delta, cost = s.dev.pick(l.delta, l.delta_gpu), s.dev.pick(l.cost, l.cost_gpu)
        s.dev.loss(output, s.context.truth, delta, cost, l.out_shape.n, l.truths, l.loss)
        if s.context.row_mask is not None and l.steps > 1:  # padding does not count
            for array, shape in ((delta, l.out_shape.flat), (cost, l.out_shape.flat._replace(c=1))):
                s.dev.multiply(array, s.context.row_mask, array, shape, View(image=1), True, False)


def forward_cost_layer(l: CostLayer, s: State[A]) -> None:
    measure_loss(l, s, flatten(l, s))


def unflatten(l: Layer, s: State[A]) -> None:
    """The backward pass of `flatten`."""
    if s.delta:
        n, h, w, c = l.in_shape
        s.dev.transpose(s.dev.pick(l.delta, l.delta_gpu), s.delta.array, n, c, h * w, s.delta.add)


def backward_cost_layer(l: CostLayer, s: State[A]) -> None:
    if l.scale != 1 and not s.context.own_loss:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        axpby(s.dev, delta, delta, l.out_shape.size, l.scale)
    unflatten(l, s)


COST: LayerType[CostLayer] = LayerType(
    ("cost",), make_cost_layer, resize_cost_layer, forward_cost_layer, backward_cost_layer
)
