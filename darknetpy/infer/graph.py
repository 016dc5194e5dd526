"""A network as a short list of operations, from which each device makes its plan.

A value is named by the layer whose output it equals, so `spec.resized(...)` has every shape.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.layers.base import Layer
from darknetpy.layers.context import Context
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.dropout import Dropout
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.route import Route
from darknetpy.layers.shortcut import Shortcut
from darknetpy.layers.upsample import Upsample
from darknetpy.model.block import Block
from darknetpy.model.network import Network
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.activations import FUSED_ACTIVATIONS, activate
from darknetpy.ops.batch_norm import EPSILON
from darknetpy.ops.pool import max_pool

Function = Callable[..., Tensor]  # of a Context and then a node's sources


@dataclass(frozen=True, kw_only=True)
class Node:
    layer: Layer  # the one that it was made from
    sources: tuple[int, ...]
    result: int

    def in_torch(self) -> Function:
        """The operation in plain torch, with its own copy of any weights as they are now."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Convolution(Node):
    """after(activation(convolution(first source) + bias) + second source, if there is one)"""

    layer: Convolutional
    block: Any
    after: str = "linear"

    @torch.no_grad()
    def folded(self) -> tuple[Tensor, Tensor]:
        """New weights and biases that do the batch norm's work too."""
        block = self.block
        if not self.layer.batch_normalize:
            return block.weight.clone(), block.bias.clone()
        factor = block.scale * torch.rsqrt(block.rolling_variance + EPSILON)
        return block.weight * factor.view(-1, 1, 1, 1), block.bias - block.rolling_mean * factor

    def in_torch(self) -> Function:
        layer, after, (weight, bias) = self.layer, self.after, self.folded()

        def convolve(_: Context, x: Tensor, residual: Tensor | None = None) -> Tensor:
            y = F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
            y = activate(y, layer.activation)
            return y if residual is None else activate(y + residual, after)

        return convolve


@dataclass(frozen=True, kw_only=True)
class MaxPool(Node):
    size: int
    stride: tuple[int, int]
    padding: int  # the total along an axis

    def in_torch(self) -> Function:
        return lambda _, x: max_pool(x, self.size, self.stride, self.padding)


@dataclass(frozen=True, kw_only=True)
class Repeat(Node):
    """Each pixel becomes a square."""

    side: int

    def in_torch(self) -> Function:
        return lambda _, x: F.interpolate(x, (x.shape[2] * self.side, x.shape[3] * self.side))


@dataclass(frozen=True, kw_only=True)
class Add(Node):
    """The activated sum of two sources of one shape."""

    activation: str

    def in_torch(self) -> Function:
        return lambda _, x, y: activate(x + y, self.activation)


@dataclass(frozen=True, kw_only=True)
class Join(Node):
    """Some channels of each source, side by side."""

    parts: tuple[range, ...]

    def in_torch(self) -> Function:
        def join(_: Context, *inputs: Tensor) -> Tensor:
            parts = [x[:, p.start : p.stop] for x, p in zip(inputs, self.parts, strict=True)]
            return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

        return join


@dataclass(frozen=True, kw_only=True)
class Opaque(Node):
    """Any other layer, or a usual one with a rare option. Its own module runs it."""

    block: Block

    def in_torch(self) -> Function:
        # In training each array is a view of one large buffer, all of which deepcopy would take.
        arrays = itertools.chain(self.block.parameters(), self.block.buffers())
        known: dict[int, Any] = {id(array): array.detach().clone() for array in arrays}
        block = copy.deepcopy(self.block, known | {id(self.layer): self.layer}).eval()
        return lambda context, *inputs: block(*inputs, context=context)


class Graph(NamedTuple):
    spec: NetworkSpec
    nodes: tuple[Node, ...]  # each after its sources
    outputs: tuple[int, ...]


def lower(network: Network) -> Graph:
    """One node a layer. The nodes refer to the live weights, and copy nothing."""
    nodes = tuple(_lower_layer(block.spec, block) for block in network.blocks)
    return Graph(network.spec, nodes, network.spec.outputs)


def _lower_layer(layer: Layer, block: Block) -> Node:
    wiring: dict[str, Any] = {"layer": layer, "sources": layer.sources, "result": layer.index}
    fusable = getattr(layer, "activation", "linear") in FUSED_ACTIVATIONS
    if not (fusable and getattr(layer, "is_plain", True)):
        return Opaque(**wiring, block=block)
    # Exact types: a subclass may mean something else.
    if type(layer) is Convolutional:
        return Convolution(**wiring, block=block)
    if type(layer) is Maxpool:
        return MaxPool(**wiring, size=layer.size, stride=layer.stride, padding=layer.padding)
    if type(layer) is Upsample and layer.stride > 0 and layer.scale == 1:
        return Repeat(**wiring, side=layer.stride)
    if type(layer) is Shortcut and layer.inputs == (layer.shape, layer.shape):
        return Add(**wiring, activation=layer.activation)
    if type(layer) is Dropout:
        return Join(**wiring, parts=(range(layer.shape.channels),))
    if type(layer) is Route:
        widths = [shape.channels // layer.groups for shape in layer.inputs]
        parts = tuple(range(layer.group_id * n, (layer.group_id + 1) * n) for n in widths)
        return Join(**wiring, parts=parts)
    return Opaque(**wiring, block=block)
