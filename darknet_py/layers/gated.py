"""[lstm] and [gru]. Darknet has a connected block for each gate, U on the input and W on the state. Here the gates'
blocks stand side by side as one, so that a step needs one matrix product (a GRU's two)."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.layer import Delta, LayerType, Setup, inner_section
from darknet_py.layers.connected import CONNECTED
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

# The gates of our input block and of each state block; then the order in AlexeyAB's files and in pjreddie's.
BLOCKS = {"lstm": ("Uf Ui Ug Uo", "Wf Wi Wg Wo"), "gru": ("Uz Ur Uh", "Wz Wr", "Wh")}
FILES = {
    "lstm": {True: "Wf Wi Wg Wo Uf Ui Ug Uo", False: "Wi Wf Wo Wg Ui Uf Uo Ug"},
    "gru": {True: "Uz Ur Uh Wz Wr Wh", False: "Wz Wr Wh Uz Ur Uh"},
}
FORKS = {"header": None, "alexeyab": True, "pjreddie": False}


class GatedLayer(RecurrentLayer):
    tanh: bool  # a GRU's candidate is otherwise logistic


def make_gated_layer(section: Section, setup: Setup) -> GatedLayer:
    l, name = GatedLayer(LSTM if section.name == "lstm" else GRU, section, setup), section.name
    size, fork = section.integer("output", 1, 1, 1 << 20), section.choice("weights_order", "header", FORKS)
    l.hidden, l.tanh = size, name == "gru" and section.flag("tanh")
    l.cell, l.cell_backward = (_lstm, _lstm_backward) if name == "lstm" else (_gru, _gru_backward)
    options = {"batch_normalize": int(section.flag("batch_normalize")), "activation": "linear"}
    l.directions, l.stored = [], {True: [], False: []}
    for prefix in direction_prefixes(section):
        blocks, gates = list[Block](), {}
        for words in map(str.split, BLOCKS[name]):
            shape = Shape(1, 1, 1, size) if blocks else setup.input._replace(n=1)
            inner = inner_section(l, name, output=len(words) * size, **options)
            blocks.append(CONNECTED.make(inner, inner_setup(setup, shape)))
            for i, gate in enumerate(words):
                gates[gate] = [(p, slice(i * size, (i + 1) * size)) for p in blocks[-1].params]
        for gate, pieces in gates.items():
            l.named |= {f"{prefix}{gate.lower()}.{p.name}": (p, part) for p, part in pieces}
        l.directions.append(Direction(blocks[0], blocks[1:], None))
        for alexeyab, pieces in l.stored.items():
            pieces += [
                piece for gate in FILES[name][alexeyab if fork is None else fork].split() for piece in gates[gate]
            ]
    adopt_blocks(l, setup)
    return l


def _lstm(l: GatedLayer, step: Step[A]) -> None:
    (block,) = step.blocks
    gates = step.add_input(run_block(block, step.s, step.old_h), block)
    step.s.dev.lstm(gates, step.old_c, step.c, step.h, l.state_shape.n, l.hidden)


def _lstm_backward(l: GatedLayer, step: Step[A]) -> None:
    (block,), size = step.blocks, (l.state_shape.n, l.hidden)
    gates, delta = step.output(block), step.delta(block)
    step.s.dev.lstm_backward(gates, step.old_c, step.c, step.h_delta, step.c_delta, delta, *size)
    step.add_input_backward(delta, block)
    step.backward(0, step.old_h, Delta(step.h_delta, False))


def _gru(l: GatedLayer, step: Step[A]) -> None:
    """`c` holds the old state times the reset gate."""
    dev, (first, second), size = step.s.dev, step.blocks, (l.state_shape.n, l.hidden)
    gates = step.add_input(run_block(first, step.s, step.old_h), first)
    dev.gru_reset(gates, step.old_h, step.c, *size)
    candidate = step.add_input(run_block(second, step.s, step.c), second, 2 * l.hidden)
    dev.gru(gates, candidate, step.old_h, step.h, *size, l.tanh)


def _gru_backward(l: GatedLayer, step: Step[A]) -> None:
    dev, (first, second), size = step.s.dev, step.blocks, (l.state_shape.n, l.hidden)
    gates, delta = step.output(first), step.delta(first)
    dev.gru_backward(gates, step.output(second), step.old_h, step.h_delta, delta, step.delta(second), *size, l.tanh)
    step.add_input_backward(step.delta(second), second, 2 * l.hidden)
    step.backward(1, step.c, Delta(step.c_delta, False))
    dev.gru_reset_backward(gates, step.old_h, step.c_delta, delta, step.h_delta, *size)
    step.add_input_backward(delta, first)
    step.backward(0, step.old_h, Delta(step.h_delta, True))


LSTM: LayerType[GatedLayer] = LayerType(
    ("lstm",), make_gated_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
GRU: LayerType[GatedLayer] = LayerType(
    ("gru",), make_gated_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
