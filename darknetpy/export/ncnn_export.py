"""Writes ncnn's .param and .bin files, but only once ncnn has got our own results from them.

They are translated from the ONNX model, so that no layer is written a third time.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from darknetpy.export.check import FailedCheck, Probe, Results
from darknetpy.export.ncnn_net import Blob, NcnnBuilder, Shape, sizes
from darknetpy.export.ncnn_rules import RULES
from darknetpy.export.onnx_graph import Unexportable
from darknetpy.export.onnx_model import onnx_model, refusal, use_yolov8_layout
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.model.module import Network
from darknetpy.model.spec import NetworkSpec


def export(
    network: Network, path: StrPath, half: bool = False, yolov8: bool = False
) -> tuple[dict[str, Shape], float]:
    """Return the outputs' shapes, and the largest relative difference that the check found."""
    # The files are opened first, so that a wrong path costs no work.
    with atomic_write(path) as param_file, atomic_write(Path(path).with_suffix(".bin")) as bin_file:
        probe = Probe(network)
        model = onnx_model(network, probe.images[:1])
        if yolov8:
            use_yolov8_layout(model)
        builder = NcnnBuilder(half)
        outputs = _translate(model, builder, network.spec)
        param, weights = builder.files(outputs)
        difference = probe.compare(run_files(param, weights, outputs, probe.images), half)
        param_file.write(param)
        param_file.flush()  # so that a full disk is met before either file is replaced
        bin_file.write(weights)
    return {name: blob.shape[1:] for name, blob in outputs.items()}, difference


def run_files(param: bytes, weights: bytes, outputs: Iterable[str], images: Tensor) -> Results:
    """Run each image through ncnn in float32, and stack the results."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = torch.get_num_threads()
    for shortcut in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{shortcut}", False)
    with tempfile.TemporaryDirectory() as folder:
        (param_path := Path(folder, "net.param")).write_bytes(param)
        (bin_path := Path(folder, "net.bin")).write_bytes(weights)
        if net.load_param(str(param_path)) or net.load_model(str(bin_path)):
            raise FailedCheck("ncnn cannot load it")
    results: dict[str, list[Any]] = {name: [] for name in outputs}
    for image in images.contiguous().numpy():
        with net.create_extractor() as extractor:
            extractor.input("images", ncnn.Mat(image).clone())
            for name, own in results.items():
                status, values = extractor.extract(name)
                if status:
                    raise FailedCheck(f"ncnn cannot compute `{name}`")
                own.append(np.array(values))
    return {name: np.stack(own) for name, own in results.items()}


def _translate(model: onnx.ModelProto, builder: NcnnBuilder, spec: NetworkSpec) -> dict[str, Blob]:
    """Add the model's nodes to the builder, and return its outputs by name."""
    shapes = _shapes_for_one_image(model)
    values: dict[str, Any] = {
        one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer
    }
    builder.add("Input", [], sizes(spec.net.shape), name="images")
    values["images"] = Blob("images", shapes["images"], shapes["images"][1:])
    layer = spec.layers[-1]
    for node in model.graph.node:
        builder.scope = node.output[0].partition("/")[0]
        if builder.scope.startswith("layer_"):
            layer = spec.layers[int(builder.scope.removeprefix("layer_"))]
        attributes = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        inputs, shape = [values.get(name) for name in node.input], shapes[node.output[0]]
        try:
            if node.op_type not in RULES:
                raise Unexportable(f"the operator {node.op_type}, which has no ncnn form here")
            name, stored = RULES[node.op_type](builder, shape, *inputs, **attributes)
        except Unexportable as need:
            raise refusal(layer, need, "export it to ONNX instead") from None
        values[node.output[0]] = Blob(name, shape, stored)
    return {one.name: values[one.name] for one in model.graph.output}


def _shapes_for_one_image(model: onnx.ModelProto) -> dict[str, Shape]:
    for one in (*model.graph.input, *model.graph.output):
        one.type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    return {
        one.name: tuple(axis.dim_value for axis in one.type.tensor_type.shape.dim)
        for one in (*graph.input, *graph.value_info, *graph.output)
    }
