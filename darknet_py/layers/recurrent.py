"""The loop over time that [rnn], [crnn], [gru] and [lstm] share. Each of those supplies its blocks and its cell.

A bidirectional layer has a second direction, which runs from the last step to the first. In the output, its channels
follow those of the first.
"""

from typing import Any, Protocol

from darknet_py.arrays import NOTHING, A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.device.tensor import Pair, Tensor
from darknet_py.errors import ShapeError
from darknet_py.layer import Delta, Layer, Setup, State, resize_output
from darknet_py.layers.recurrent_blocks import (
    BatchedBlock,
    Block,
    Direction,
    StepBuffers,
    TimeStep,
    backward_block,
    forward_block,
    resized_block,
)
from darknet_py.layers.sequence import ROWS


class Cell(Protocol):
    def __call__(self, l: Any, step: TimeStep[A], /) -> None: ...


class RecurrentLayer(Layer):
    directions: list[Direction]
    hidden: int  # channels of the state
    state_shape: Shape  # at one step, with a row for each sequence
    carries: bool  # its state from one inference pass to the next
    cell: Cell
    cell_backward: Cell
    h_delta: Pair
    c_delta: Pair


def direction_prefixes(section: Section) -> list[str]:
    """For the names of each direction's arrays."""
    return ["", "reverse."] if section.flag("bidirectional") else [""]


def _all_blocks(d: Direction, state_blocks: list[Block]) -> list[Block]:
    return [block for block in (d.input, *state_blocks, d.output) if block]


def finish_recurrent_layer(l: RecurrentLayer, setup: Setup) -> None:
    """The end of `make`, once the layer has its directions."""
    for d in l.directions:
        for block in d.blocks:  # applied over and over, He's weights would blow the state up
            weights = next(p for p in block.params if p.random)
            weights.initial /= 2
        for block in _all_blocks(d, d.blocks):
            l.params += block.params
    l.learns = l.directions[0].input.learns
    resize_recurrent_layer(l, setup)


def _step_buffers(d: Direction, setup: Setup, state: Shape) -> StepBuffers:
    blocks = [resized_block(block, setup, state) for block in d.blocks]
    return StepBuffers(blocks, h=setup.dev.mirror(state), c=setup.dev.mirror(state))


def _batched_block(d: Direction, block: Block, setup: Setup, states: Shape) -> BatchedBlock:
    block = resized_block(block, setup, states)
    if block.out_shape == d.input.out_shape:  # their outputs are added, so the two have the same delta
        block.delta, block.delta_gpu = d.input.delta, d.input.delta_gpu
    return BatchedBlock(block, setup.dev.mirror(states))


def _resized_direction(old: Direction, setup: Setup, hidden: int, steps: int) -> Direction:
    """A new one, so that a refused resize leaves the old one whole."""
    d = Direction(resized_block(old.input, setup, setup.input), old.blocks, None)
    states = d.input.out_shape._replace(c=hidden)  # of all the steps
    state = states._replace(n=states.n // steps)
    d.carried = _step_buffers(d, setup, state)
    if d.carried.blocks[0].out_shape[:3] != state[:3]:
        raise ShapeError(f"would shrink its state of {state} at every step. Set pad=1")
    d.frozen = d.carried._replace(h=setup.dev.mirror(state), c=setup.dev.mirror(state))
    if setup.train:
        d.unrolled = [_step_buffers(d, setup, state) for _ in range(1 + steps)]
    if old.output:
        d.output = resized_block(old.output, setup, states)
    d.states = setup.dev.mirror(states if d.output else NOTHING)
    d.states_delta = setup.dev.mirror(states if d.output and setup.train else NOTHING)
    is_linear = not d.output and not d.input.batch_normalize  # the state blocks of a plain [lstm] or [gru]
    if setup.train and is_linear:
        d.batched = [_batched_block(d, block, setup, states) for block in d.blocks]
    return d


def resize_recurrent_layer(l: RecurrentLayer, setup: Setup) -> None:
    steps = setup.steps(l.sources[0])
    l.directions = [_resized_direction(d, setup, l.hidden, steps) for d in l.directions]
    first = l.directions[0]
    l.state_shape = first.carried.blocks[0].in_shape
    out = first.output.out_shape if first.output else first.input.out_shape._replace(c=l.hidden)
    resize_output(l, setup, out._replace(c=out.c * len(l.directions)))
    reads_image_rows = any(before.type is ROWS for before in setup.earlier)
    l.carries = len(l.directions) == 1 and not reads_image_rows
    l.h_delta = setup.dev.mirror(l.state_shape if setup.train else NOTHING)
    l.c_delta = setup.dev.mirror(l.state_shape if setup.train else NOTHING)
    row_multiplies = sum(block.multiplies for d in l.directions for block in _all_blocks(d, d.carried.blocks))
    l.multiplies = row_multiplies * setup.input.n // max(setup.net_input.n, 1)  # [rows] makes many rows of an image


def carried_state(l: RecurrentLayer) -> list[Tensor]:
    return [pair[0].live for d in l.directions for pair in (d.carried.h, d.carried.c)]


def _in_place_buffers(d: Direction, s: State[A]) -> StepBuffers:
    """For a pass with no backward pass through this layer, in which each step can overwrite the one before."""
    return d.frozen if s.context.training else d.carried


def _time_steps(l: RecurrentLayer, s: State[A], index: int) -> list[TimeStep[A]]:
    """Of direction number `index`, in the order that it takes them."""
    d = l.directions[index]
    steps = []
    for i in range(l.steps):
        old = d.unrolled[i] if s.train else _in_place_buffers(d, s)
        new = d.unrolled[i + 1] if s.train else old
        time = i if index == 0 else l.steps - 1 - i
        step = TimeStep(
            s=s,
            direction=d,
            row=time * l.state_shape.n,
            blocks=new.blocks,
            old_h=s.dev.pick(*old.h),
            old_c=s.dev.pick(*old.c),
            h=s.dev.pick(*new.h),
            c=s.dev.pick(*new.c),
            h_delta=s.dev.pick(*l.h_delta),
            c_delta=s.dev.pick(*l.c_delta),
        )
        steps.append(step)
    return steps


def _zero_padding(l: RecurrentLayer, s: State[A], row: int, shape: Shape, *arrays: A) -> None:
    """The arrays have this shape and start at this row. A reverse direction so starts each sequence from zero."""
    if s.context.row_mask is None or l.steps == 1:
        return
    for array in arrays:
        s.dev.multiply(array, s.context.row_mask, array, shape, View(row, 1), spread=True, add=False)


def _output_view(l: RecurrentLayer, index: int, row: int) -> View:
    """The channels of direction number `index` in the layer's output, from this row on."""
    out = l.out_shape
    return view(out, row * out.flat.c + index * out.c // len(l.directions))


def _forward_direction(l: RecurrentLayer, s: State[A], index: int) -> None:
    dev = s.dev
    d = l.directions[index]
    shape = l.state_shape
    output = dev.pick(l.output, l.output_gpu)
    goes_on = l.carries and not s.context.training and s.context.lengths is None
    if not s.train and not goes_on:
        buffers = _in_place_buffers(d, s)
        dev.fill(dev.pick(*buffers.h), shape.size, 0.0)
        dev.fill(dev.pick(*buffers.c), shape.size, 0.0)
    forward_block(d.input, s, s.input)
    for step in _time_steps(l, s, index):
        l.cell(l, step)
        _zero_padding(l, s, step.row, shape, step.h, step.c)
        if d.output:
            dev.copy(step.h, dev.pick(*d.states), view(shape), view(shape, step.row * shape.flat.c), shape)
        else:
            dev.copy(step.h, output, view(shape), _output_view(l, index, step.row), shape)
    if d.output:
        result = forward_block(d.output, s, dev.pick(*d.states))
        dev.copy(result, output, view(d.output.out_shape), _output_view(l, index, 0), d.output.out_shape)
        _zero_padding(l, s, 0, l.out_shape, output)


def forward_recurrent_layer(l: RecurrentLayer, s: State[A]) -> None:
    for index in range(len(l.directions)):
        _forward_direction(l, s, index)


def _backward_batched(d: Direction, s: State[A]) -> None:
    """The state blocks' weights' deltas. The deltas of their outputs are those of the input block, side by side."""
    all_deltas = s.dev.pick(d.input.delta, d.input.delta_gpu)
    channel = 0
    for block, inputs in d.batched:
        shape = block.out_shape
        if block.delta is not d.input.delta:
            delta = s.dev.pick(block.delta, block.delta_gpu)
            s.dev.copy(all_deltas, delta, view(d.input.out_shape, channel), view(shape), shape)
        backward_block(block, s, s.dev.pick(*inputs), None)
        channel += shape.c


def _backward_direction(l: RecurrentLayer, s: State[A], index: int, input_delta: Delta[A] | None) -> None:
    dev = s.dev
    d = l.directions[index]
    shape = l.state_shape
    delta = dev.pick(l.delta, l.delta_gpu)
    states_delta = dev.pick(*d.states_delta)
    if d.output:
        out = d.output.out_shape
        dev.copy(delta, dev.pick(d.output.delta, d.output.delta_gpu), _output_view(l, index, 0), view(out), out)
        backward_block(d.output, s, dev.pick(*d.states), Delta(states_delta, add=False))
    dev.fill(dev.pick(*l.h_delta), shape.size, 0.0)
    dev.fill(dev.pick(*l.c_delta), shape.size, 0.0)
    for step in reversed(_time_steps(l, s, index)):
        # h_delta holds what the later steps pass back. This step's output adds its own.
        if d.output:
            dev.copy(states_delta, step.h_delta, view(shape, step.row * shape.flat.c), view(shape), shape, keep=1.0)
        else:
            dev.copy(delta, step.h_delta, _output_view(l, index, step.row), view(shape), shape, keep=1.0)
        _zero_padding(l, s, step.row, shape, step.h_delta, step.c_delta)
        l.cell_backward(l, step)
    _backward_batched(d, s)
    backward_block(d.input, s, s.input, input_delta)


def backward_recurrent_layer(l: RecurrentLayer, s: State[A]) -> None:
    _zero_padding(l, s, 0, l.out_shape, s.dev.pick(l.delta, l.delta_gpu))
    input_delta = s.delta
    for index in range(len(l.directions)):
        _backward_direction(l, s, index, input_delta)
        if input_delta:
            input_delta = input_delta._replace(add=True)  # to what the first direction has written
