"""Rewrites a graph for int8: which convolutions round their operands, and which values are bytes.

An input becomes 256 levels over one range, and each filter's weights become integers on a scale of
their own. Sums are exact. Biases, activations and shortcuts are computed in float32.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import Calibration, Int8Layer
from darknetpy.infer.equalise import equalise
from darknetpy.infer.graph import Concat, Convolution, Graph, MaxPool, Node, Upsample, ValueType
from darknetpy.infer.rounding import Integers, could_saturate, round_to_nearest
from darknetpy.layers.base import INPUT
from darknetpy.ops.host import Floats

_LARGEST_DEPTH = 1 << 18  # weights in a filter; with more, a sum could overflow 32 bits


@dataclass(frozen=True, kw_only=True, eq=False)
class Int8Convolution(Convolution):
    calibrated: Int8Layer = field(repr=False)

    @property
    def levels(self) -> ValueType:
        """Those that it rounds its input to, unless the input is stored so already."""
        return quantised_type(self.calibrated.low, self.calibrated.high)

    @functools.cached_property
    def integers(self) -> tuple[Integers, Floats, Floats]:
        """The weights as integers, each filter's scale, and the biases."""
        weight, bias = super().folded()
        if self.calibrated.weights:
            integers = np.frombuffer(self.calibrated.weights, np.int8).reshape(weight.shape)
            scales = np.array(self.calibrated.weight_scales, np.float32)
        else:
            integers, scales = round_to_nearest(weight)
        if self.calibrated.means:  # the biases make up for what rounding adds on average
            errors = np.einsum("fcyx->fc", integers * scales[:, None, None, None] - weight)
            bias = bias - (errors * np.array(self.calibrated.means)).sum(1)
        return integers, scales, np.asarray(bias, np.float32)

    def folded(self) -> tuple[Floats, Floats]:
        """The weights that the integers stand for, and the biases."""
        weight, scales, bias = self.integers
        return weight * scales[:, None, None, None], bias


def can_quantise(node: Node) -> TypeGuard[Convolution]:
    """Whether there is an int8 form of this node: dense convolutions have one."""
    if not isinstance(node, Convolution) or node.layer.groups != 1:
        return False
    _, channels, height, width = node.layer.weight_shape
    return channels * height * width <= _LARGEST_DEPTH


def quantise(graph: Graph, calibration: Calibration) -> Graph:
    """Return the graph with the calibration's layers in int8. Rescaling needs it unoptimised."""
    try:
        nodes = equalise(graph, calibration.filter_scales).nodes
        return graph._replace(nodes=tuple(_in_int8(node, calibration) for node in nodes))
    except ValueError as fault:
        raise DarknetError(
            f"the calibration file is damaged: {fault}. Run `darknetpy calibrate` again",
            calibration.path,
        ) from None


def _in_int8(node: Node, calibration: Calibration) -> Node:
    if not can_quantise(node) or (layer := calibration.layers.get(node.layer.index)) is None:
        return node
    shape = node.layer.weight_shape
    if len(layer.means) not in (0, shape[1]):
        raise ValueError(f"the means of layer {node.layer.index} do not suit it")
    if layer.weights and (
        (len(layer.weights), len(layer.weight_scales)) != (math.prod(shape), shape[0])
        or could_saturate(np.frombuffer(layer.weights, np.int8).reshape(shape))
    ):
        raise ValueError(f"the weights of layer {node.layer.index} do not suit it")
    return Int8Convolution(**node.as_keywords(), calibrated=layer)


def quantised_type(low: float, high: float) -> ValueType:
    """Return 256 levels that span a range which includes 0. One of them is exactly 0."""
    scale = float(np.float32((high - low) / 255))
    return ValueType("uint8", scale, round(-low / scale))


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
