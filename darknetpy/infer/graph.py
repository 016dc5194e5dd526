"""A model, from its images to its boxes, as a short list of operations on typed values.

It is plain data: the spec and the model's arrays. A value is named by the layer whose output it
equals, so `spec.resized(...)` has its shape. The values that are no layer's are named below.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from darknetpy.layers.base import INPUT, Layer, Shape
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.dropout import Dropout
from darknetpy.layers.head import Head
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.route import Route
from darknetpy.layers.shortcut import Shortcut
from darknetpy.layers.upsample import Upsample as UpsampleLayer
from darknetpy.model.model import Arrays, Model
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.host import Floats
from darknetpy.ops.support import FUSED_ACTIVATIONS, NORM_EPSILON

# What a call may bring besides INPUT, the images:
FRAMES = -2  # (images, 4): each image's left, top, width and height, as fractions of the input
UNITS = -3  # (images, 4), optional: factors for x, y, w and h, which are else fractions of an image
TRUTHS = -4  # (images, boxes, 5): x, y, w, h as fractions of the input, and class; padded with 0
# What follows from the heads' inputs:
ROWS = -5  # (images, predictions, 5 + classes): x, y, w, h, objectness, scores; 0 where too low
STATISTICS = -6  # (heads, sums): those behind each head's loss
BOXES = -7  # for each row that keeps a score: its image's number, the row, and the scores after NMS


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

    def shape_in(self, spec: NetworkSpec) -> Shape:
        """The shape of a layer's node's result, where the network has the size of `spec`."""
        return spec.layers[self.layer.index].shape._replace(channels=self.layer.shape.channels)

    def as_keywords(self) -> dict[str, Any]:
        """Its fields, from which to make a node of a subclass."""
        return {own.name: getattr(self, own.name) for own in fields(self)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolution(Node):
    """after(activation(convolution(first source) + bias) + second source, if there is one)"""

    layer: Convolutional
    arrays: Arrays = field(repr=False)
    after: str = "linear"
    # For int8: the factors by which the channels of its result, and of its source, are multiplied.
    rescaling: tuple[Floats, Floats] | None = field(default=None, repr=False)

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the result is a function of that pixel of one source."""
        layer = self.layer
        window = layer.size, layer.stride, layer.padding, layer.groups
        return window == (1, (1, 1), 0, 1) and len(self.sources) == 1

    def folded(self) -> tuple[Floats, Floats]:
        """Weights as (filters, channels, height, width) and biases, with the batch norm in them."""
        weight, bias = self._normalised()
        if self.rescaling is None:
            return weight, bias
        own, read = self.rescaling
        groups = self.layer.groups
        factors = own.reshape(groups, -1, 1) / read.reshape(groups, 1, -1)
        return weight * factors.reshape(len(own), -1, 1, 1), bias * own

    def _normalised(self) -> tuple[Floats, Floats]:
        weight, bias = self.arrays["weight"], self.arrays["bias"]
        if not self.layer.batch_normalize:
            return weight, bias
        with np.errstate(all="ignore"):  # weights that diverged give no boxes, and no warning
            # Only operators, since the arrays of a network that is training may be on a GPU.
            spread = cast("Floats", (self.arrays["rolling_variance"] + NORM_EPSILON) ** 0.5)
            factor = cast("Floats", self.arrays["scale"] * (1 / spread))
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
    shares_weights_with: Opaque | None = None  # if it has no arrays of its own


@dataclass(frozen=True, kw_only=True, eq=False)
class HeadOutput(Opaque):
    """What Darknet calls a head's output: its input, with most values squashed."""

    layer: Head


@dataclass(frozen=True, kw_only=True, eq=False)
class Decode(Node):
    """ROWS, head after head, from FRAMES, UNITS and each head's input."""

    heads: tuple[HeadOutput, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Nms(Node):
    """BOXES from ROWS, by the last head's kind of NMS."""

    layer: Head


@dataclass(frozen=True, kw_only=True, eq=False)
class Statistics(Node):
    """STATISTICS from TRUTHS and each head's input."""

    heads: tuple[HeadOutput, ...]


class Graph(NamedTuple):
    spec: NetworkSpec
    nodes: tuple[Node, ...]  # each after its sources
    outputs: tuple[int, ...]
    inputs: tuple[int, ...] = (INPUT,)
    seen: int = 0  # the images that the model was trained on, which [region]'s loss reads

    def readers(self) -> Counter[int]:
        """How often each value is read. Being an output counts."""
        return Counter([*self.outputs, *(value for node in self.nodes for value in node.sources)])

    def types(self) -> dict[int, ValueType]:
        """The type of the images, and of each node's result."""
        return {INPUT: FLOAT32} | {node.result: node.type for node in self.nodes}


def lower(model: Model, type: ValueType = FLOAT32) -> Graph:
    """One node a layer, each with a result of this type, and a detector's three nodes for boxes.

    The nodes share the model's arrays.
    """
    spec = model.spec
    nodes = tuple(_lower_layer(model, layer, type) for layer in spec.layers)
    if heads := tuple(node for node in nodes if isinstance(node, HeadOutput)):
        last, inputs = spec.last_head, spec.outputs
        nodes += (
            Decode(layer=last, sources=(FRAMES, UNITS, *inputs), result=ROWS, heads=heads),
            Nms(layer=last, sources=(ROWS,), result=BOXES),
            Statistics(layer=last, sources=(TRUTHS, *inputs), result=STATISTICS, heads=heads),
        )
    return Graph(spec, nodes, spec.outputs, seen=model.seen)


def opaque(model: Model, layer: Layer, type: ValueType = FLOAT32) -> Opaque:
    """Any layer as a node that runs its `forward`."""
    index = layer.shares_weights_with
    owner = None if index is None else opaque(model, model.spec.layers[index], type)
    arrays = model.arrays[layer.index]
    return Opaque(layer=layer, **_wiring(layer, type), arrays=arrays, shares_weights_with=owner)


class _Wiring(TypedDict):
    sources: tuple[int, ...]
    result: int
    type: ValueType


def _wiring(layer: Layer, type: ValueType) -> _Wiring:
    return {"sources": layer.sources, "result": layer.index, "type": type}


def _lower_layer(model: Model, layer: Layer, result_type: ValueType) -> Node:
    wiring = _wiring(layer, result_type)
    if isinstance(layer, Head):
        return HeadOutput(layer=layer, **wiring, arrays=model.arrays[layer.index])
    if not (layer.is_plain and getattr(layer, "activation", "linear") in FUSED_ACTIVATIONS):
        return opaque(model, layer, result_type)
    # Exact types: a subclass may mean something else.
    if type(layer) is Convolutional:
        return Convolution(layer=layer, **wiring, arrays=model.arrays[layer.index])
    if type(layer) is Maxpool:
        return MaxPool(
            layer=layer, **wiring, size=layer.size, stride=layer.stride, padding=layer.padding
        )
    if type(layer) is UpsampleLayer and layer.stride > 0 and layer.scale == 1:
        return Upsample(layer=layer, **wiring, side=layer.stride)
    if type(layer) is Shortcut and layer.inputs == (layer.shape, layer.shape):
        return Add(layer=layer, **wiring, activation=layer.activation)
    if type(layer) is Dropout:
        return Concat(layer=layer, **wiring, parts=(range(layer.shape.channels),))
    if type(layer) is Route:
        widths = [shape.channels // layer.groups for shape in layer.inputs]
        parts = tuple(range(layer.group_id * n, (layer.group_id + 1) * n) for n in widths)
        return Concat(layer=layer, **wiring, parts=parts)
    return opaque(model, layer, result_type)
