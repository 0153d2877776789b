"""[lstm] and [gru]. Darknet has a connected block for each gate, U on the input and W on the state. Here the gates'
blocks stand side by side as one, so that a step needs one matrix product (a GRU's two)."""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.layer import Delta, LayerType, Piece, Setup, inner_section
from darknet_py.layers.connected import CONNECTED
from darknet_py.layers.recurrent import (
    RecurrentLayer,
    backward_recurrent_layer,
    direction_prefixes,
    finish_recurrent_layer,
    forward_recurrent_layer,
    resize_recurrent_layer,
)
from darknet_py.layers.recurrent_blocks import Block, Direction, TimeStep, forward_block, inner_setup

# The gates in each of our blocks: first the input block, and then the state blocks.
BLOCKS = {"lstm": ("Uf Ui Ug Uo", "Wf Wi Wg Wo"), "gru": ("Uz Ur Uh", "Wz Wr", "Wh")}
# The order of the gates in AlexeyAB's weights files (True) and in pjreddie's (False).
FILE_ORDERS = {
    "lstm": {True: "Wf Wi Wg Wo Uf Ui Ug Uo", False: "Wi Wf Wo Wg Ui Uf Uo Ug"},
    "gru": {True: "Uz Ur Uh Wz Wr Wh", False: "Wz Wr Wh Uz Ur Uh"},
}
FORKS = {"header": None, "alexeyab": True, "pjreddie": False}


class GatedLayer(RecurrentLayer):
    tanh: bool  # a GRU's candidate is otherwise logistic


def _make_direction(l: GatedLayer, setup: Setup) -> tuple[Direction, dict[str, list[Piece]]]:
    """Also returns each gate's part of its block's arrays."""
    normalize = int(l.section.flag("batch_normalize"))
    blocks: list[Block] = []
    gates = {}
    for names in map(str.split, BLOCKS[l.type.name]):
        reads = Shape(1, 1, 1, l.hidden) if blocks else setup.input._replace(n=1)
        outputs = len(names) * l.hidden
        section = inner_section(l, l.type.name, output=outputs, batch_normalize=normalize, activation="linear")
        block = CONNECTED.make(section, inner_setup(setup, reads))
        blocks.append(block)
        for i, gate in enumerate(names):
            gates[gate] = [(p, slice(i * l.hidden, (i + 1) * l.hidden)) for p in block.params]
    return Direction(input=blocks[0], blocks=blocks[1:], output=None), gates


def make_gated_layer(section: Section, setup: Setup) -> GatedLayer:
    l = GatedLayer(LSTM if section.name == "lstm" else GRU, section, setup)
    l.hidden = section.integer("output", 1, 1, 1 << 20)
    l.tanh = l.type is GRU and section.flag("tanh")
    l.cell = _lstm if l.type is LSTM else _gru
    l.cell_backward = _lstm_backward if l.type is LSTM else _gru_backward
    stated_fork = section.choice("weights_order", "header", FORKS)
    l.directions = []
    l.stored = {True: [], False: []}
    for prefix in direction_prefixes(section):
        direction, gates = _make_direction(l, setup)
        l.directions.append(direction)
        for gate, pieces in gates.items():
            l.named |= {f"{prefix}{gate.lower()}.{p.name}": (p, part) for p, part in pieces}
        for header_fork, stored in l.stored.items():
            fork = header_fork if stated_fork is None else stated_fork
            for gate in FILE_ORDERS[l.type.name][fork].split():
                stored.extend(gates[gate])
    finish_recurrent_layer(l, setup)
    return l


def _lstm(l: GatedLayer, step: TimeStep[A]) -> None:
    (block,) = step.blocks
    gates = step.add_input(forward_block(block, step.s, step.old_h), block)
    step.s.dev.lstm(gates, step.old_c, step.c, step.h, l.state_shape.n, l.hidden)


def _lstm_backward(l: GatedLayer, step: TimeStep[A]) -> None:
    (block,) = step.blocks
    rows = l.state_shape.n
    gates = step.output(block)
    gates_delta = step.delta(block)
    step.s.dev.lstm_backward(gates, step.old_c, step.c, step.h_delta, step.c_delta, gates_delta, rows, l.hidden)
    step.add_input_backward(gates_delta, block)
    step.backward(0, step.old_h, Delta(step.h_delta, add=False))


def _gru(l: GatedLayer, step: TimeStep[A]) -> None:
    """`c` holds the old state times the reset gate."""
    dev = step.s.dev
    rows = l.state_shape.n
    gates_block, candidate_block = step.blocks
    gates = step.add_input(forward_block(gates_block, step.s, step.old_h), gates_block)
    dev.gru_reset(gates, step.old_h, step.c, rows, l.hidden)
    candidate = forward_block(candidate_block, step.s, step.c)
    step.add_input(candidate, candidate_block, channel=2 * l.hidden)
    dev.gru(gates, candidate, step.old_h, step.h, rows, l.hidden, l.tanh)


def _gru_backward(l: GatedLayer, step: TimeStep[A]) -> None:
    dev = step.s.dev
    rows = l.state_shape.n
    gates_block, candidate_block = step.blocks
    gates = step.output(gates_block)
    gates_delta = step.delta(gates_block)
    candidate = step.output(candidate_block)
    candidate_delta = step.delta(candidate_block)
    dev.gru_backward(gates, candidate, step.old_h, step.h_delta, gates_delta, candidate_delta, rows, l.hidden, l.tanh)
    step.add_input_backward(candidate_delta, candidate_block, channel=2 * l.hidden)
    step.backward(1, step.c, Delta(step.c_delta, add=False))
    dev.gru_reset_backward(gates, step.old_h, step.c_delta, gates_delta, step.h_delta, rows, l.hidden)
    step.add_input_backward(gates_delta, gates_block)
    step.backward(0, step.old_h, Delta(step.h_delta, add=True))


LSTM: LayerType[GatedLayer] = LayerType(
    ("lstm",), make_gated_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
GRU: LayerType[GatedLayer] = LayerType(
    ("gru",), make_gated_layer, resize_recurrent_layer, forward_recurrent_layer, backward_recurrent_layer
)
