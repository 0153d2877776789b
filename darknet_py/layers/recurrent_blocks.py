"""The parts of a recurrent layer: its blocks, its buffers, and what its cell is handed at each time step.

A block is a connected or convolutional layer inside the recurrent one. The input block takes all the steps at once. The
state blocks run step by step, inside the cell.
"""

import copy
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

from darknet_py.arrays import A, Shape
from darknet_py.device import View, view
from darknet_py.device.tensor import Pair
from darknet_py.layer import Delta, Setup, State
from darknet_py.layers.bias_activation import make_bias_activation
from darknet_py.layers.convolutional import ConvolutionalLayer

Block = ConvolutionalLayer


def inner_setup(setup: Setup, shape: Shape) -> Setup:
    """For a block with an input of this shape."""
    return Setup(setup.dev, setup.train, shape, [], shares_buffers=False)


def resized_block(block: Block, setup: Setup, shape: Shape) -> Block:
    """A block with the same weights, and with buffers of its own for an input of this shape."""
    block = copy.copy(block)
    block.type.resize(block, inner_setup(setup, shape))
    make_bias_activation(block, setup, block.filters, block.activation)
    return block


def forward_block(block: Block, s: State[A], x: A) -> A:
    """Returns the block's output."""
    block.type.forward(block, State(s.dev, s.train, [x], [], s.context))
    return s.dev.pick(block.output, block.output_gpu)


def backward_block(block: Block, s: State[A], x: A, x_delta: Delta[A] | None) -> None:
    block.type.backward(block, State(s.dev, s.train, [x], [x_delta], s.context))


class StepBuffers(NamedTuple):
    blocks: list[Block]  # the state blocks, with outputs and deltas for one step
    h: Pair  # the hidden state
    c: Pair  # an LSTM's cell state. A GRU has its reset state here


class BatchedBlock(NamedTuple):
    """A state block at the size of all the steps together, so that its weights' delta is one matrix product."""

    block: Block
    inputs: Pair  # what the state block read at each step


@dataclass
class Direction:
    """The blocks and buffers that take the steps in one order. A bidirectional layer has two."""

    input: Block
    blocks: list[Block]  # the state blocks. They only hold the weights: the copies in StepBuffers run
    output: Block | None  # without one, the state is the layer's output
    unrolled: list[StepBuffers] = field(default_factory=list)  # for training: zeros, and then one for each step
    carried: StepBuffers = field(init=False)  # inference works in place here, and the next pass goes on from it
    frozen: StepBuffers = field(init=False)  # a frozen layer works here in training, and leaves `carried` alone
    states: Pair = field(init=False)  # every step's h, for the output block
    states_delta: Pair = field(init=False)
    batched: list[BatchedBlock] = field(default_factory=list)  # one for each state block, if those are linear


@dataclass
class TimeStep(Generic[A]):
    """What a cell is handed. Going backward, it turns h_delta and c_delta into those of old_h and old_c."""

    s: State[A]
    direction: Direction
    row: int  # this step's first, in the layer's input and output
    blocks: list[Block]  # the state blocks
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

    def _input_view(self, channel: int) -> View:
        """This step's rows of the input block's output, from this channel on."""
        shape = self.direction.input.out_shape
        return view(shape, self.row * shape.flat.c + channel)

    def add_input(self, y: A, block: Block, channel: int = 0) -> A:
        """y += the input block's output at this step, from this channel on. y has the shape of `block`'s output."""
        shape = block.out_shape
        self.s.dev.copy(self.output(self.direction.input), y, self._input_view(channel), view(shape), shape, keep=1.0)
        return y

    def add_input_backward(self, delta: A, block: Block, channel: int = 0) -> None:
        shape = block.out_shape
        self.s.dev.copy(delta, self.delta(self.direction.input), view(shape), self._input_view(channel), shape)

    def backward(self, index: int, x: A, x_delta: Delta[A]) -> None:
        """Through state block number `index`, whose input was x."""
        dev = self.s.dev
        block = self.blocks[index]
        if not self.direction.batched:
            backward_block(block, self.s, x, x_delta)
            return
        # The weights' delta waits until all the steps are done, so x is set aside for it.
        shape = block.in_shape
        inputs = dev.pick(*self.direction.batched[index].inputs)
        dev.copy(x, inputs, view(shape), view(shape, self.row * shape.flat.c), shape)
        weights = dev.pick(block.weights, block.weights_gpu)
        dev.convolve_backward(self.delta(block), weights, x_delta.array, block.conv, x_delta.add)
