"""Rewrites a graph for int8: which convolutions round their operands, and which values are bytes.

An input becomes 256 levels over one range, and each filter's weights become integers on a scale of
their own. Sums are exact. Biases, activations and shortcuts are computed in float32.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from darknetpy.formats.calibration import Ranges
from darknetpy.infer.graph import Concat, Convolution, Graph, MaxPool, Node, Upsample, ValueType
from darknetpy.layers.base import INPUT

_LARGEST_DEPTH = 1 << 18  # weights in a filter; with more, a sum could overflow 32 bits


@dataclass(frozen=True, kw_only=True, eq=False)
class Int8Convolution(Convolution):
    levels: ValueType  # that it rounds its input to, unless the input is stored so already

    @functools.cached_property
    def integers(self) -> tuple[NDArray[np.int8], NDArray[np.float32], NDArray[np.float32]]:
        """The weights as integers, each filter's scale, and the biases."""
        weight, bias = super().folded()
        return *quantise_weights(weight), np.asarray(bias, np.float32)

    def folded(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The weights that the integers stand for, and the biases."""
        weight, scales, bias = self.integers
        return weight * scales[:, None, None, None], bias


def can_quantise(node: Node) -> TypeGuard[Convolution]:
    """Whether there is an int8 form of this node: dense convolutions have one."""
    if not isinstance(node, Convolution) or node.layer.groups != 1:
        return False
    _, channels, height, width = node.layer.weight_shape
    return channels * height * width <= _LARGEST_DEPTH


def quantise(graph: Graph, ranges: Ranges) -> Graph:
    """Return the graph with the layers that `ranges` names in int8."""
    nodes = []
    for node in graph.nodes:
        if can_quantise(node) and node.layer.index in ranges:
            own = {field.name: getattr(node, field.name) for field in fields(node)}
            node = Int8Convolution(**own, levels=quantised_type(*ranges[node.layer.index]))
        nodes.append(node)
    return graph._replace(nodes=tuple(nodes))


def quantised_type(low: float, high: float) -> ValueType:
    """Return 256 levels that span a range which includes 0. One of them is exactly 0."""
    scale = float(np.float32((high - low) / 255))
    return ValueType("uint8", scale, round(-low / scale))


def quantise_weights(weight: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return (filters, channels, height, width) weights as integers, and each filter's scale.

    AVX2 adds four products in 16 bits (see csrc/cpu/plan/int8/filters.h). So that no input can
    saturate that sum, the four weights' positive parts add up to 128 at most, as do their negative.
    """
    filters, channels = weight.shape[:2]
    weight = np.nan_to_num(weight.astype(np.float32), copy=False)
    taps = weight.reshape(filters, channels, -1)
    if channels > 4:  # channels 0, 1, 4 and 5 of each eight meet, and so do 2, 3, 6 and 7
        padded = np.pad(taps, [(0, 0), (0, -channels % 8), (0, 0)])
        fours = [
            padded.reshape(filters, -1, 2, 2, 2, taps.shape[2])[:, :, i, :, j]
            for i, j in np.ndindex(2, 2)
        ]
    else:  # two channels meet the same two at the next tap
        padded = np.pad(taps, [(0, 0), (0, -channels % 4), (0, taps.shape[2] % 2)])
        fours = [padded[:, i::2, j::2] for i, j in np.ndindex(2, 2)]
    # Half of this is the larger of the positive parts' sum and the negative parts'.
    twice = np.abs(functools.reduce(np.add, fours)) + functools.reduce(np.add, map(np.abs, fours))
    largest = twice.reshape(filters, -1).max(1) / 2
    # Rounding may add a half to each of the four.
    scales = np.maximum(largest / 126, np.finfo(np.float32).tiny)
    return np.rint(weight / scales[:, None, None, None]).astype(np.int8), scales


def level_groups(graph: Graph) -> dict[int, int]:
    """Return each value's group, named after one of its members.

    Routes, pools and upsampling pass numbers on unchanged, so they can work on bytes if all that
    they connect has the same levels.
    """
    parents: dict[int, int] = {}

    def root(value: int) -> int:
        while value in parents:
            value = parents[value]
        return value

    for node in filter(_passes_on, graph.nodes):
        for source in node.sources:
            if root(source) != node.result:
                parents[root(source)] = node.result
    values = {INPUT, *(value for node in graph.nodes for value in (*node.sources, node.result))}
    return {value: root(value) for value in values}


def store_as_bytes(graph: Graph) -> Graph:
    """Give the type uint8 to each group of values that only int8 convolutions make and read.

    The rest stay float32, and an int8 convolution that reads one rounds it to the same levels.
    """
    groups, made = level_groups(graph), {node.result for node in graph.nodes}
    floats = {groups[value] for value in (*graph.outputs, *(groups.keys() - made))}
    wanted: dict[int, set[ValueType]] = defaultdict(set)
    for node in graph.nodes:
        if isinstance(node, Int8Convolution):
            wanted[groups[node.sources[0]]].add(node.levels)
            floats.update(groups[residual] for residual in node.sources[1:])
        elif not _passes_on(node):
            floats.update(groups[value] for value in (*node.sources, node.result))
    types = {
        group: levels.pop()
        for group, levels in wanted.items()
        if group not in floats and len(levels) == 1
    }
    nodes = (replace(node, type=types.get(groups[node.result], node.type)) for node in graph.nodes)
    return graph._replace(nodes=tuple(nodes))


def _passes_on(node: Node) -> bool:
    return isinstance(node, Concat | MaxPool | Upsample)
