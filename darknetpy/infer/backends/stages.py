"""What a back end is, and the plan that runs the stages which back ends make of a graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from darknetpy.infer.graph import Graph, Node
from darknetpy.layers.base import INPUT
from darknetpy.layers.context import Context

# A batch of one value, indexed (image, channel, row, column) whatever its order in memory. All the
# stages of a plan use NumPy arrays, or all use tensors.
Batch = Any


class Timing(NamedTuple):
    layer: int
    method: str
    seconds: float


class Stage(Protocol):
    """Computes the values `results` from the values `sources`."""

    sources: tuple[int, ...]
    results: tuple[int, ...]

    def __call__(
        self, context: Context, inputs: list[Batch], timings: list[Timing] | None
    ) -> list[Batch]:
        """Return the results, and add each layer's time to `timings` if that is a list."""


class Backend(Protocol):
    def supports(self, node: Node) -> bool:
        """Whether `compile` can take a graph that has this node."""

    def compile(self, graph: Graph) -> Sequence[Stage]:
        """Stages that compute `graph.outputs`. Its nodes may read values from outside it."""


def compile_graph(graph: Graph, backends: Sequence[Backend]) -> list[Stage]:
    """Give each run of nodes to the first back end that supports them. The last must take any."""

    def first_choice(node: Node) -> Backend:
        return next(backend for backend in backends if backend.supports(node))

    stages: list[Stage] = []
    done = 0
    for backend, group in itertools.groupby(graph.nodes, first_choice):
        nodes = tuple(group)
        done += len(nodes)
        wanted = {*graph.outputs, *(i for node in graph.nodes[done:] for i in node.sources)}
        outputs = tuple(node.result for node in nodes if node.result in wanted)
        stages += backend.compile(Graph(graph.spec, nodes, outputs))
    return stages


class StagedPlan:
    """Runs a graph forward. It keeps nothing of a call, so several threads may call it at once."""

    def __init__(self, graph: Graph, backends: Sequence[Backend]) -> None:
        self.stages = stages = compile_graph(graph, backends)
        self._outputs, self._channels = graph.outputs, graph.spec.net.shape.channels
        last_reader = {source: stage for stage in stages for source in stage.sources}
        self._spent: dict[Stage, list[int]] = {stage: [] for stage in stages}
        for value, stage in last_reader.items():
            if value not in graph.outputs:
                self._spent[stage].append(value)

    def __call__(self, images: Batch, timings: list[Timing] | None = None) -> list[Batch]:
        if images.ndim != 4 or images.shape[1] != self._channels:
            raise ValueError(
                f"expected images as (count, {self._channels}, height, width), "
                f"not {tuple(images.shape)}"
            )
        context = Context(input_size=(images.shape[3], images.shape[2]))
        values = {INPUT: images}
        for stage in self.stages:
            results = stage(context, [values[source] for source in stage.sources], timings)
            values.update(zip(stage.results, results, strict=True))
            for value in self._spent[stage]:
                del values[value]
        return [values[output] for output in self._outputs]
