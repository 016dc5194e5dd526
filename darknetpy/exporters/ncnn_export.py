"""Writes ncnn's .param and .bin files, but only once ncnn has got our own results from them.

They are translated from the ONNX model, so that no layer is written a third time. ncnn's own
converter, pnnx (20261020), does not serve: its files for yolov2's [reorg], [Gaussian_yolo] and
strided shortcuts do not load, and those for `normalize_channels` give wrong results.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import numpy as np
import onnx
import torch
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.exporters.check import FailedCheck, Probe, Results
from darknetpy.exporters.ncnn_net import Blob, NcnnBuilder, Shape, sizes
from darknetpy.exporters.ncnn_rules import RULES
from darknetpy.exporters.onnx_graph import Unexportable
from darknetpy.exporters.onnx_model import fix_batch, onnx_model, refusal, use_yolov8_layout
from darknetpy.exporters.options import ExportOptions, ExportResult
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.outputs import refuse_overwriting, same_file
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec


def export_ncnn(model: Model, options: ExportOptions) -> ExportResult:
    files = options.path, options.path.with_suffix(".bin")
    refuse_overwriting(files[0], model.weights_path)
    if model.weights_path and same_file(files[1], model.weights_path):
        raise DarknetError("ncnn's weights would replace this file: name another output", files[1])
    # The files are opened first, so that a wrong path costs no work.
    with atomic_write(files[0]) as param_file, atomic_write(files[1]) as bin_file:
        probe = Probe(model)
        proto = onnx_model(model, probe.images[:1])
        if options.yolov8:
            use_yolov8_layout(proto)
        builder = NcnnBuilder(options.half)
        outputs = _translate(proto, builder, model.spec)
        param, weights = builder.files(outputs)
        difference = probe.compare(run_files(param, weights, outputs, probe.images), options.half)
        param_file.write(param)
        param_file.flush()  # so that a full disk is met before either file is replaced
        bin_file.write(weights)
    return ExportResult(
        files,
        model.names,
        inputs={"images": tuple(model.spec.net.shape)},
        outputs={name: blob.shape[1:] for name, blob in outputs.items()},
        difference=difference,
    )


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
    results: dict[str, list[np.ndarray]] = {name: [] for name in outputs}
    for image in images.contiguous().numpy():
        with net.create_extractor() as extractor:
            extractor.input("images", ncnn.Mat(image).clone())
            for name, arrays in results.items():
                status, values = extractor.extract(name)
                if status:
                    raise FailedCheck(f"ncnn cannot compute `{name}`")
                arrays.append(np.array(values))
    return {name: np.stack(arrays) for name, arrays in results.items()}


def _translate(model: onnx.ModelProto, builder: NcnnBuilder, spec: NetworkSpec) -> dict[str, Blob]:
    """Add the model's nodes to the builder, and return its outputs by name."""
    shapes = _shapes_for_one_image(model)
    values: dict[str, Blob | np.ndarray] = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer
    }
    builder.add("Input", [], sizes(spec.net.shape), name="images")
    values["images"] = Blob("images", shapes["images"], shapes["images"][1:])
    layer = spec.layers[-1]
    for node in model.graph.node:
        builder.scope = node.output[0].partition("/")[0]
        if builder.scope.startswith("layer_"):
            layer = spec.layers[int(builder.scope.removeprefix("layer_"))]
        attributes = {key.name: onnx.helper.get_attribute_value(key) for key in node.attribute}
        inputs, shape = [values.get(name) for name in node.input], shapes[node.output[0]]
        try:
            if node.op_type not in RULES:
                raise Unexportable(f"the operator {node.op_type}, which has no ncnn form here")
            name, stored = RULES[node.op_type](builder, shape, *inputs, **attributes)
        except Unexportable as need:
            raise refusal(layer, need, "export it to ONNX instead") from None
        values[node.output[0]] = Blob(name, shape, stored)
    return {tensor.name: cast(Blob, values[tensor.name]) for tensor in model.graph.output}


def _shapes_for_one_image(model: onnx.ModelProto) -> dict[str, Shape]:
    fix_batch(model, 1)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    return {
        tensor.name: tuple(axis.dim_value for axis in tensor.type.tensor_type.shape.dim)
        for tensor in (*graph.input, *graph.value_info, *graph.output)
    }
