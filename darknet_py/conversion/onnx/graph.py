"""An ONNX graph, written as calls: `g.Add(x, 1.0)` adds a node and returns the name of its result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet_py.errors import extra

OPSET, IR_VERSION = 17, 8


class Graph:
    def __init__(self) -> None:
        self.onnx, self.nodes, self.constants = extra("onnx", "onnx"), list[Any](), list[Any]()

    def _name(self, value: Any) -> str:
        """Whole numbers become int64, and other numbers float32."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return f"c{len(self.constants) - 1}"

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, result: str = "", **attributes: Any) -> str:
            result = result or f"{operator.lower()}{len(self.nodes)}"
            self.nodes.append(self.onnx.helper.make_node(operator, map(self._name, inputs), [result], **attributes))
            return result

        return add

    def cut(self, x: str, axis: int, first: int, end: int, step: int = 1) -> str:
        return self.Slice(x, [first], [end], [axis], [step])

    def shaped(self, x: str, *sides: int) -> str:
        """With these sides after the batch."""
        return self.Reshape(x, [-1, *sides])

    def affine(self, x: str, scale: float, shift: float = 0.0) -> str:
        x = self.Mul(x, float(scale)) if scale != 1 else x
        return self.Add(x, float(shift)) if shift else x

    def model(self, inputs: dict[str, list[int]], outputs: dict[str, list[int]], facts: dict[str, str]) -> Any:
        helper = self.onnx.helper
        ends = (
            [
                helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, ["batch", *sides])
                for name, sides in end.items()
            ]
            for end in (inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "network", *ends, self.constants)
        options = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": IR_VERSION}
        helper.set_model_props(model := helper.make_model(graph, producer_name="darknet_py", **options), facts)
        return model
