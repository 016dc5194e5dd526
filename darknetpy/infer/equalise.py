"""Rescales channels so that they fill int8's levels alike. The network's results stay the same.

A filter may be multiplied by any positive factor if its activation commutes with that, and if all
that read its channel are convolutions, which divide their weights by the factor.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.graph import Concat, Convolution, Graph, MaxPool, Upsample

_COMMUTING_ACTIVATIONS = ("linear", "leaky", "relu")
_NO_FILTER = -1


class Channels:
    """Follows each convolution's channels through routes, pools and upsampling.

    All the filters of a graph that no pass has rewritten are numbered in one sequence.
    """

    def __init__(self, graph: Graph) -> None:
        self.filters: dict[int, slice] = {}  # by the layers that may be rescaled
        self.count = 0
        self._origins: dict[int, NDArray[np.intp]] = {}
        fixed = set(graph.outputs)  # values that must stay as they are
        for node in graph.nodes:
            if isinstance(node, Concat):
                pieces = zip(node.sources, node.layer.inputs, node.parts, strict=True)
                self._origins[node.result] = np.concatenate(
                    [self.origins(source, shape.channels)[part] for source, shape, part in pieces]
                )
            elif isinstance(node, MaxPool | Upsample):
                self._origins[node.result] = self.origins(node.sources[0], node.layer.shape[0])
            elif not isinstance(node, Convolution):
                fixed.update(node.sources)
            elif node.layer.activation in _COMMUTING_ACTIVATIONS:
                first, self.count = self.count, self.count + node.layer.filters
                self.filters[node.result] = slice(first, self.count)
                self._origins[node.result] = np.arange(first, self.count)
        is_fixed = np.zeros(self.count + 1, bool)
        for value in fixed & self._origins.keys():
            is_fixed[self._origins[value]] = True
        self.filters = {
            layer: own for layer, own in self.filters.items() if not is_fixed[own].any()
        }

    def origins(self, value: int, channels: int) -> NDArray[np.intp]:
        """The number of the filter behind each of a value's channels, or -1."""
        return self._origins.get(value, np.full(channels, _NO_FILTER))

    def factors(self, scales: Mapping[int, Sequence[float]]) -> NDArray[np.float32]:
        """Each filter's factor, and then 1 for the channels that have no filter."""
        factors = np.ones(self.count + 1, np.float32)
        for layer, own in scales.items():
            filters = self.filters.get(layer)
            if filters is None or len(own) != filters.stop - filters.start:
                raise ValueError(f"the scales of layer {layer} do not suit it")
            factors[filters] = own
        return factors


def equalise(graph: Graph, scales: Mapping[int, Sequence[float]]) -> Graph:
    """Return the graph with the filters of some layers multiplied by `scales`."""
    if not scales:
        return graph
    channels = Channels(graph)
    factors, nodes = channels.factors(scales), []
    for node in graph.nodes:
        if isinstance(node, Convolution):
            own = channels.origins(node.result, node.layer.filters)
            read = channels.origins(node.sources[0], node.layer.inputs[0].channels)
            node = replace(node, rescaling=(factors[own], factors[read]))
        nodes.append(node)
    return graph._replace(nodes=tuple(nodes))
