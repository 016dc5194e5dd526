"""Puts a calibration into an ONNX model, as QuantizeLinear and DequantizeLinear (QDQ) nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from darknetpy.infer.graph import lower
from darknetpy.infer.quantise import Int8Convolution, quantise
from darknetpy.model.model import Model


def use_int8(model: onnx.ModelProto, calibrated: Model) -> None:
    """Give each convolution that is calibrated for int8 the levels and weights that we run."""
    graph = quantise(lower(calibrated), calibrated.ranges or {})
    wanted = {f"layer_{n.layer.index}": n for n in graph.nodes if isinstance(n, Int8Convolution)}
    constants = {one.name: one for one in model.graph.initializer}
    nodes = []

    def constant(name: str, value: Any) -> str:
        constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    for node in model.graph.node:
        scope = node.name.partition("/")[0]
        if node.op_type == "Conv" and (own := wanted.get(scope)):
            weights, scales, _ = own.integers
            levels = (
                constant(f"{scope}/input_scale", np.float32(own.levels.scale)),
                constant(f"{scope}/input_zero_point", np.uint8(own.levels.zero_point)),
            )
            stored = add("QuantizeLinear", f"{scope}/input_bytes", node.input[0], *levels)
            node.input[0] = add("DequantizeLinear", f"{scope}/input", stored, *levels)
            del constants[node.input[1]]
            node.input[1] = add(
                "DequantizeLinear",
                f"{scope}/weight",
                constant(f"{scope}/weight_bytes", weights),
                constant(f"{scope}/weight_scale", scales),
                constant(f"{scope}/weight_zero_point", np.zeros(len(scales), np.int8)),
                axis=0,
            )
        nodes.append(node)
    name, inputs, outputs = model.graph.name, model.graph.input, model.graph.output
    model.graph.CopyFrom(helper.make_graph(nodes, name, inputs, outputs, list(constants.values())))
