"""The reference back end, which runs any node in plain torch on any device."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.infer.backends.stages import Backend, Batch, Call, Plan, Stage, Timing, to_host
from darknetpy.infer.graph import (
    Add,
    Concat,
    Convolution,
    Decode,
    Graph,
    MaxPool,
    Nms,
    Node,
    Opaque,
    Statistics,
    Upsample,
)
from darknetpy.infer.quantise import Int8Convolution
from darknetpy.layers.base import INPUT
from darknetpy.layers.context import Context
from darknetpy.machine import avoid_lost_threads
from darknetpy.model.module import Block
from darknetpy.ops import host
from darknetpy.ops.activations import activate
from darknetpy.ops.heads.dispatch import head_decode
from darknetpy.ops.host import Floats
from darknetpy.ops.nms import nms
from darknetpy.ops.pool import max_pool
from darknetpy.ops.resize import resize_image

Function = Callable[..., Tensor]  # of a Context, or for boxes a Call, and then a node's sources


class TorchBackend:
    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def supports(self, node: Node) -> bool:
        return True

    def compile(self, graph: Graph) -> list[Stage]:
        return [self._stage(node) for node in graph.nodes]

    def _stage(self, node: Node) -> Stage:
        if not isinstance(node, Decode | Statistics | Nms):
            run = partial(_run_layer, node.layer.index, dtype_of(node), INPUT in node.sources)
            return Stage(node.sources, (node.result,), partial(run, in_torch(node, self.device)))
        function = _after_layers(node, self.device)
        # The references wait for the device, and the truths' count differs from call to call.
        replayable = isinstance(node, Decode) and head_decode.is_native(self.device)
        return Stage(node.sources, (node.result,), lambda *given: [function(*given)], replayable)


class TensorPlan(Plan):
    """Runs a graph on tensors. It takes NumPy arrays too."""

    def __init__(
        self, graph: Graph, device: torch.device | str = "cpu", backends: Sequence[Backend] = ()
    ) -> None:
        """Without `backends`, every node runs in plain torch."""
        self.device = torch.device(device)
        super().__init__(graph, backends or [TorchBackend(device)])

    def upload(self, value: Batch | NDArray[np.uint8]) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return torch.from_numpy(np.require(value, requirements=["C", "W"])).to(self.device)

    def resize(self, image: NDArray[np.uint8], height: int, width: int, place: list[int]) -> Batch:
        if not resize_image.is_native(self.device):
            return super().resize(image, height, width, place)
        return resize_image(self.upload(image), height, width, place)

    def stack(self, pixels: Sequence[Batch]) -> Tensor:
        images = [self.upload(image) for image in pixels]
        return (images[0][None] if len(images) == 1 else torch.stack(images)).permute(0, 3, 1, 2)


def stages_on_arrays(graph: Graph) -> list[Stage]:
    """The nodes in torch, for a plan whose other stages pass NumPy arrays."""

    def on_arrays(stage: Stage, call: Call, *inputs: Floats | None) -> list[Floats]:
        avoid_lost_threads()
        tensors = [x if x is None else torch.from_numpy(np.require(x, None, "W")) for x in inputs]
        with torch.autocast("cpu", enabled=False):
            return [to_host(result) for result in stage.run(call, *tensors)]

    avoid_lost_threads()
    stages = TorchBackend().compile(graph)
    return [Stage(stage.sources, stage.results, partial(on_arrays, stage)) for stage in stages]


def note_time(call: Call, layer: int, method: str, began: float, result: Tensor) -> None:
    """Add a layer's time to the call's timings, if it has any."""
    if call.timings is not None:
        if result.is_cuda:
            torch.cuda.synchronize(result.device)
        call.timings.append(Timing(layer, method, time.perf_counter() - began))


def dtype_of(node: Node) -> torch.dtype:
    return getattr(torch, node.type.dtype)


def tensor_of(array: Batch, device: torch.device | str, dtype: torch.dtype) -> Tensor:
    """A copy of one of a model's arrays, which never passes the host if it is on the device."""
    if isinstance(array, Tensor):
        return array.to(device, dtype, copy=True)
    return torch.tensor(array).to(device, dtype)


def in_torch(node: Node, device: torch.device | str = "cpu") -> Function:
    """A layer's node as a function of tensors, with its own copy of any weights."""
    if isinstance(node, Convolution):
        return _convolution(node, device)
    if isinstance(node, MaxPool):
        return lambda _, x: max_pool(x, node.size, node.stride, node.padding)
    if isinstance(node, Upsample):
        return lambda _, x: F.interpolate(x, (x.shape[2] * node.side, x.shape[3] * node.side))
    if isinstance(node, Add):
        return lambda _, x, y: activate(x + y, node.activation)
    if isinstance(node, Concat):
        return lambda _, *inputs: _concat(inputs, node.parts)
    assert isinstance(node, Opaque)
    block = block_of(node, device)
    return lambda context, *inputs: block(*inputs, context=context)


def block_of(node: Opaque, device: torch.device | str) -> Block:
    """The torch module of a node's layer, in evaluation mode."""
    owner = block_of(node.shares_weights_with, device) if node.shares_weights_with else None
    block = Block(node.layer, owner).to(dtype_of(node)).to(device).requires_grad_(False)
    for name, array in node.arrays.items():
        getattr(block, name).copy_(tensor_of(array, device, dtype_of(node)))
    return block.eval()


def _run_layer(
    layer: int, dtype: torch.dtype, is_first: bool, function: Function, call: Call, *inputs: Tensor
) -> list[Tensor]:
    began = time.perf_counter()
    if is_first:  # later layers keep the layout that they get
        inputs = tuple(x.contiguous(memory_format=torch.channels_last) for x in inputs)
    with torch.no_grad():
        result = function(call.context, *(x if x.dtype == dtype else x.to(dtype) for x in inputs))
    note_time(call, layer, "torch", began, result)
    return [result]


def _convolution(node: Convolution, device: torch.device | str) -> Function:
    layer, after = node.layer, node.after
    weight, bias = (tensor_of(array, device, dtype_of(node)) for array in node.folded())
    weight = weight.contiguous(memory_format=torch.channels_last)

    def convolve(_: Context, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if isinstance(node, Int8Convolution):
            scale, zero = node.levels[1:]
            x = (x * float(1 / np.float32(scale))).round().clamp(-zero, 255 - zero) * scale
        y = F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
        y = activate(y, layer.activation)
        return y if residual is None else activate(y + residual, after)

    return convolve


def _concat(inputs: tuple[Tensor, ...], parts: tuple[range, ...]) -> Tensor:
    pieces = [x[:, part.start : part.stop] for x, part in zip(inputs, parts, strict=True)]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


def _after_layers(node: Decode | Statistics | Nms, device: torch.device) -> Function:
    if isinstance(node, Nms):
        return partial(_nms, node.layer.nms_exponent)
    heads = [(head.layer, block_of(head, device)) for head in node.heads]

    def decode(call: Call, frames: Tensor, units: Tensor | None, *inputs: Tensor) -> Tensor:
        parts = [
            head.decode(block, call.context, x.float(), frames, call.threshold)
            for (head, block), x in zip(heads, inputs, strict=True)
        ]
        rows = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if units is not None:
            rows[..., :4] *= units[:, None]
        return rows

    def statistics(call: Call, truths: Tensor, *inputs: Tensor) -> Tensor:
        sums = [
            head.loss(block, call.context, x.float(), truths)[1]
            for (head, block), x in zip(heads, inputs, strict=True)
        ]
        return torch.stack(sums)

    return decode if isinstance(node, Decode) else statistics


def _nms(exponent: float, call: Call, rows: Tensor) -> Tensor:
    if not call.nms:
        kept = rows[..., 5:]
    elif rows.is_cpu:
        kept = nms(rows.contiguous(), call.nms, exponent)
    else:  # the reference would wait for the device several times for each class of each image
        rows = rows.cpu()
        kept = torch.from_numpy(host.nms(rows.numpy(), call.nms, exponent))
    images, places = (kept.amax(-1) > 0).nonzero(as_tuple=True)
    return torch.cat([images[:, None].float(), rows[images, places], kept[images, places]], 1)
