"""A network as an ONNX model."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.exporters.check import YOLOV8_OUTPUT
from darknetpy.exporters.onnx_graph import GraphBuilder, Unexportable, Value
from darknetpy.exporters.onnx_trace import Traced, trace
from darknetpy.exporters.options import Axes, NmsOptions
from darknetpy.infer.backends.plain_torch import in_torch
from darknetpy.infer.graph import lower
from darknetpy.infer.passes import optimise
from darknetpy.layers.base import INPUT, Layer
from darknetpy.layers.context import Context
from darknetpy.model.model import Model
from darknetpy.model.module import Block
from darknetpy.ops.runtime import native

VERSION = 1
THRESHOLD = "thresh"  # the name of the constant that NMS reads

_LARGEST_FILE = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes


@native.references_only()
def onnx_model(model: Model, sample: Tensor, half: bool = False) -> onnx.ModelProto:
    """Return a model whose outputs are `boxes` and `scores`, or a classifier's `scores`.

    `sample` is a batch of one image.
    With `half` the layers are in float16, but not the input, the heads or the outputs.
    """
    spec, graph = model.spec, GraphBuilder()
    if (size := sum(spec.stored_values()) * (2 if half else 4)) > _LARGEST_FILE:
        raise DarknetError(f"{size / 1e9:.1f} GB of weights exceed an ONNX file's 2 GB", spec.path)
    context = Context(input_size=(sample.shape[3], sample.shape[2]))

    def in_type(x: Traced, float_type: type[np.floating]) -> Traced:
        graph.float_type = float_type
        return Traced(x.sample, graph.cast(x.value)._replace(shape=x.value.shape)) if half else x

    images = Traced(sample, Value("images", tuple(sample.shape)))
    values = {INPUT: in_type(images, np.float16 if half else np.float32)}
    plan = optimise(lower(model))
    for node in plan.nodes:
        inputs = [values[source] for source in node.sources]
        values[node.result] = _add_layer(
            graph, node.layer, partial(in_torch(node), context), inputs
        )
    outputs = [in_type(values[index], np.float32) for index in plan.outputs]

    if spec.heads:
        whole = torch.tensor([[0.0, 0.0, 1.0, 1.0]])
        rows = []
        for head, x in zip(spec.heads, outputs, strict=True):
            block = Block(head).eval()
            decode = partial(head.decode, block, context, frames=whole, threshold=-math.inf)
            rows.append(_add_layer(graph, head, decode, [x]))
        graph.scope = "outputs"
        results = {
            key: trace(
                graph, lambda *heads, part=part: torch.cat([x[..., part] for x in heads], 1), rows
            )
            for key, part in (("boxes", slice(4)), ("scores", slice(5, None)))
        }
    else:
        results = {"scores": trace(graph, lambda x: x.flatten(1), outputs)}
    return graph.model(
        spec.path.stem.encode(errors="replace").decode() or "network",
        {"images": ["batch", *spec.net.shape]},
        {key: (value, ["batch", *value.shape[1:]]) for key, (_, value) in results.items()},
    )


def _add_layer(
    graph: GraphBuilder, layer: Layer, function: Callable[..., Tensor], inputs: list[Traced]
) -> Traced:
    graph.scope = f"layer_{layer.index}"
    try:
        return trace(graph, function, inputs)
    except Unexportable as need:
        raise refusal(layer, need, "run it with darknetpy instead") from None


def refusal(layer: Layer, need: Unexportable, remedy: str) -> DarknetError:
    """Return the error that names a layer which cannot be exported, with its line in the cfg."""
    remedy = "leave out -fp16" if "float16" in str(need) else remedy
    return layer.section.error(
        None, f"[{layer.section.name}] cannot be exported: it needs {need}; {remedy}"
    )


def use_yolov8_layout(model: onnx.ModelProto) -> None:
    """Replace `boxes` and `scores` by one output of (batch, 4 + classes, M), in pixels."""
    (_, _, height, width), (_, rows, classes) = (
        [axis.dim_value for axis in tensor.type.tensor_type.shape.dim]
        for tensor in (model.graph.input[0], model.graph.output[1])
    )
    graph = GraphBuilder()
    graph.scope = "layout"
    sides = np.tile(np.array([width, height], np.float32), (1, rows, 2))  # for OpenCV 4.6
    pixels = graph.add("Mul", Value("boxes"), sides)
    joined = graph.add("Concat", pixels, Value("scores"), axis=2)
    output = graph.add("Transpose", joined, perm=[0, 2, 1]), ("batch", 4 + classes, rows)
    del model.graph.output[:]
    model.graph.MergeFrom(graph.model(model.graph.name, {}, {YOLOV8_OUTPUT: output}).graph)


def add_nms(model: onnx.ModelProto, nms: NmsOptions) -> None:
    """Add the output `detections`, with rows of image, x, y, w, h, score and class."""
    graph = GraphBuilder()
    graph.scope = "nms"
    boxes, scores = Value("boxes"), graph.add("Transpose", Value("scores"), perm=[0, 2, 1])
    most = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    limit = np.array([nms.iou_limit], np.float32)
    kept = graph.add(  # rows of image, class and box
        "NonMaxSuppression", boxes, scores, [most], limit, Value(THRESHOLD), center_point_box=1
    )
    numbers = graph.cast(kept)
    detections = graph.add(
        "Concat",
        graph.add("Slice", numbers, [0], [1], [1]),
        graph.add("GatherND", boxes, graph.add("Gather", kept, [0, 2], axis=1)),
        graph.add("Unsqueeze", graph.add("GatherND", scores, kept), [1]),
        graph.add("Slice", numbers, [1], [2], [1]),
        axis=1,
    )
    model.graph.MergeFrom(
        graph.model(model.graph.name, {}, {"detections": (detections, ["count", 7])}).graph
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.array([nms.thresh], np.float32), THRESHOLD)
    )


def fix_batch(model: onnx.ModelProto, batch: int) -> None:
    """Give the batch axis a length, for converters and runtimes that take no free axis."""
    for tensor in (*model.graph.input, *model.graph.output):
        if (axis := tensor.type.tensor_type.shape.dim[0]).dim_param == "batch":
            axis.dim_value = batch


def declared_shapes(tensors: Iterable[onnx.ValueInfoProto]) -> dict[str, Axes]:
    return {
        tensor.name: tuple(
            axis.dim_param or axis.dim_value for axis in tensor.type.tensor_type.shape.dim
        )
        for tensor in tensors
    }


def describe(proto: onnx.ModelProto, model: Model) -> None:
    """Set the file's metadata, each value of which is JSON."""
    spec, names = model.spec, model.names
    facts: dict[str, object] = {
        "darknetpy_format": VERSION,
        "task": "detector" if spec.heads else "classifier",
        "letter_box": bool(spec.heads and spec.net.letter_box),
        **({"names": list(names)} if names else {}),
        **({"tile_scales": model.tile_scales} if model.tile_scales else {}),
    }
    if proto.graph.output[0].name == YOLOV8_OUTPUT:
        facts["layout"] = "yolov8"
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in facts.items()})
