"""[rnn] and [crnn]: h = input(x) + self(h), and the output is output(h). Each block has its own activation."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.layer import Delta, LayerType, Setup, axpby, inner_section
from darknet_py.layers.bias_activation import ACTIVATIONS
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.convolutional import CONVOLUTIONAL
from darknet_py.layers.recurrent import (
    Block,
    Direction,
    RecurrentLayer,
    Step,
    adopt_blocks,
    backward_recurrent_layer,
    direction_prefixes,
    forward_recurrent_layer,
    inner_setup,
    resize_recurrent_layer,
    run_block,
)


class RnnLayer(RecurrentLayer):
    shortcut: bool  # add the old state to the new


def make_rnn_layer(section: Section, setup: Setup) -> RnnLayer:
    l = RnnLayer(CRNN if section.name == "crnn" else RNN, section, setup)
    outputs = section.integer("output", section.integer("output_filters", 1, minimum=1), minimum=1)
    l.hidden = section.integer("hidden", section.integer("hidden_filters", outputs, minimum=1), minimum=1)
    activation = section.choice("activation", "logistic", ACTIVATIONS).name
    options = {"batch_normalize": int(section.flag("batch_normalize"))}
    if l.type is CRNN:
        section.refuse("xnor")
        section.choice("stride", "1", {"1": None})
        pad = "output_filters" in section.options  # pjreddie's is always a padded 3x3
        defaults = {"size": 3, "pad": int(pad), "padding": 0, "groups": 1, "dilation": 1}
        options |= {key: section.integer(key, default) for key, default in defaults.items()}
    own = (activation, "logistic", "loggy")[section.integer("logistic", 0, 0, 2)]

    def block(shape: Shape, size: int, activation: str) -> Block:
        inner = inner_section(l, section.name, output=size, filters=size, activation=activation, **options)
        return (CONVOLUTIONAL if l.type is CRNN else CONNECTED).make(inner, inner_setup(setup, shape._replace(n=1)))

    l.directions = []
    for prefix in direction_prefixes(section):
        first = block(setup.input, l.hidden, activation)
        state = first.out_shape
        blocks = {"input": first, "self": block(state, l.hidden, own), "output": block(state, outputs, activation)}
        l.directions.append(Direction(first, [blocks["self"]], blocks["output"]))
        for role, made in blocks.items():
            l.named |= {f"{prefix}{role}.{p.name}": (p, slice(None)) for p in made.params}
    l.shortcut, l.cell, l.cell_backward = section.flag("shortcut"), _cell, _cell_backward
    adopt_blocks(l, setup)
    return l


def _cell(l: RnnLayer, step: Step[A]) -> None:
    dev, (block,), size = step.s.dev, step.blocks, l.state_shape.size
    own = run_block(block, step.s, step.old_h)
    if l.shortcut:
        axpby(dev, step.old_h, step.h, size)
    axpby(dev, own, step.h, size, keep=l.shortcut)
    step.add_input(step.h, block)


def _cell_backward(l: RnnLayer, step: Step[A]) -> None:
    (block,) = step.blocks
    step.add_input_backward(step.h_delta, block)
    axpby(step.s.dev, step.h_delta, step.delta(block), l.state_shape.size)
    step.backward(0, step.old_h, Delta(step.h_delta, l.shortcut))


RNN: LayerType[RnnLayer] = LayerType(
    ("rnn",), make_rnn_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
CRNN: LayerType[RnnLayer] = LayerType(
    ("crnn",), make_rnn_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
