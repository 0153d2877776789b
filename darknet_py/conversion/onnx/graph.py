"""An ONNX graph, written as calls: `g.Add(x, 1.0)` adds a node and returns the name of its result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.arrays import Shape
from darknet_py.device import Conv, Window
from darknet_py.errors import extra

OPSET = 17
IR_VERSION = 8

Ends = dict[str, list[int]]  # inputs or outputs: each one's name, and its sides after the batch


class Graph:
    def __init__(self) -> None:
        self.onnx = extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _name(self, value: Any) -> str:
        """Of a tensor, or of a new constant. Whole numbers become int64, and other numbers float32."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)
        name = f"c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _add_node(self, operator: str, inputs: tuple[Any, ...], results: list[str], attributes: dict[str, Any]) -> None:
        self.nodes.append(self.onnx.helper.make_node(operator, map(self._name, inputs), results, **attributes))

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, result: str = "", **attributes: Any) -> str:
            result = result or f"{operator.lower()}{len(self.nodes)}"
            self._add_node(operator, inputs, [result], attributes)
            return result

        return add

    def two_results(self, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        results = [f"{operator.lower()}{len(self.nodes)}_{i}" for i in range(2)]
        self._add_node(operator, inputs, results, attributes)
        return results

    def cut(self, x: str, axis: int, first: int, end: int, step: int = 1) -> str:
        return self.Slice(x, [first], [end], [axis], [step])

    def shaped(self, x: str, *sides: int) -> str:
        """With these sides after the batch."""
        return self.Reshape(x, [-1, *sides])

    def joined(self, parts: list[str], axis: int) -> str:
        return self.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]

    def to_float(self, x: str) -> str:
        return self.Cast(x, to=self.onnx.TensorProto.FLOAT)

    def affine(self, x: str, scale: float, shift: float = 0.0) -> str:
        """scale * x + shift, without the nodes that would change nothing."""
        if scale != 1:
            x = self.Mul(x, float(scale))
        return self.Add(x, float(shift)) if shift else x

    def _declare(self, ends: Ends) -> list[Any]:
        declare = self.onnx.helper.make_tensor_value_info
        return [declare(name, self.onnx.TensorProto.FLOAT, ["batch", *sides]) for name, sides in ends.items()]

    def model(self, inputs: Ends, outputs: Ends, metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        graph = helper.make_graph(self.nodes, "network", self._declare(inputs), self._declare(outputs), self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, producer_name="darknet_py", opset_imports=opsets, ir_version=IR_VERSION)
        helper.set_model_props(model, metadata)
        return model


def onnx_filters(weights: Any) -> Any:
    """From our [height][width][channels][filters] to ONNX's [filters][channels][height][width]."""
    return weights.transpose(3, 2, 0, 1)


def _far_padding(extent: int, outputs: int, size: int, stride: int, pad: int, dilation: int) -> int:
    """At the bottom or the right, for so many outputs. It is that of the near edge if that will do."""
    least = (outputs - 1) * stride + (size - 1) * dilation + 1 - extent - pad
    return pad if least <= pad < least + stride else max(least, 0)


def conv_attributes(conv: Conv) -> dict[str, Any]:
    """For Conv and ConvTranspose."""
    win = conv.window
    width = win.size + win.extra_width
    left = win.pad + win.extra_pad
    bottom = _far_padding(conv.input.h, conv.output.h, win.size, win.stride_y, win.pad, win.dilation)
    right = _far_padding(conv.input.w, conv.output.w, width, win.stride_x, left, win.dilation)
    return {
        "strides": [win.stride_y, win.stride_x],
        "pads": [win.pad, left, bottom, right],
        "dilations": [win.dilation, win.dilation],
        "group": conv.groups,
    }


def pool_attributes(window: Window, input: Shape, output: Shape) -> dict[str, Any]:
    """For MaxPool and AveragePool. The padding at the far edges gives the output the size that our layer's has."""
    bottom = (output.h - 1) * window.stride_y + window.size - input.h - window.pad
    right = (output.w - 1) * window.stride_x + window.size - input.w - window.pad
    return {
        "kernel_shape": [window.size, window.size],
        "strides": [window.stride_y, window.stride_x],
        "pads": [window.pad, window.pad, max(bottom, 0), max(right, 0)],
    }
