"""The reference back end, which runs any node in plain torch on any device."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.infer.backends.stages import Batch, Stage, StagedPlan, Timing
from darknetpy.infer.graph import Add, Concat, Convolution, Graph, MaxPool, Node, Opaque, Upsample
from darknetpy.infer.quantise import Int8Convolution
from darknetpy.layers.base import INPUT
from darknetpy.layers.context import Context
from darknetpy.machine import avoid_lost_threads
from darknetpy.model.module import Block
from darknetpy.ops.activations import activate
from darknetpy.ops.pool import max_pool

Function = Callable[..., Tensor]  # of a Context and then a node's sources


class TorchBackend:
    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = device

    def supports(self, node: Node) -> bool:
        return True

    def compile(self, graph: Graph) -> list[Stage]:
        return [TorchStage(node, self.device) for node in graph.nodes]


def torch_plan(graph: Graph, device: torch.device | str = "cpu") -> StagedPlan:
    """A plan over tensors with no native step."""
    return StagedPlan(graph, [TorchBackend(device)])


class TorchStage:
    def __init__(self, node: Node, device: torch.device | str) -> None:
        self.sources: tuple[int, ...] = node.sources
        self.results: tuple[int, ...] = (node.result,)
        self._layer, self._dtype = node.layer.index, dtype_of(node)
        self._function = in_torch(node, device)

    def __call__(
        self, context: Context, inputs: list[Batch], timings: list[Timing] | None
    ) -> list[Batch]:
        began = time.perf_counter()
        if INPUT in self.sources:  # later layers keep the layout that they get
            inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
        inputs = [x if x.dtype == self._dtype else x.to(self._dtype) for x in inputs]
        with torch.no_grad():
            result = self._function(context, *inputs)
        if timings is not None:
            if result.is_cuda:
                torch.cuda.synchronize(result.device)
            timings.append(Timing(self._layer, "torch", time.perf_counter() - began))
        return [result]


class TorchStageOnArrays(TorchStage):
    """The same in a plan whose other stages pass NumPy arrays."""

    def __init__(self, node: Node) -> None:
        avoid_lost_threads()
        super().__init__(node, "cpu")

    def __call__(
        self, context: Context, inputs: list[Batch], timings: list[Timing] | None
    ) -> list[Batch]:
        avoid_lost_threads()
        tensors = [torch.from_numpy(np.require(x, requirements="W")) for x in inputs]
        with torch.autocast("cpu", enabled=False):
            return [y.detach().numpy() for y in super().__call__(context, tensors, timings)]


def dtype_of(node: Node) -> torch.dtype:
    return getattr(torch, node.type.dtype)


def in_torch(node: Node, device: torch.device | str = "cpu") -> Function:
    """A node's operation as a function of tensors, with its own copy of any weights."""
    if isinstance(node, Convolution):
        return _convolution(node, device)
    if isinstance(node, MaxPool):
        return lambda _, x: max_pool(x, node.size, node.stride, node.padding)
    if isinstance(node, Upsample):
        return lambda _, x: F.interpolate(x, (x.shape[2] * node.side, x.shape[3] * node.side))
    if isinstance(node, Add):
        return lambda _, x, y: activate(x + y, node.activation)
    if isinstance(node, Concat):
        return lambda _, *inputs: _join(inputs, node.parts)
    assert isinstance(node, Opaque)
    block = block_of(node, device)
    return lambda context, *inputs: block(*inputs, context=context)


def block_of(node: Opaque, device: torch.device | str) -> Block:
    """The torch module of a node's layer, in evaluation mode."""
    shares_weights_with = (
        block_of(node.shares_weights_with, device) if node.shares_weights_with else None
    )
    block = Block(node.layer, shares_weights_with).to(dtype_of(node))
    block.load(node.arrays)
    return block.to(device).requires_grad_(False).eval()


def _convolution(node: Convolution, device: torch.device | str) -> Function:
    layer, after = node.layer, node.after
    weight, bias = (torch.tensor(array).to(device, dtype_of(node)) for array in node.folded())
    weight = weight.contiguous(memory_format=torch.channels_last)

    def convolve(_: Context, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if isinstance(node, Int8Convolution):
            scale, zero = node.levels[1:]
            x = (x * float(1 / np.float32(scale))).round().clamp(-zero, 255 - zero) * scale
        y = F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
        y = activate(y, layer.activation)
        return y if residual is None else activate(y + residual, after)

    return convolve


def _join(inputs: tuple[Tensor, ...], parts: tuple[range, ...]) -> Tensor:
    pieces = [x[:, part.start : part.stop] for x, part in zip(inputs, parts, strict=True)]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
