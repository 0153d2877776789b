"""[rnn] and [crnn]: h = input(x) + self(h), and the output is output(h). Each block has its own activation."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.layer import Delta, LayerType, Setup, axpby, inner_section
from darknet_py.layers.bias_activation import ACTIVATIONS
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.convolutional import CONVOLUTIONAL
from darknet_py.layers.recurrent import (
    RecurrentLayer,
    backward_recurrent_layer,
    direction_prefixes,
    finish_recurrent_layer,
    forward_recurrent_layer,
    resize_recurrent_layer,
)
from darknet_py.layers.recurrent_blocks import Block, Direction, TimeStep, forward_block, inner_setup


class RnnLayer(RecurrentLayer):
    shortcut: bool  # add the old state to the new


def _read_convolution_options(section: Section) -> dict[str, int]:
    """For the blocks of a [crnn]."""
    section.refuse("xnor")
    section.choice("stride", "1", {"1": None})
    is_pjreddies = "output_filters" in section.options  # whose blocks are always a padded 3x3
    defaults = {"size": 3, "pad": int(is_pjreddies), "padding": 0, "groups": 1, "dilation": 1}
    return {key: section.integer(key, default) for key, default in defaults.items()}


def make_rnn_layer(section: Section, setup: Setup) -> RnnLayer:
    l = RnnLayer(CRNN if section.name == "crnn" else RNN, section, setup)
    outputs = section.integer("output", section.integer("output_filters", 1, minimum=1), minimum=1)
    l.hidden = section.integer("hidden", section.integer("hidden_filters", outputs, minimum=1), minimum=1)
    l.shortcut = section.flag("shortcut")
    l.cell = _cell
    l.cell_backward = _cell_backward
    activation = section.choice("activation", "logistic", ACTIVATIONS).name
    state_activation = (activation, "logistic", "loggy")[section.integer("logistic", 0, 0, 2)]
    block_type = CONVOLUTIONAL if l.type is CRNN else CONNECTED
    options = {"batch_normalize": int(section.flag("batch_normalize"))}
    if l.type is CRNN:
        options |= _read_convolution_options(section)

    def make_block(reads: Shape, size: int, activation: str) -> Block:
        inner = inner_section(l, section.name, output=size, filters=size, activation=activation, **options)
        return block_type.make(inner, inner_setup(setup, reads._replace(n=1)))

    l.directions = []
    for prefix in direction_prefixes(section):
        input_block = make_block(setup.input, l.hidden, activation)
        state_block = make_block(input_block.out_shape, l.hidden, state_activation)
        output_block = make_block(input_block.out_shape, outputs, activation)
        l.directions.append(Direction(input_block, [state_block], output_block))
        for role, block in (("input", input_block), ("self", state_block), ("output", output_block)):
            l.named |= {f"{prefix}{role}.{p.name}": (p, slice(None)) for p in block.params}
    finish_recurrent_layer(l, setup)
    return l


def _cell(l: RnnLayer, step: TimeStep[A]) -> None:
    (block,) = step.blocks
    size = l.state_shape.size
    from_state = forward_block(block, step.s, step.old_h)
    if l.shortcut:
        axpby(step.s.dev, step.old_h, step.h, size)
    axpby(step.s.dev, from_state, step.h, size, keep=l.shortcut)
    step.add_input(step.h, block)


def _cell_backward(l: RnnLayer, step: TimeStep[A]) -> None:
    (block,) = step.blocks
    step.add_input_backward(step.h_delta, block)
    axpby(step.s.dev, step.h_delta, step.delta(block), l.state_shape.size)
    step.backward(0, step.old_h, Delta(step.h_delta, add=l.shortcut))


RNN: LayerType[RnnLayer] = LayerType(
    ("rnn",), make_rnn_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
CRNN: LayerType[RnnLayer] = LayerType(
    ("crnn",), make_rnn_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
