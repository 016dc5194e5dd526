"""Objectness first: a [yolo] head's box and class rows, only for the cells that may hold a box.

Few cells pass a usual threshold, so this saves nearly all of the heads' convolutions, and gives NMS
a short list. Each number is summed in the same order as before, so the boxes keep their bits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from darknetpy.infer.backends.cpu import CpuBackend, Pointwise
from darknetpy.infer.backends.cpu_heads import head_anchors, head_kernel
from darknetpy.infer.backends.stages import Call, Stage
from darknetpy.infer.graph import FRAMES, ROWS, UNITS, Convolution, Decode, Graph, Node
from darknetpy.layers.yolo import Yolo
from darknetpy.ops.host import Floats

_OBJECTNESS = 4  # its place among a prediction's values


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseDecode(Node):
    """The ROWS that may pass the threshold, in order, from FRAMES, UNITS and the features."""

    heads: tuple[tuple[Yolo, Convolution], ...]


def objectness_first(graph: Graph, backend: CpuBackend) -> Graph:
    """Move the heads' convolutions into the decoding, if only NMS reads what they lead to."""
    made = {node.result: node for node in graph.nodes}
    decode = made.get(ROWS)
    if not isinstance(decode, Decode) or ROWS in graph.outputs:
        return graph
    readers = graph.readers()
    heads = []
    for head, source in zip(decode.heads, decode.sources[2:], strict=True):
        conv = made.get(source)
        if not (type(head.layer) is Yolo and isinstance(conv, Convolution)):
            return graph
        if not (conv.is_pointwise and readers[source] == 1):
            return graph
        heads.append((head.layer, conv))
    moved = [conv for _, conv in heads]
    if not all(map(backend.supports, moved)):
        return graph
    sources = FRAMES, UNITS, *(conv.sources[0] for conv in moved)
    sparse = SparseDecode(layer=decode.layer, sources=sources, result=ROWS, heads=tuple(heads))
    nodes = (sparse if node is decode else node for node in graph.nodes if node not in moved)
    return graph._replace(nodes=tuple(nodes))


class _Head(NamedTuple):
    layer: Yolo
    objectness: Pointwise  # a filter for each anchor
    predictions: Pointwise


class ObjectnessBackend:
    def __init__(self, layers: CpuBackend) -> None:
        self._layers = layers

    def supports(self, node: Node) -> bool:
        return isinstance(node, SparseDecode)

    def compile(self, graph: Graph) -> list[Stage]:
        (node,) = graph.nodes
        assert isinstance(node, SparseDecode)
        pointwise, values = self._layers.pointwise, 5 + graph.spec.classes
        heads = [
            _Head(layer, pointwise(conv, slice(_OBJECTNESS, None, values)), pointwise(conv))
            for layer, conv in node.heads
        ]
        return [Stage(node.sources, (ROWS,), partial(self._decode, heads))]

    def _decode(
        self, heads: list[_Head], call: Call, frames: Floats, units: Floats | None, *inputs: Floats
    ) -> list[Floats]:
        pairs = list(zip(heads, inputs, strict=True))
        found = [
            np.concatenate([self._rows(head, call, frame, x, image) for head, x in pairs])
            for image, frame in enumerate(frames.tolist())
        ]
        rows = np.zeros((len(found), max(map(len, found)), found[0].shape[1]), np.float32)
        for padded, own in zip(rows, found, strict=True):
            padded[: len(own)] = own
        if units is not None:
            rows[..., :4] *= units[:, None]
        return [rows]

    def _rows(self, head: _Head, call: Call, frame: list[float], x: Floats, image: int) -> Floats:
        layer, (_, channels, height, width) = head.layer, x.shape
        features = x[image].transpose(1, 2, 0).reshape(-1, channels)
        passes = head.objectness(features) >= _lowest_objectness(layer, call.threshold)
        cells = np.flatnonzero(passes.any(1))
        if not len(cells):
            return np.zeros((0, 5 + layer.classes), np.float32)
        raw = head.predictions(features[cells]).reshape(1, 1, len(cells), len(layer.mask), -1)
        settings = *head_anchors(layer, call.context, x), *head_kernel(layer, call.context)
        assert self._layers.library
        return self._layers.library.head_decode_cells(
            raw, cells.astype(np.int32), width, height, frame, *settings, call.threshold
        )


def _lowest_objectness(head: Yolo, threshold: float) -> float:
    """A bound, with room for rounding, below which a head's input cannot pass the threshold."""
    if head.new_coords:  # the convolution has squashed it already
        return threshold
    share = 0.999 * min(threshold, 1)
    return math.log(share / (1 - share)) if share > 1e-30 else -math.inf
