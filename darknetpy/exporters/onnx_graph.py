"""An ONNX graph under construction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

OPSET = 13  # has all that is needed, and old runtimes read it


class Unexportable(Exception):
    """Says what a layer needs that cannot be written."""


class Value(NamedTuple):
    """A tensor of the graph, as opposed to a constant. Its shape is that for one image."""

    name: str
    shape: tuple[int, ...] = ()


# A node's input. All but a Value become constants, and None leaves an optional input out.
Operand = Value | Tensor | np.ndarray | float | list[int] | tuple[int, ...] | None


class GraphBuilder:
    def __init__(self) -> None:
        self.scope = ""  # starts the names of new nodes
        self.float_type: type[np.floating] = np.float32  # of new constants
        # What a value was made of, for rules that can go back to the parts.
        self.concat_parts: dict[str, tuple[int, list[Value | Tensor]]] = {}  # with the axis
        self.padded: dict[str, tuple[Value, list[int]]] = {}  # with minus infinity
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def add(self, kind: str, *inputs: Operand, **attributes: Any) -> Value:
        """Add a node. Inputs are values, or constants: tensors, arrays, floats, integer lists."""
        name = f"{self.scope}/{kind}_{len(self._nodes)}"
        names = [self._name_of(operand) for operand in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return Value(name)

    def cast(self, x: Value) -> Value:
        """Add a cast of the value to `float_type`."""
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(self.float_type)))

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return operand.name
        if operand is None:
            return ""
        if isinstance(operand, list | tuple):
            array = np.array(operand, np.int64)
        elif isinstance(operand, np.ndarray):
            array = operand
        elif isinstance(operand, Tensor) and not operand.is_floating_point():
            array = operand.numpy()
        else:
            floats = (
                operand.detach().numpy()
                if isinstance(operand, Tensor)
                else np.array(operand, float)
            )
            self.check_range(floats)
            array = floats.astype(self.float_type)
        name = f"{self.scope}/constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def check_range(self, values: np.ndarray) -> None:
        if self.float_type is np.float16:
            largest = abs(values).max(where=np.isfinite(values), initial=0)
            if largest > np.finfo(np.float16).max:
                raise Unexportable(f"values of {largest:.3g}, too large for float16")

    def model(
        self,
        name: str,
        inputs: Mapping[str, Sequence[int | str]],
        outputs: Mapping[str, tuple[Value, Sequence[int | str]]],
    ) -> onnx.ModelProto:
        """Return a model of the nodes that the outputs need. Inputs and outputs are float32."""
        nodes = [helper.make_node("Identity", [x.name], [key]) for key, (x, _) in outputs.items()]
        needed = {node.input[0] for node in nodes}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)

        def declare(key: str, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            nodes[::-1],
            name,
            [declare(key, shape) for key, shape in inputs.items()],
            [declare(key, shape) for key, (_, shape) in outputs.items()],
            [constant for key, constant in self._constants.items() if key in needed],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="darknetpy")
