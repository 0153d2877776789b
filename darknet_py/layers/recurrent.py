"""The loop over time that [rnn], [crnn], [gru] and [lstm] share.

A layer is made of blocks, which are connected or convolutional layers. The one on the input takes all the steps at
once. Those on the state run step by step, inside a cell. A bidirectional layer has a second set, which runs from the
last step to the first, and its output follows the first set's channels.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol

from darknet_py.arrays import NOTHING, A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.device.tensor import Pair, Tensor
from darknet_py.errors import ShapeError
from darknet_py.layer import Delta, Layer, Setup, State, resize_output
from darknet_py.layers.bias_activation import make_bias_activation
from darknet_py.layers.convolutional import ConvolutionalLayer

Block = ConvolutionalLayer


class Frame(NamedTuple):
    """The buffers of one step."""

    blocks: list[Block]
    h: Pair
    c: Pair  # what else the cell keeps


@dataclass
class Direction:
    input: Block
    blocks: list[Block]  # on the state
    output: Block | None  # without one, the state is the output
    frames: list[Frame] = field(default_factory=list)  # in training: zeros, then one for each step
    # Inference works in place in one frame, and carries it over to the next pass.
    carried: Frame = field(init=False)
    states: Pair = field(init=False)  # every step's h, for the output block; and below, its delta
    states_delta: Pair = field(init=False)
    # Linear blocks learn from all the steps in one product: each as a block for all the steps, and its inputs.
    wholes: list[tuple[Block, Pair]] = field(default_factory=list)


@dataclass
class Step(Generic[A]):
    """What a cell is handed. Going backward, h_delta and c_delta come in as this step's and leave as the last one's."""

    s: State[A]
    input: Block
    wholes: list[tuple[Block, Pair]]
    start: int  # this step's first pixel in the input block
    blocks: list[Block]
    old_h: A
    old_c: A
    h: A
    c: A
    h_delta: A
    c_delta: A

    def output(self, block: Block) -> A:
        return self.s.dev.pick(block.output, block.output_gpu)

    def delta(self, block: Block) -> A:
        return self.s.dev.pick(block.delta, block.delta_gpu)

    def _part(self, channel: int) -> View:
        return view(self.input.out_shape, self.start * self.input.out_shape.c + channel)

    def add_input(self, y: A, block: Block, channel: int = 0) -> A:
        """Add the input block's output, from this channel on, to y, which has the shape of the block's."""
        shape = block.out_shape
        self.s.dev.copy(self.output(self.input), y, self._part(channel), view(shape), shape, keep=1.0)
        return y

    def add_input_backward(self, delta: A, block: Block, channel: int = 0) -> None:
        shape = block.out_shape
        self.s.dev.copy(delta, self.delta(self.input), view(shape), self._part(channel), shape)

    def backward(self, index: int, x: A, delta: Delta[A]) -> None:
        """Through one of the blocks, whose input was x."""
        block, dev = self.blocks[index], self.s.dev
        if not self.wholes:
            return run_block_backward(block, self.s, x, delta)
        shape, weights = block.in_shape, dev.pick(block.weights, block.weights_gpu)
        dev.copy(x, dev.pick(*self.wholes[index][1]), view(shape), view(shape, self.start * shape.c), shape)
        dev.convolve_backward(self.delta(block), weights, delta.array, block.conv, delta.add)


class Cell(Protocol):
    def __call__(self, l: Any, step: Step[A], /) -> None: ...


class RecurrentLayer(Layer):
    directions: list[Direction]
    hidden: int  # channels of the state
    state_shape: Shape
    carries: bool  # its state from one inference pass to the next
    cell: Cell
    cell_backward: Cell
    h_delta: Pair
    c_delta: Pair


def run_block(block: Block, s: State[A], x: A) -> A:
    block.type.forward(block, State(s.dev, s.train, [x], [], s.context))
    return s.dev.pick(block.output, block.output_gpu)


def run_block_backward(block: Block, s: State[A], x: A, delta: Delta[A] | None) -> None:
    block.type.backward(block, State(s.dev, s.train, [x], [delta], s.context))


def direction_prefixes(section: Section) -> list[str]:
    """For the names of each direction's arrays."""
    return ["", "reverse."] if section.flag("bidirectional") else [""]


def inner_setup(setup: Setup, shape: Shape) -> Setup:
    return Setup(setup.dev, setup.train, shape, [], shares_buffers=False)


def adopt_blocks(l: RecurrentLayer, setup: Setup) -> None:
    """The end of making a layer."""
    for d in l.directions:
        for block in d.blocks:  # applied over and over, He's weights would blow the state up
            next(p for p in block.params if p.random).initial /= 2
        l.params += [p for block in (d.input, *d.blocks, d.output) if block for p in block.params]
    l.learns = l.directions[0].input.learns
    resize_recurrent_layer(l, setup)


def _resized(block: Block, setup: Setup, shape: Shape) -> Block:
    """The same weights with buffers of its own."""
    block = copy.copy(block)
    block.type.resize(block, inner_setup(setup, shape))
    make_bias_activation(block, setup, block.filters, block.activation)
    return block


def resize_recurrent_layer(l: RecurrentLayer, setup: Setup) -> None:
    steps, dev, directions = setup.steps(l.sources[0]), setup.dev, []
    for old in l.directions:
        first = _resized(old.input, setup, setup.input)
        whole = first.out_shape._replace(c=l.hidden)
        shape = l.state_shape = whole._replace(n=whole.n // steps)
        d = Direction(first, old.blocks, old.output and _resized(old.output, setup, whole))
        count = 1 + (1 + steps) * setup.train
        d.carried, *d.frames = (
            Frame([_resized(block, setup, shape) for block in old.blocks], dev.mirror(shape), dev.mirror(shape))
            for _ in range(count)
        )
        if d.carried.blocks[0].out_shape[:3] != shape[:3]:
            raise ShapeError(f"would shrink its state of {shape} at every step. Set pad=1")
        d.states, d.states_delta = (dev.mirror(whole if d.output and used else NOTHING) for used in (1, setup.train))
        if setup.train and not d.output and not first.batch_normalize:
            d.wholes = [(_resized(block, setup, whole), dev.mirror(whole)) for block in old.blocks]
        for block, _ in d.wholes:
            if block.out_shape == first.out_shape:  # then the two have the same delta
                block.delta, block.delta_gpu = first.delta, first.delta_gpu
        directions.append(d)
    out = d.output.out_shape if d.output else whole
    resize_output(l, setup, out._replace(c=out.c * len(directions)))
    l.directions = directions
    l.carries = len(directions) == 1 and all(before.type.names[0] != "rows" for before in setup.earlier)
    l.h_delta, l.c_delta = (dev.mirror(shape if setup.train else NOTHING) for _ in range(2))
    blocks = [block for d in directions for block in (d.input, *d.carried.blocks, d.output) if block]
    l.multiplies = sum(block.multiplies for block in blocks) * setup.input.n // max(setup.net_input.n, 1)


def carried_state(l: RecurrentLayer) -> list[Tensor]:
    return [pair[0].live for d in l.directions for pair in (d.carried.h, d.carried.c)]


def _steps(l: RecurrentLayer, s: State[A], index: int) -> Sequence[tuple[int, Step[A]]]:
    """The steps of one direction in the order that it takes them, each with its first row."""
    d, pick, (n, h, w, _), steps = l.directions[index], s.dev.pick, l.state_shape, []
    for i in range(l.steps):
        old, new = d.frames[i : i + 2] if s.train else (d.carried, d.carried)
        row = n * (l.steps - 1 - i if index else i)
        arrays = (pick(*pair) for pair in (old.h, old.c, new.h, new.c, l.h_delta, l.c_delta))
        steps.append((row, Step(s, d.input, d.wholes, row * h * w, new.blocks, *arrays)))
    return steps


def _mask(l: RecurrentLayer, s: State[A], row: int, shape: Shape, *arrays: A) -> None:
    """Zero the padding. A sequence that runs backward so starts from zero at its own last step."""
    for array in arrays if s.context.row_mask is not None and l.steps > 1 else ():
        s.dev.multiply(array, s.context.row_mask, array, shape, View(row, 1), True, False)


def _place(l: RecurrentLayer, index: int, row: int) -> View:
    """Of one direction in the output."""
    out = l.out_shape
    return view(out, row * out.flat.c + index * out.c // len(l.directions))


def forward_recurrent_layer(l: RecurrentLayer, s: State[A]) -> None:
    dev, shape, output = s.dev, l.state_shape, s.dev.pick(l.output, l.output_gpu)
    if not s.train and (not l.carries or s.context.lengths is not None):
        for state in carried_state(l):
            dev.fill(dev.pick(state, None), shape.size, 0.0)
    for index, d in enumerate(l.directions):
        run_block(d.input, s, s.input)
        for row, step in _steps(l, s, index):
            l.cell(l, step)
            _mask(l, s, row, shape, step.h, step.c)
            if d.output:
                dev.copy(step.h, dev.pick(*d.states), view(shape), view(shape, row * shape.flat.c), shape)
            else:
                dev.copy(step.h, output, view(shape), _place(l, index, row), shape)
        if d.output:
            out = d.output.out_shape
            dev.copy(run_block(d.output, s, dev.pick(*d.states)), output, view(out), _place(l, index, 0), out)
            _mask(l, s, 0, l.out_shape, output)


def backward_recurrent_layer(l: RecurrentLayer, s: State[A]) -> None:
    dev, shape, delta = s.dev, l.state_shape, s.dev.pick(l.delta, l.delta_gpu)
    _mask(l, s, 0, l.out_shape, delta)
    for index, d in enumerate(l.directions):
        if d.output:
            out = d.output.out_shape
            dev.copy(delta, dev.pick(d.output.delta, d.output.delta_gpu), _place(l, index, 0), view(out), out)
            run_block_backward(d.output, s, dev.pick(*d.states), Delta(dev.pick(*d.states_delta), False))
        for pair in (l.h_delta, l.c_delta):
            dev.fill(dev.pick(*pair), shape.size, 0.0)
        for row, step in reversed(_steps(l, s, index)):
            if d.output:
                source, at = dev.pick(*d.states_delta), view(shape, row * shape.flat.c)
            else:
                source, at = delta, _place(l, index, row)
            dev.copy(source, step.h_delta, at, view(shape), shape, keep=1.0)
            _mask(l, s, row, shape, step.h_delta, step.c_delta)
            l.cell_backward(l, step)
        channel, inputs = 0, dev.pick(d.input.delta, d.input.delta_gpu)
        for block, x in d.wholes:  # their deltas are the input block's, side by side
            out = block.out_shape
            if block.delta is not d.input.delta:
                dev.copy(
                    inputs, dev.pick(block.delta, block.delta_gpu), view(d.input.out_shape, channel), view(out), out
                )
            run_block_backward(block, s, dev.pick(*x), None)
            channel += out.c
        run_block_backward(d.input, s, s.input, s.delta and s.delta._replace(add=s.delta.add or index > 0))
