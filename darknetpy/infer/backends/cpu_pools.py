"""Fuses max pools into the 1x1 convolutions before them, whose results are then never stored.

It works on the nodes of one native stage, so the values that it adds are never seen outside.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from typing import TypeGuard

from darknetpy.infer.graph import Concat, Convolution, Graph, MaxPool, Node
from darknetpy.layers.base import Layer, Shape
from darknetpy.model.spec import NetworkSpec


@dataclass(frozen=True, kw_only=True, eq=False)
class PooledConvolution(Convolution):
    """A 1x1 convolution, and a max pool of 2 with a stride of 2."""

    pool: Layer

    def shape_in(self, spec: NetworkSpec) -> Shape:
        return spec.layers[self.pool.index].shape._replace(channels=self.layer.filters)


def fuse_pools(graph: Graph) -> Graph:
    return _pool_in_convolutions(_pool_before_concat(graph))


def _pool_before_concat(graph: Graph) -> Graph:
    """Pool a route's parts each by itself, where that lets a convolution take a pool over."""
    numbers = itertools.count(len(graph.spec.layers))  # for values that are no layer's
    made, readers = _makers(graph), graph.readers()
    replaced: dict[Node, list[Node]] = {}
    for pool in filter(_halves, graph.nodes):
        concat = made.get(pool.sources[0])
        if not (isinstance(concat, Concat) and readers[concat.result] == 1):
            continue
        if any(_can_pool(made.get(source), readers) for source in concat.sources):
            parts = []
            for source, shape in zip(concat.sources, concat.layer.inputs, strict=True):
                layer = replace(pool.layer, inputs=(shape,))
                parts.append(replace(pool, layer=layer, sources=(source,), result=next(numbers)))
            sources = tuple(part.result for part in parts)
            after = replace(concat, layer=pool.layer, sources=sources, result=pool.result)
            replaced |= {concat: [], pool: [*parts, after]}
    return _with_replaced(graph, replaced)


def _pool_in_convolutions(graph: Graph) -> Graph:
    made, readers = _makers(graph), graph.readers()
    replaced: dict[Node, list[Node]] = {}
    for pool in filter(_halves, graph.nodes):
        if _can_pool(conv := made.get(pool.sources[0]), readers):
            own = replace(conv, result=pool.result).as_keywords()
            replaced |= {conv: [PooledConvolution(**own, pool=pool.layer)], pool: []}
    return _with_replaced(graph, replaced)


def _makers(graph: Graph) -> dict[int, Node]:
    return {node.result: node for node in graph.nodes}


def _with_replaced(graph: Graph, replaced: dict[Node, list[Node]]) -> Graph:
    return graph._replace(
        nodes=tuple(n for node in graph.nodes for n in replaced.get(node, [node]))
    )


def _halves(node: Node) -> TypeGuard[MaxPool]:
    return isinstance(node, MaxPool) and (node.size, node.stride, node.padding) == (2, (2, 2), 1)


def _can_pool(node: Node | None, readers: Counter[int]) -> TypeGuard[Convolution]:
    """Whether it is a 1x1 convolution in float32 that nothing but the pool reads."""
    return type(node) is Convolution and node.is_pointwise and readers[node.result] == 1
