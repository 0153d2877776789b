"""The three passes of a convolution. The backward pass is a forward one, over the delta, with flipped weights."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from darknet_py.arrays import Gpu, Host, Shape, ceil_div
from darknet_py.device import POINT, POOL_2X2, BiasActivation, Conv, Epilogue, Slices, View, WeightCache, Window, view
from darknet_py.device.fused import ChannelSlice
from darknet_py.device.opencl.costs import ConvChoice, choices, gemm_of, ranked_tiles
from darknet_py.device.opencl.gemm import implicit_gemm, multiply, sum_parts
from darknet_py.device.opencl.problems import (
    NO_EPILOGUE,
    Output,
    Problem,
    SecondOutput,
    as_slice,
    matrix_product,
    plain_output,
    slice_view,
)
from darknet_py.device.opencl.programs import TRANSPOSE_SIDE
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.device.opencl.tiles import Efficiencies, GemmTile, default_tiles
from darknet_py.device.opencl.tuned import key, read_choices
from darknet_py.device.opencl.winograd import Untransformed, Winograd, image_operand, weights_operand


class StridePhase(NamedTuple):
    """Along one axis of a strided convolution, every `stride`-th input meets the same taps of the window."""

    first: int  # of those inputs
    taps: range  # last first
    pad: int  # of the convolution over the delta that gives those inputs' deltas
    dilation: int  # of that convolution


def _phases(size: int, stride: int, pad: int, dilation: int, extent: int) -> Iterator[StridePhase]:
    """Those that meet any tap."""
    common = math.gcd(stride, dilation)
    for first in range(min(stride, extent)):
        met = [tap for tap in range(size) if (first + pad - tap * dilation) % stride == 0]
        if met:
            taps = range(met[-1], -1, -(stride // common))
            yield StridePhase(first, taps, (met[-1] * dilation - first - pad) // stride, dilation // common)


def _with_one_dilation(rows: StridePhase, columns: StridePhase) -> list[StridePhase]:
    """A Window has one dilation for both axes. Where the strides make them differ, each row of taps goes by itself."""
    if rows.dilation == columns.dilation:
        return [rows]
    return [
        StridePhase(rows.first, rows.taps[i : i + 1], rows.pad - i * rows.dilation, columns.dilation)
        for i in range(len(rows.taps))
    ]


def _output(y: Any, conv: Conv, epilogue: Epilogue[Any], slices: Slices | None) -> Output:
    if slices:
        y = ChannelSlice(y, slices.y_start, slices.y_pitch)
    return plain_output(y, conv.output)._replace(epilogue=epilogue)


def _within(cache: WeightCache | None, name: str) -> WeightCache | None:
    """Keeps the packed weights of one phase apart from the others'."""
    if cache is None:
        return None
    return lambda key, floats, pack: cache((f"{name} {key[0]}", *key[1:]), floats, pack)


class Convolutions(Runtime):
    problems: dict[Problem, None] | None = None  # for the tuner: those that have run, in order
    efficiencies: Efficiencies | None = None  # as calibration measured them

    @functools.cached_property
    def tuned(self) -> dict[str, str]:
        return read_choices(self)

    def choose(self, problem: Problem) -> tuple[ConvChoice, list[GemmTile]]:
        """With the tiles to try, in order."""
        if self.problems is not None:
            self.problems[problem] = None
        options = choices(self.limits, problem)
        winner = self.tuned.get(key(problem))
        tuned = [option for option in options if key(option) == winner] if winner else []
        choice = (tuned or options)[0]
        gemm = gemm_of(self.limits, problem, choice.winograd)
        tiles = ranked_tiles(self.limits, gemm, choice.splits, self.efficiencies or default_tiles(self.limits))
        if tuned or not self.efficiencies:
            tiles.insert(0, choice.tile)
        return choice._replace(tile=tiles[0]), tiles

    def run(
        self, problem: Problem, x: Any, operand: Any, y: Output, choice: ConvChoice, tiles: Sequence[GemmTile],
        cache: WeightCache | None = None,
    ) -> None:  # fmt: skip
        if not choice.winograd:
            gemm = implicit_gemm(problem, as_slice(x, problem.conv.input.c), as_slice(operand, problem.operand.c), y)
            multiply(self, gemm, tiles, choice.splits)
            return
        winograd = Winograd(self, problem, choice.winograd)
        image = image_operand(x, problem.conv.input)
        if problem.updates:
            winograd.updates(image, image_operand(operand, problem.operand), y, tiles, choice.splits)
        else:
            winograd.forward(image, weights_operand(operand, problem.operand), y, tiles, choice.splits, cache)

    def maxpool(self, x: Gpu, y: Gpu, indexes: "Gpu | None", input: Shape, output: Shape, window: Window) -> None:
        arguments = x, y, indexes, indexes is not None, input, output, window
        self.elementwise("pooling.maxpool", output.size, *arguments, width=self.width(input.c))

    def convolve(
        self, x: Any, weights: Gpu, y: Any, conv: Conv,
        epilogue: Any = None, slices: Slices | None = None, cache: WeightCache | None = None,
    ) -> None:  # fmt: skip
        epilogue = epilogue or NO_EPILOGUE
        if slices:
            x = ChannelSlice(x, slices.x_start, slices.x_pitch)
        if epilogue.maxpool:
            unpooled = self.workspace(conv.output.size)
            self.forward(conv, x, weights, _output(unpooled, conv, epilogue, None), cache)
            self.maxpool(unpooled, y, None, conv.output, conv.output.halved, POOL_2X2)
        else:
            self.forward(conv, x, weights, _output(y, conv, epilogue, slices), cache)

    def convolve_with_second_output(
        self, x: Any, weights: Gpu, y: Gpu, conv: Conv, epilogue: Any, slices: Slices | None, cache: WeightCache | None,
        second: Gpu, targets: Sequence[View], f: BiasActivation[Gpu] | None = None, rules: Sequence[Host] = (),
    ) -> None:  # fmt: skip
        if slices:
            x = ChannelSlice(x, slices.x_start, slices.x_pitch)
        output = _output(y, conv, epilogue or NO_EPILOGUE, slices)
        self.forward(conv, x, weights, output._replace(second=SecondOutput(second, targets, f, rules)), cache)

    def maxpool_and_convolve(
        self, x: Gpu, weights: Gpu, y: Gpu, conv: Conv,
        epilogue: Any = None, slices: Slices | None = None, cache: WeightCache | None = None,
    ) -> None:  # fmt: skip
        """Winograd's transform can pool as it loads. Any other algorithm gets the pooled array."""
        unpooled = conv.input._replace(h=2 * conv.input.h, w=2 * conv.input.w)
        problem = Problem(conv, updates=False)
        if not conv.depthwise and not (epilogue and epilogue.maxpool):
            choice, tiles = self.choose(problem)
            if choice.winograd:
                image = Untransformed(x, view(unpooled, step=2), pooled=True)
                output = _output(y, conv, epilogue or NO_EPILOGUE, slices)
                winograd = Winograd(self, problem, choice.winograd)
                winograd.forward(image, weights_operand(weights, conv.weights), output, tiles, choice.splits, cache)
                return
        pooled = self.workspace(conv.input.size)
        self.maxpool(x, pooled, None, unpooled, conv.input, POOL_2X2)
        self.convolve(pooled, weights, y, conv, epilogue, slices, cache)

    def forward(self, conv: Conv, x: Any, weights: Any, y: Output, cache: WeightCache | None = None) -> None:
        if conv.depthwise:
            x = as_slice(x, conv.input.c)
            arguments = x.array, x[1:], weights, y.array, conv, *y.arguments
            width = self.width(conv.input.c, *x[1:], *y.view)
            self.elementwise("depthwise.depthwise", conv.output.size, *arguments, width=width, defines=y.defines)
        else:
            problem = Problem(conv, updates=False)
            self.run(problem, x, weights, y, *self.choose(problem), cache)

    def convolve_updates(self, x: Any, delta: Any, weight_updates: Gpu, conv: Conv) -> None:
        y = plain_output(weight_updates, conv.weights, add=True)
        if not conv.depthwise:
            problem = Problem(conv, updates=True)
            self.run(problem, x, delta, y, *self.choose(problem))
            return
        x = as_slice(x, conv.input.c)
        delta = as_slice(delta, conv.output.c)
        width = self.width(conv.input.c, *x[1:], *delta[1:])
        parts = min(self.parts(conv.output.pixels, conv.weights.size // width), conv.output.n * conv.output.h)
        count = parts * conv.weights.size
        partial = self.workspace(count)
        arguments = x.array, x[1:], delta.array, delta[1:], partial, conv, parts
        self.elementwise("depthwise.depthwise_updates", count, *arguments, width=width)
        sum_parts(self, partial, parts, conv.weights, y)

    def _transposes_in_tiles(self, rows: int, columns: int) -> bool:
        return self.limits.kind == "GPU" and min(rows, columns) >= TRANSPOSE_SIDE

    def _transpose_tiled(self, x: Gpu, y: Gpu, source: View, matrices: Shape, add: bool) -> None:
        kernel = self.kernel("layout.transpose_tiled", 1)
        squares = ceil_div(matrices.w, TRANSPOSE_SIDE) * ceil_div(matrices.c, TRANSPOSE_SIDE)
        items = max(TRANSPOSE_SIDE, self.items_for(kernel))
        self.launch(kernel, matrices.n * matrices.h * squares, items, x, y, source, matrices, add)

    def transpose(self, x: Gpu, y: Gpu, count: int, rows: int, columns: int, add: bool = False) -> None:
        if self._transposes_in_tiles(rows, columns):
            matrices = Shape(count, 1, rows, columns)
            self._transpose_tiled(x, y, view(matrices), matrices, add)
        else:
            self.elementwise("layout.transpose", count * rows * columns, x, y, count, rows, columns, add)

    def _flip(self, weights: Gpu, cells: View, conv: Conv, flipped: Gpu) -> None:
        """`conv` is the backward pass's, and `cells` views the forward pass's weights."""
        height, width, filters, channels = conv.weights
        if conv.groups == 1 and self._transposes_in_tiles(channels, filters):
            self._transpose_tiled(weights, flipped, cells, Shape(height, width, channels, filters), add=False)
        else:
            self.elementwise("layout.flip", conv.weights.size, weights, flipped, cells, conv.weights, conv.groups)

    def _backward_transposed(self, delta: Gpu, weights: Gpu, x_delta: Gpu, conv: Conv, add: bool) -> None:
        """For a connected layer with few rows: x_delta' = weights delta', so only the small arrays are transposed."""
        rows = conv.input.pixels
        problem = matrix_product(conv.input.c, rows, conv.output.c)
        delta_transposed = self.workspace(conv.output.size)
        result = self.workspace(conv.input.size)
        self.transpose(delta, delta_transposed, 1, rows, conv.output.c)
        self.forward(problem.conv, weights, delta_transposed, plain_output(result, problem.result))
        self.transpose(result, x_delta, 1, conv.input.c, rows, add)

    def _backward_phase(
        self, delta: Any, weights: Gpu, x_delta: Any, conv: Conv, rows: StridePhase, columns: StridePhase, add: bool,
        cache: WeightCache | None,
    ) -> None:  # fmt: skip
        n, h, w, c = conv.input
        stride_y = conv.window.stride_y
        stride_x = conv.window.stride_x
        height = len(rows.taps)
        window = Window(height, 1, 1, rows.pad, rows.dilation, len(columns.taps) - height, columns.pad - rows.pad)
        output = Shape(n, ceil_div(h - rows.first, stride_y), ceil_div(w - columns.first, stride_x), c)
        backward = Conv(conv.output, output, window, conv.groups)

        whole = plain_output(x_delta, conv.input, add)
        start, image, row, pixel = whole.view
        start += rows.first * row + columns.first * pixel
        y = whole._replace(view=View(start, image, stride_y * row, stride_x * pixel))

        _, line, cell, channel = view(conv.weights)
        first_cell = rows.taps[0] * line + columns.taps[0] * cell
        cells = View(first_cell, rows.taps.step * line, columns.taps.step * cell, channel)
        cache = _within(cache, f"backward {rows.taps[0]} {columns.taps[0]}")
        if conv.groups == 1:
            problem = Problem(backward, updates=False)
            choice, tiles = self.choose(problem)
            if choice.winograd:  # its transform reads the weights flipped
                operand = Untransformed(weights, View(cells.start, 1, cells.image, cells.row), channel_stride=channel)
                winograd = Winograd(self, problem, choice.winograd)
                winograd.forward(image_operand(delta, conv.output), operand, y, tiles, choice.splits, cache)
                return
        flip = functools.partial(self._flip, weights, cells, backward)
        flipped = self.recorder.packed_weights(cache, ("flipped",), backward.weights.size, flip)
        self.forward(backward, delta, flipped, y, cache)

    def convolve_backward(
        self, delta: Any, weights: Gpu, x_delta: Any, conv: Conv, add: bool, cache: WeightCache | None = None
    ) -> None:
        window = conv.window
        sliced = isinstance(delta, ChannelSlice) or isinstance(x_delta, ChannelSlice)
        few_rows = 4 * conv.input.pixels < min(conv.input.c, conv.output.c)
        if window == POINT and conv.groups == 1 and few_rows and cache is None and not sliced:
            self._backward_transposed(delta, weights, x_delta, conv, add)
            return
        _, h, w, c = conv.input
        row_phases = list(_phases(window.size, window.stride_y, window.pad, window.dilation, h))
        column_phases = list(_phases(window.width, window.stride_x, window.pad_x, window.dilation, w))
        reaches_all = len(row_phases) * len(column_phases) == min(h, window.stride_y) * min(w, window.stride_x)
        if not add and not reaches_all:
            target = as_slice(x_delta, c)
            width = self.width(c, *target[1:])
            arguments = target.array, slice_view(target, conv.input), conv.input
            self.elementwise("blas.clear_block", conv.input.size, *arguments, width=width)
        for all_rows in row_phases:
            for columns in column_phases:
                for i, rows in enumerate(_with_one_dilation(all_rows, columns)):
                    self._backward_phase(delta, weights, x_delta, conv, rows, columns, add or i > 0, cache)
