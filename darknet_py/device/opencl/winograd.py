"""Winograd's convolution: transform both operands, multiply, transform back. That is three launches for each chunk of
tiles that the workspace holds."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from darknet_py.arrays import Shape, ceil_div
from darknet_py.device import Activation, Epilogue, View, WeightCache
from darknet_py.device.opencl.costs import MERGED_PARTS, count_tiles, tiles_at_once, transformed
from darknet_py.device.opencl.gemm import Gemm, GroupStrides, launch_gemm, split_depth, sum_parts
from darknet_py.device.opencl.problems import Output, Problem, as_slice, plain_output, slice_view
from darknet_py.device.opencl.programs import Defines
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.device.opencl.tiles import GemmTile
from darknet_py.device.toom_cook import toom_cook

OUTPUT, WEIGHTS, INPUT = range(3)  # toom_cook's matrices


class TileRange(NamedTuple):
    """See cl/winograd.cl."""

    image: Shape
    first: int
    tiles: int
    rows: int
    columns: int
    step: int
    pad_y: int
    pad_x: int
    tile_stride: int
    point_stride: int


class Untransformed(NamedTuple):
    """An array that is to be transformed."""

    array: Any
    view: View
    channel_stride: int = 1
    pooled: bool = False  # each pixel of the view stands for the maximum of the 2x2 square that starts there


class ToPoints(NamedTuple):
    source: Untransformed
    points: Any
    tiling: TileRange


def image_operand(array: Any, shape: Shape) -> Untransformed:
    """For an array or a slice of one."""
    x = as_slice(array, shape.c)
    return Untransformed(x.array, slice_view(x, shape))


def weights_operand(weights: Any, shape: Shape) -> Untransformed:
    """Weights of [ky][kx][channel][filter] as an image of [ky][kx][filter] for each channel."""
    return Untransformed(weights, View(0, shape.c, shape.flat.c, shape.w * shape.c))


@functools.cache
def _matrix(name: str, m: int, taps: int, which: int) -> Defines:
    matrix = toom_cook(m, taps)[which]
    side, outer_side = matrix.shape
    rows = matrix.T if name == "BACK" else matrix
    text = ", ".join("{" + ", ".join(f"{value:.9e}f" for value in row) + "}" for row in rows)
    return ("SIDE", side), (f"{name}_SIDE", outer_side), (f"{name}_MATRIX", f"{{{text}}}")


class Winograd:
    """F(m, taps) for one problem."""

    def __init__(self, rt: Runtime, problem: Problem, m: int) -> None:
        self.rt = rt
        self.problem = problem
        self.conv = problem.conv
        self.m = m
        self.taps = self.conv.window.size
        self.points = (m + self.taps - 1) ** 2
        self.chunk_tiles = tiles_at_once(rt.limits, problem, m, rt.workspace_images)
        self.largest = transformed(problem, m, self.chunk_tiles)  # of the chunks' GEMMs
        # With [point][tile][channel], each GEMM reads one dense block, which a GPU needs. With [tile][point][channel],
        # a transform writes one, which suits a CPU's caches, and the groups of a grouped convolution lie evenly.
        self.points_first = rt.limits.kind == "GPU" and self.conv.groups == 1
        _, _, channels, filters = self.conv.weights
        windows = Shape(channels, self.taps, self.taps, filters)
        self.weights_tiling = TileRange(windows, 0, channels, 1, 1, 0, 0, 0, *self._layout(channels, filters))

    def _layout(self, tiles: int, channels: int) -> tuple[int, int]:
        """The strides of a tile and of a point."""
        return (channels, tiles * channels) if self.points_first else (self.points * channels, channels)

    def _tiling(self, image: Shape, first: int, tiles: int, pad_y: int = 0, pad_x: int = 0) -> TileRange:
        rows = ceil_div(self.conv.output.h, self.m)
        columns = ceil_div(self.conv.output.w, self.m)
        return TileRange(image, first, tiles, rows, columns, self.m, pad_y, pad_x, *self._layout(tiles, image.c))

    def _strides(self, tiling: TileRange) -> GroupStrides:
        return GroupStrides(0, tiling.tile_stride, tiling.point_stride // self.conv.groups)

    def _width(self, tiling: TileRange, *strides: int) -> int:
        """A GPU has no registers for a tile of vectors."""
        return self.rt.width(tiling.image.c, *strides) if self.rt.limits.kind == "CPU" else 1

    def _transform_width(self, transform: ToPoints) -> int:
        source = transform.source
        return self._width(transform.tiling, *(source.view if source.channel_stride == 1 else ()))

    def _transform(self, first: ToPoints | None, second: ToPoints | None) -> None:
        """The input, and the other operand."""
        given = [transform for transform in (first, second) if transform]
        widths = set(map(self._transform_width, given))
        if len(widths) > 1:
            self._transform(first, None)
            self._transform(None, second)
            return
        absent = ToPoints(Untransformed(None, View()), None, self.weights_tiling._replace(tiles=0))
        first = first or absent
        second = second or absent
        stride = second.source.channel_stride
        defines = (
            *_matrix("FIRST", self.m, self.taps, INPUT),
            *_matrix("SECOND", self.m, self.taps, OUTPUT if self.problem.updates else WEIGHTS),
            ("TRANSPOSED", int(stride != 1)),
            ("POOLED", int(first.source.pooled)),
        )
        arguments = [value for t in (first, second) for value in (t.source.array, t.points, t.source.view, t.tiling)]
        count = sum(t.tiling.tiles * t.tiling.image.c for t in given)
        self.rt.elementwise(
            "winograd.winograd_operands", count, *arguments, stride, width=widths.pop(), defines=defines
        )

    def _transform_back(self, points: Any, parts: int, tiling: TileRange, y: Output) -> None:
        size = tiling.tiles * self.points * tiling.image.c
        if parts > MERGED_PARTS:
            partial = points
            points = self.rt.workspace(size)
            flat = Shape(1, 1, 1, size)
            sum_parts(self.rt, partial, parts, flat, plain_output(points, flat))
            parts = 1
        defines = (
            *_matrix("BACK", self.m, self.taps, WEIGHTS if self.problem.updates else OUTPUT),
            ("SPLIT", int(parts > 1)),
            *y.defines,
        )
        arguments = points, y.array, tiling, parts, size, *y.arguments
        width = self._width(tiling, *y.view)
        count = tiling.tiles * tiling.image.c
        self.rt.elementwise("winograd.winograd_result", count, *arguments, width=width, defines=defines)

    def _chunks(self) -> list[tuple[TileRange, TileRange]]:
        """Of the input and of the output."""
        conv = self.conv
        total = count_tiles(self.problem, self.m)
        chunks = []
        for first in range(0, total, self.chunk_tiles):
            tiles = min(self.chunk_tiles, total - first)
            inputs = self._tiling(conv.input, first, tiles, conv.window.pad, conv.window.pad_x)
            chunks.append((inputs, self._tiling(conv.output, first, tiles)))
        return chunks

    def forward(
        self, x: Untransformed, weights: Untransformed, y: Output, tiles: Sequence[GemmTile], splits: int,
        cache: WeightCache | None,
    ) -> None:  # fmt: skip
        rt = self.rt
        span, parts = split_depth(self.largest, splits)
        x_points = rt.workspace(self.largest.conv.input.size)
        y_points = rt.workspace(parts * self.largest.result.size)

        def pack(points: Any) -> None:
            self._transform(None, ToPoints(weights, points, self.weights_tiling))

        weight_points = cache(("winograd", self.m), self.largest.operand.size, pack) if cache else None
        unpacked = None  # weights that are transformed along with the first chunk
        if weight_points is None:
            weight_points = rt.workspace(self.largest.operand.size)
            unpacked = ToPoints(weights, weight_points, self.weights_tiling)
        for inputs, outputs in self._chunks():
            self._transform(ToPoints(x, x_points, inputs), unpacked)
            unpacked = None
            gemm = Gemm(
                problem=transformed(self.problem, self.m, inputs.tiles),
                a=x_points,
                a_strides=self._strides(inputs),
                b=weight_points,
                b_strides=self._strides(self.weights_tiling),
                c=Output(y_points, View(image=outputs.tile_stride)),
                c_group=self._strides(outputs).group,
            )
            launch_gemm(rt, gemm, tiles, span)
            self._transform_back(y_points, parts, outputs, y)

    def updates(
        self, x: Untransformed, delta: Untransformed, y: Output, tiles: Sequence[GemmTile], splits: int
    ) -> None:
        rt = self.rt
        span, parts = split_depth(self.largest, splits)
        x_points = rt.workspace(self.largest.conv.input.size)
        delta_points = rt.workspace(self.largest.operand.size)
        weight_points = rt.workspace(parts * self.largest.result.size)
        result = Output(weight_points, View(pixel=self.weights_tiling.tile_stride))
        for inputs, outputs in self._chunks():
            self._transform(ToPoints(x, x_points, inputs), ToPoints(delta, delta_points, outputs))
            gemm = Gemm(
                problem=transformed(self.problem, self.m, inputs.tiles),
                a=x_points,
                a_strides=self._strides(inputs),
                b=delta_points,
                b_strides=self._strides(outputs),
                c=result,
                c_group=self._strides(self.weights_tiling).group,
            )
            launch_gemm(rt, gemm, tiles, span)
            # Later chunks add to the first.
            result = result._replace(epilogue=Epilogue(None, weight_points, Activation.LINEAR))
        cells = weights_operand(y.array, self.conv.weights).view
        self._transform_back(weight_points, parts, self.weights_tiling, y._replace(view=cells))
