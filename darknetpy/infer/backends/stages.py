"""A plan as a series of stages, each of which is native code or one node in torch."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from darknetpy.infer.graph import Graph, Node
from darknetpy.layers.base import INPUT
from darknetpy.layers.context import Context


class Timing(NamedTuple):
    layer: int
    method: str
    seconds: float


class Stage(Protocol):
    sources: tuple[int, ...]
    results: tuple[int, ...]

    def __call__(
        self, context: Context, inputs: list[Tensor], timings: list[Timing] | None
    ) -> list[Tensor]:
        """Adds to `timings`, if that is a list."""


class TorchStage:
    def __init__(self, node: Node) -> None:
        self.sources: tuple[int, ...] = node.sources
        self.results: tuple[int, ...] = (node.result,)
        self._layer, self._function = node.layer.index, node.in_torch()

    def __call__(
        self, context: Context, inputs: list[Tensor], timings: list[Timing] | None
    ) -> list[Tensor]:
        began = time.perf_counter()
        if INPUT in self.sources:  # later layers keep the layout that they get
            inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
        with torch.no_grad():
            result = self._function(context, *inputs)
        if timings is not None:
            if result.is_cuda:
                torch.cuda.synchronize(result.device)
            timings.append(Timing(self._layer, "torch", time.perf_counter() - began))
        return [result]


class StagedPlan:
    """Keeps nothing of a call, so several threads may call it at once."""

    def __init__(self, graph: Graph, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self._outputs, self._channels = graph.outputs, graph.spec.net.shape.channels
        last_reader = {source: stage for stage in stages for source in stage.sources}
        self._spent: dict[Stage, list[int]] = {stage: [] for stage in stages}
        for value, stage in last_reader.items():
            if value not in graph.outputs:
                self._spent[stage].append(value)

    def __call__(self, images: Tensor, timings: list[Timing] | None = None) -> list[Tensor]:
        if images.dim() != 4 or images.shape[1] != self._channels:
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


def torch_plan(graph: Graph) -> StagedPlan:
    """The twin of every native plan."""
    return StagedPlan(graph, [TorchStage(node) for node in graph.nodes])
