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
    l.loss = section.choice("type", "sse", LOSSES)
    l.scale = section.number("scale", 1)
    resize_cost_layer(l, setup)
    return l


def resize_cost_layer(l: CostLayer, setup: Setup, shape: Shape | None = None) -> None:
    resize_output(l, setup, shape or setup.input.flat)
    l.cost, l.cost_gpu = setup.dev.mirror((setup.input.n,))
    l.has_loss = setup.train and l.loss is not None
    l.truths = l.out_shape.flat.c if l.has_loss else 0


def flatten(l: Layer, s: State[A]) -> A:
    """Copy the input to the output in Darknet's order, channel after channel."""
    n, h, w, c = l.in_shape
    output = s.dev.pick(l.output, l.output_gpu)
    s.dev.transpose(s.input, output, n, h * w, c)
    return output


def measure_loss(l: CostLayer, s: State[A], output: A) -> None:
    if not s.train or l.loss is None or s.context.own_loss:
        return
    delta = s.dev.pick(l.delta, l.delta_gpu)
    cost = s.dev.pick(l.cost, l.cost_gpu)
    rows = l.out_shape.flat
    s.dev.loss(output, s.context.truth, delta, cost, rows.n, l.truths, l.loss)
    mask = s.context.row_mask
    if mask is not None and l.steps > 1:  # padding does not count
        s.dev.multiply(delta, mask, delta, rows, View(image=1), spread=True, add=False)
        s.dev.multiply(cost, mask, cost, rows._replace(c=1), View(image=1), spread=True, add=False)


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
