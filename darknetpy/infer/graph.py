"""A network as a short list of operations on typed values, from which each device makes its plan.

It is plain data: the spec and NumPy arrays. A value is named by the layer whose output it equals,
so `spec.resized(...)` has every shape.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.layers.base import INPUT, Layer
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.dropout import Dropout
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.route import Route
from darknetpy.layers.shortcut import Shortcut
from darknetpy.layers.upsample import Upsample as UpsampleLayer
from darknetpy.model.model import Arrays, Model, ModelSource
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.support import FUSED_ACTIVATIONS, NORM_EPSILON


class ValueType(NamedTuple):
    """How a value's numbers are stored. Each stands for (stored - zero_point) * scale."""

    dtype: str = "float32"  # NumPy's or torch's name for it
    scale: float = 1.0
    zero_point: int = 0


FLOAT32 = ValueType()


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    layer: Layer  # the one that it was made from
    sources: tuple[int, ...]
    result: int
    type: ValueType = FLOAT32  # of the result


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolution(Node):
    """after(activation(convolution(first source) + bias) + second source, if there is one)"""

    layer: Convolutional
    arrays: Arrays = field(repr=False)
    after: str = "linear"

    def folded(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Weights as (filters, channels, height, width) and biases, with the batch norm in them."""
        weight, bias = self.arrays["weight"], self.arrays["bias"]
        if not self.layer.batch_normalize:
            return weight, bias
        with np.errstate(all="ignore"):  # weights that diverged give no boxes, and no warning
            spread = np.sqrt(self.arrays["rolling_variance"] + NORM_EPSILON)
            factor = self.arrays["scale"] * (1 / spread)
            return weight * factor[:, None, None, None], bias - self.arrays["rolling_mean"] * factor


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxPool(Node):
    size: int
    stride: tuple[int, int]
    padding: int  # the total along an axis


@dataclass(frozen=True, kw_only=True, eq=False)
class Upsample(Node):
    """Each pixel becomes a square."""

    side: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Add(Node):
    """The activated sum of two sources of one shape."""

    activation: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Concat(Node):
    """Some channels of each source, side by side."""

    parts: tuple[range, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Opaque(Node):
    """Any other layer, or a usual one with a rare option. Only its own `forward` can run it."""

    arrays: Arrays = field(repr=False)
    shares_weights_with: Opaque | None = (
        None  # the layer whose arrays it uses, if it has none of its own
    )


class Graph(NamedTuple):
    spec: NetworkSpec
    nodes: tuple[Node, ...]  # each after its sources
    outputs: tuple[int, ...]

    def types(self) -> dict[int, ValueType]:
        """The type of the images, and of each node's result."""
        return {INPUT: FLOAT32} | {node.result: node.type for node in self.nodes}


def lower(source: ModelSource, type: ValueType = FLOAT32) -> Graph:
    """One node a layer, each with a result of this type. The nodes share the model's arrays."""
    model = source.snapshot()
    nodes = tuple(_lower_layer(model, layer, type) for layer in model.spec.layers)
    return Graph(model.spec, nodes, model.spec.outputs)


def opaque(model: Model, layer: Layer, type: ValueType = FLOAT32) -> Opaque:
    """Any layer as a node that runs its `forward`."""
    shares_weights_with = (
        None
        if layer.shares_weights_with is None
        else opaque(model, model.spec.layers[layer.shares_weights_with], type)
    )
    return Opaque(
        **_wiring(layer, type),
        arrays=model.arrays[layer.index],
        shares_weights_with=shares_weights_with,
    )


def _wiring(layer: Layer, type: ValueType) -> dict[str, Any]:
    return {"layer": layer, "sources": layer.sources, "result": layer.index, "type": type}


def _lower_layer(model: Model, layer: Layer, result_type: ValueType) -> Node:
    wiring = _wiring(layer, result_type)
    if not (layer.is_plain and getattr(layer, "activation", "linear") in FUSED_ACTIVATIONS):
        return opaque(model, layer, result_type)
    # Exact types: a subclass may mean something else.
    if type(layer) is Convolutional:
        return Convolution(**wiring, arrays=model.arrays[layer.index])
    if type(layer) is Maxpool:
        return MaxPool(**wiring, size=layer.size, stride=layer.stride, padding=layer.padding)
    if type(layer) is UpsampleLayer and layer.stride > 0 and layer.scale == 1:
        return Upsample(**wiring, side=layer.stride)
    if type(layer) is Shortcut and layer.inputs == (layer.shape, layer.shape):
        return Add(**wiring, activation=layer.activation)
    if type(layer) is Dropout:
        return Concat(**wiring, parts=(range(layer.shape.channels),))
    if type(layer) is Route:
        widths = [shape.channels // layer.groups for shape in layer.inputs]
        parts = tuple(range(layer.group_id * n, (layer.group_id + 1) * n) for n in widths)
        return Concat(**wiring, parts=parts)
    return opaque(model, layer, result_type)
