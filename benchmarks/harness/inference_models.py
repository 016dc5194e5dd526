"""Writes one network, with random or given weights, in the formats that the peers read."""

from __future__ import annotations

import itertools
import re
import shutil
import warnings
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch

import darknetpy
from darknetpy.infer.backends.plain_torch import TensorPlan
from darknetpy.infer.graph import Concat, Convolution, Graph, MaxPool, Node, Upsample, lower
from darknetpy.infer.passes import drop_identities, drop_unused
from darknetpy.layers.base import INPUT
from darknetpy.model.module import NetworkModule
from darknetpy.ops.runtime import native

_NCNN_ACTIVATIONS = {"linear": "", "leaky": "9=2 -23310=1,0.1", "logistic": "9=4", "mish": "9=5"}


def random_network(cfg: Path, side: int, folder: Path) -> NetworkModule:
    """With values that neither die out nor overflow. Leaves net.cfg and net.weights."""
    text = re.sub(r"(?m)^(width|height)\s*=.*", rf"\1={side}", cfg.read_text())
    (folder / "net.cfg").write_text(re.sub(r"(?m)^(batch|subdivisions)\s*=.*", r"\1=1", text))
    torch.manual_seed(0)
    network = darknetpy.load(folder / "net.cfg", device="cpu").requires_grad_(False)
    for name, array in network.state_dict().items():
        if name.endswith("variance"):
            array.fill_(0.5)
        elif name.endswith("bias"):
            array.uniform_(-0.3, 0.3)
    network.save_weights(folder / "net.weights")
    return network


def write_models(
    cfg: Path, side: int, folder: Path, weights: Path | None = None
) -> list[np.ndarray]:
    """Returns the outputs that plain torch gives for input.npy."""
    network = random_network(cfg, side, folder)
    if weights:
        shutil.copyfile(weights, folder / "net.weights")
        network = darknetpy.load(folder / "net.cfg", weights, "cpu").requires_grad_(False)
    images = torch.rand(1, *network.spec.net.shape)
    np.save(folder / "input.npy", images.numpy())
    np.save(folder / "heads.npy", [head.index for head in network.spec.heads])
    cv2.imwrite(str(folder / "input.png"), (images[0].permute(1, 2, 0) * 255).byte().numpy())
    classes = network.spec.last_head.classes
    (folder / "net.names").write_text("thing\n" * classes)
    (folder / "net.data").write_text(f"classes={classes}\nnames=net.names\n")
    # Fusing is each peer's own business.
    graph = drop_unused(drop_identities(lower(network.to_model())))
    _write_ncnn(graph, folder)
    with native.references_only(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of tracing, which is meant: the size is fixed
        module, plan = torch.nn.Module(), TensorPlan(graph)
        module.forward = lambda x: plan(x)  # the exporter would pass the plan's defaults too
        onnx = folder / "net.onnx"
        torch.onnx.export(module, (images,), onnx, input_names=["images"], dynamo=False)
        return [output.numpy() for output in network(images)]


def _write_ncnn(graph: Graph, folder: Path) -> None:
    """In ncnn each reader of a value needs its own name for it, from a Split."""
    copies: dict[int, list[str]] = defaultdict(list)
    for source in itertools.chain.from_iterable(node.sources for node in graph.nodes):
        copies[source].append(f"{source}_{len(copies[source])}")
    layers: list[tuple[str, list[str], list[str], str]] = []

    def add(kind: str, inputs: list[str], result: int, keys: str) -> None:
        name = "images" if result == INPUT else str(result)
        layers.append((kind, inputs, [name], keys))
        if len(copies[result]) > 1:
            layers.append(("Split", [name], list(copies[result]), ""))
        else:
            copies[result] = [name]

    add("Input", [], INPUT, "")
    with (folder / "net.bin").open("wb") as weights:
        for node in graph.nodes:
            kind, keys = _ncnn_layer(node)
            add(kind, [copies[source].pop() for source in node.sources], node.result, keys)
            if isinstance(node, Convolution):
                weights.write(bytes(4))  # the tag of float32
                weights.writelines(np.ascontiguousarray(array) for array in node.folded())
    lines = ["7767517", f"{len(layers)} {sum(len(layer[2]) for layer in layers)}"]
    for index, (kind, inputs, outputs, keys) in enumerate(layers):
        lines.append(
            f"{kind} n{index} {len(inputs)} {len(outputs)} {' '.join(inputs + outputs)} {keys}"
        )
    (folder / "net.param").write_text("\n".join(lines) + "\n")


def _ncnn_layer(node: Node) -> tuple[str, str]:
    if isinstance(node, Convolution):
        layer = node.layer
        keys = f"0={layer.filters} 1={layer.size} 3={layer.stride[0]} 4={layer.padding} 5=1"
        keys += f" 6={np.prod(layer.weight_shape)} {_NCNN_ACTIVATIONS[layer.activation]}"
        if layer.groups > 1:
            return "ConvolutionDepthWise", f"{keys} 7={layer.groups}"
        return "Convolution", keys
    if isinstance(node, MaxPool):
        return "Pooling", f"0=0 1={node.size} 2={node.stride[0]} 3={node.padding // 2} 5=1"
    if isinstance(node, Upsample):
        return "Interp", f"0=1 1={node.side}.0 2={node.side}.0"
    if isinstance(node, Concat) and len(node.parts) == 1:
        return "Crop", f"-23309=1,{node.parts[0].start} -23310=1,{node.parts[0].stop} -23311=1,0"
    return ("Concat", "0=0") if isinstance(node, Concat) else ("BinaryOp", "0=0")
