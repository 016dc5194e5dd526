"""Puts a calibration into an ONNX model, as QuantizeLinear and DequantizeLinear (QDQ) nodes."""

from __future__ import annotations

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from darknetpy.infer.graph import Convolution, lower
from darknetpy.infer.quantise import Int8Convolution, quantise
from darknetpy.model.model import Model


def use_int8(model: onnx.ModelProto, calibrated: Model) -> None:
    """Give each convolution the weights that we run, and each one in int8 its levels too."""
    assert calibrated.calibration is not None
    convolutions = {
        f"layer_{node.layer.index}": node
        for node in quantise(lower(calibrated), calibrated.calibration).nodes
        if isinstance(node, Convolution)
    }
    graph = _Rewritten(model.graph)
    for node in model.graph.node:
        scope = node.name.partition("/")[0]
        if node.op_type == "Conv" and (convolution := convolutions.get(scope)):
            _set_operands(graph, node, scope, convolution)
        elif node.op_type == "MaxPool":
            # OpenCV 5 looks back along first inputs, takes a pool behind any QuantizeLinear for
            # one on bytes, and fails on its floats. A factor of 1 as first input ends that search.
            one = graph.constant(f"{node.name}/one", np.float32(1))
            node.input[0] = graph.add("Mul", f"{node.name}/input", one, node.input[0])
        graph.nodes.append(node)
    name, inputs, outputs = model.graph.name, model.graph.input, model.graph.output
    constants = list(graph.constants.values())
    model.graph.CopyFrom(helper.make_graph(graph.nodes, name, inputs, outputs, constants))


class _Rewritten:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes: list[onnx.NodeProto] = []

    def constant(self, name: str, value: ArrayLike) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(self, kind: str, name: str, *inputs: str, axis: int | None = None) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name], name, axis=axis))
        return name


def _set_operands(
    graph: _Rewritten, node: onnx.NodeProto, scope: str, convolution: Convolution
) -> None:
    weight, bias = convolution.folded()  # calibration rescales them, in float32 layers too
    graph.constant(node.input[2], bias)
    if not isinstance(convolution, Int8Convolution):
        graph.constant(node.input[1], weight)
        return
    levels = (
        graph.constant(f"{scope}/input_scale", np.float32(convolution.levels.scale)),
        graph.constant(f"{scope}/input_zero_point", np.uint8(convolution.levels.zero_point)),
    )
    stored = graph.add("QuantizeLinear", f"{scope}/input_bytes", node.input[0], *levels)
    node.input[0] = graph.add("DequantizeLinear", f"{scope}/input", stored, *levels)
    integers, scales, _ = convolution.integers
    del graph.constants[node.input[1]]
    node.input[1] = graph.add(
        "DequantizeLinear",
        f"{scope}/weight",
        graph.constant(f"{scope}/weight_bytes", integers),
        graph.constant(f"{scope}/weight_scale", scales),
        graph.constant(f"{scope}/weight_zero_point", np.zeros(len(scales), np.int8)),
        axis=0,
    )
