"""The table of `device.Kernels`, and `device.fused`, on OpenCL. Most entries launch the kernel of their name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from darknet_py.arrays import Gpu, Host, Shape
from darknet_py.boxes import BoxLoss, Grid, RegionLoss, YoloLoss
from darknet_py.device import Blend, Function, Loss, Lrn, Method, View, Window
from darknet_py.device.arena import ARENA_PAGE
from darknet_py.device.opencl.bias_activation import BiasActivations
from darknet_py.device.opencl.convolution import Convolutions
from darknet_py.device.opencl.runtime import Runtime, WholeArena

PAGE = np.dtype([("start", np.int32), ("count", np.int32), ("rate", np.float32), ("decay", np.float32)])
SPIN_SUMS = 12  # of cl/peak.cl


def _recurrent_cell(name: str) -> Any:
    """These all take arrays, then rows and size, and run a work-item for each value of the state."""

    def launch(rt: Runtime, *arguments: Any) -> None:
        rows, size = (value for value in arguments if type(value) is int)
        rt.elementwise(f"cells.{name}", rows * size, *arguments)

    return launch


class OpenCL(Convolutions, BiasActivations):
    def fusions(self) -> frozenset[str]:
        return frozenset({"slices", "training slices", "launches"})

    def set_nchw(self, x: Host, y: Gpu, check: bool) -> bool:
        n, c, h, w = x.shape
        nhwc = x.transpose(0, 2, 3, 1)
        if x.dtype == np.uint8:
            with self.staged(np.ascontiguousarray(nhwc)) as staging:
                self.elementwise("layout.bytes_to_floats", x.size, staging, y, x.size)
            return True
        is_nhwc = nhwc.flags.c_contiguous
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(nhwc if is_nhwc else x, np.float32)
        if check and not np.isfinite(values).all():
            return False
        with self.staged(values) as staging:
            if is_nhwc:
                self.transpose(staging, y, 1, 1, x.size)  # a plain copy
            else:
                self.transpose(staging, y, n, c, h * w)
        return True

    def get_nchw(self, x: Gpu, shape: Shape) -> tuple[Host, bool]:
        n, h, w, c = shape
        nchw = x
        if h * w > 1:
            nchw = self.reuse("nchw", shape.size)
            self.transpose(x, nchw, n, h * w, c)
        y = self.download(nchw, (n, c, h, w))()
        return y, bool(np.isfinite(y).all())

    def spin(self, x: Gpu) -> int:
        count = 16 * self.full_occupancy * self.limits.width
        rounds = 1024
        self.elementwise("peak.spin", count, x, count, rounds, width=self.limits.width)
        return SPIN_SUMS * count * rounds

    def fill(self, y: Gpu, count: int, value: float) -> None:
        self.elementwise("blas.fill", count, y, count, float(value), width=self.width(count))

    def copy(
        self, x: Gpu, y: Gpu, source: View, target: View, block: Shape,
        scale: float = 1.0, keep: float = 0.0, shift: float = 0.0,
    ) -> None:  # fmt: skip
        arguments = x, y, source, target, block, float(scale), float(keep), float(shift)
        self.elementwise("blas.copy", block.size, *arguments, width=self.width(block.c, *source, *target))

    def copy_steps(
        self, x: Gpu, y: Gpu, sources: Sequence[View], targets: Sequence[View], block: Shape,
        scale: float, first_keep: float, later_keep: float,
    ) -> None:  # fmt: skip
        starts = np.array([(a.start, b.start) for a, b in zip(sources, targets, strict=True)], np.int32)
        source = sources[0]._replace(start=0)
        target = targets[0]._replace(start=0)
        arguments = x, y, source, target, block, starts, len(starts), float(scale), float(first_keep), float(later_keep)
        width = self.width(block.c, *source, *target, *starts.ravel().tolist())
        self.elementwise("blas.copy_steps", block.size, *arguments, width=width)

    def multiply(self, x: Gpu, factors: Gpu, y: Gpu, shape: Shape, at: View, spread: bool, add: bool) -> None:
        width = self.width(shape.c) if spread else self.width(shape.c, *at)
        self.elementwise("blas.multiply", shape.size, x, factors, y, shape, at, spread, add, width=width)

    def add(self, x: Gpu, residual: Gpu, y: Gpu, count: int, activation: int) -> None:
        self.elementwise("blas.add", count, x, residual, y, count, activation, width=self.width(count))

    def _detection_cost(self, file: str, terms: Gpu, assigned: Any, cost: Gpu, images: int, count: int) -> None:
        arguments = terms, assigned is not None, assigned, cost, images, count
        self.reduction(f"{file}.detection_cost", images, count, *arguments)

    def yolo_loss(
        self, output: Gpu, boxes: Gpu, anchors: Gpu, mask: Gpu, class_weights: Gpu, delta: Gpu, cost: Gpu,
        grid: Grid, f: YoloLoss,
    ) -> None:  # fmt: skip
        predictions = grid.h * grid.w * grid.anchors
        terms = self.workspace(2 * grid.n * predictions)
        assigned = self.workspace(grid.n)
        arrays = output, boxes, anchors, mask, class_weights, delta, terms, assigned
        self.elementwise("yolo_loss.yolo_loss", grid.n * predictions, *arrays, grid, f)
        has_means = f.iou_loss != BoxLoss.MSE
        self._detection_cost("yolo_loss", terms, assigned if has_means else None, cost, grid.n, predictions)

    def region_loss(
        self, output: Gpu, boxes: Gpu, anchors: Gpu, families: Gpu, seen: Gpu, delta: Gpu, cost: Gpu,
        grid: Grid, f: RegionLoss,
    ) -> None:  # fmt: skip
        predictions = grid.h * grid.w * grid.anchors
        terms = self.workspace(2 * grid.n * predictions)
        arrays = output, boxes, anchors, families, seen, delta, terms
        self.elementwise("region_loss.region_loss", grid.n * predictions, *arrays, grid, f)
        self._detection_cost("region_loss", terms, None, cost, grid.n, predictions)

    def detection_loss(self, output: Gpu, boxes: Gpu, delta: Gpu, cost: Gpu, grid: Grid, f: RegionLoss) -> None:
        cells = grid.h * grid.w
        terms = self.workspace(2 * grid.n * cells)
        self.elementwise("region_loss.detection_loss", grid.n * cells, output, boxes, delta, terms, grid, f)
        self._detection_cost("region_loss", terms, None, cost, grid.n, cells)

    def maxpool_backward(
        self, delta: Gpu, indexes: Gpu, x_delta: Gpu, input: Shape, output: Shape, window: Window, add: bool
    ) -> None:
        arguments = delta, indexes, x_delta, input, output, window, add
        self.elementwise("pooling.maxpool_backward", input.size, *arguments, width=self.width(input.c))

    def avgpool(self, x: Gpu, y: Gpu, shape: Shape) -> None:
        self.reduction("pooling.avgpool", shape.n * shape.c, shape.h * shape.w, x, y, shape, width=self.width(shape.c))

    def dropout(self, x: Gpu, y: Gpu, seed: Gpu, shape: Shape, probability: float, salt: int, add: bool) -> None:
        arguments = x, y, seed, shape.size, shape.flat.c, float(probability), salt, add
        self.elementwise("dropout.dropout", shape.size, *arguments)

    def layernorm(self, x: Gpu, y: Gpu, gains: Gpu, shape: Shape, epsilon: float) -> None:
        self.reduction("layernorm.layernorm", shape.pixels, shape.c, x, y, gains, shape.pixels, shape.c, float(epsilon))

    def layernorm_backward(self, y: Gpu, gains: Gpu, delta: Gpu, x_delta: Gpu, shape: Shape, add: bool) -> None:
        arguments = y, gains, delta, x_delta, shape.pixels, shape.c, add
        self.reduction("layernorm.layernorm_backward", shape.pixels, shape.c, *arguments)

    def lrn(self, x: Gpu, values: Gpu, y: Gpu, shape: Shape, lrn: Lrn, add: bool) -> None:
        self.elementwise("lrn.lrn", shape.size, x, values, y, shape.size, shape.c, lrn, add)

    def function(self, x: Gpu, values: "Gpu | None", y: Gpu, count: int, f: Function, slope: bool, add: bool) -> None:
        arguments = x, values, values is not None, y, count, f, slope, add
        self.elementwise("functions.function", count, *arguments, width=self.width(count))

    def prelu(self, x: Gpu, slopes: Gpu, values: Gpu, y: Gpu, shape: Shape, add: bool) -> None:
        arguments = x, slopes, values, y, shape.size, shape.c, add
        self.elementwise("functions.prelu", shape.size, *arguments, width=self.width(shape.c))

    lstm = _recurrent_cell("lstm")
    lstm_backward = _recurrent_cell("lstm_backward")
    gru = _recurrent_cell("gru")
    gru_backward = _recurrent_cell("gru_backward")
    gru_reset = _recurrent_cell("gru_reset")
    gru_reset_backward = _recurrent_cell("gru_reset_backward")

    def softmax(self, x: Gpu, starts: Gpu, rows: int, size: int, groups: int, temperature: float) -> None:
        arguments = x, starts, rows, size, groups, float(temperature)
        self.reduction("losses.softmax", rows * groups, size // groups, *arguments)

    def loss(self, x: Gpu, truth: Gpu, delta: Gpu, cost: Gpu, rows: int, size: int, kind: Loss) -> None:
        self.reduction("losses.loss", rows, size, x, truth, delta, cost, rows, size, kind)

    def blend(self, weights: Gpu, shares: Gpu, sources: int, width: int, kind: Blend) -> None:
        self.elementwise("blend.blend", width, weights, shares, sources, width, kind)

    def blend_backward(
        self, weights: Gpu, shares: Gpu, share_deltas: Gpu, updates: Gpu, sources: int, width: int, kind: Blend
    ) -> None:
        self.elementwise("blend.blend_backward", width, weights, shares, share_deltas, updates, sources, width, kind)

    def update(
        self, values: Gpu, updates: Gpu, m: Gpu, v: Gpu, step: Gpu, count: int, rate: float, decay: float,
        method: Method,
    ) -> None:  # fmt: skip
        arguments = values, updates, m, v, step, count, float(rate), float(decay), method
        self.elementwise("optimizers.update", count, *arguments, width=self.width(count))

    def update_arena(
        self, values: list[Any], updates: list[Any], m: list[Any], v: list[Any], step: Gpu,
        rates: Sequence[float], decays: Sequence[float], method: Method,
    ) -> None:  # fmt: skip
        tables = []
        for tensor, rate, decay in zip(values, rates, decays, strict=True):
            starts = np.arange(0, tensor.size, ARENA_PAGE)
            table = np.empty(len(starts), PAGE)
            table["start"] = tensor.slot.start + starts
            table["count"] = np.minimum(ARENA_PAGE, tensor.size - starts)
            table["rate"] = rate
            table["decay"] = decay
            tables.append(table)
        pages = np.concatenate(tables)
        arenas = [WholeArena(tensors or values) for tensors in (values, updates, m, v)]  # SGD has no moments
        arguments = *arenas, step, pages, len(pages), method
        self.elementwise("optimizers.update_arena", len(pages) * ARENA_PAGE, *arguments, width=self.limits.width)
