"""What a back end is, and the plan that runs the stages which back ends make of a graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.graph import FRAMES, TRUTHS, UNITS, Graph, Node
from darknetpy.layers.base import INPUT
from darknetpy.layers.context import Context
from darknetpy.ops import host
from darknetpy.ops.host import Floats

if TYPE_CHECKING:
    from torch import Tensor

# One value for all the images of a call. A layer's is indexed (image, channel, row, column),
# whatever its order in memory. A plan for a CPU passes NumPy arrays, and any other tensors.
Batch: TypeAlias = "Floats | Tensor"

WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)


class Timing(NamedTuple):
    layer: int
    method: str
    seconds: float


class Call(NamedTuple):
    """What steers one call of a plan, besides its arrays."""

    context: Context
    threshold: float
    nms: float
    timings: list[Timing] | None  # if a list, each layer's time is added to it


@dataclass(frozen=True, eq=False)
class Stage:
    """`run(call, *sources)` returns the values that `results` names."""

    sources: tuple[int, ...]
    results: tuple[int, ...]
    run: Callable[..., Sequence[Batch]]
    replayable: bool = True  # whether a CUDA graph can hold it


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
        stages += backend.compile(graph._replace(nodes=nodes, outputs=outputs))
    return stages


class StageSequence:
    """Runs stages in turn, and lets each value go after its last use."""

    def __init__(self, stages: Sequence[Stage], outputs: Sequence[int]) -> None:
        self._outputs = outputs
        last_reader = {source: stage for stage in stages for source in stage.sources}
        self._spent: dict[Stage, list[int]] = {stage: [] for stage in stages}
        for value, stage in last_reader.items():
            if value not in outputs:
                self._spent[stage].append(value)

    def __call__(self, call: Call, inputs: Mapping[int, Batch]) -> list[Batch]:
        """A stage gets None for an optional input that is absent."""
        values = dict(inputs)
        for stage, spent in self._spent.items():
            results = stage.run(call, *map(values.get, stage.sources))
            values.update(zip(stage.results, results, strict=True))
            for value in spent:
                values.pop(value, None)
        return [values[output] for output in self._outputs]


class Plan:
    """Runs a graph on NumPy arrays. It keeps nothing of a call, so threads may call it at once."""

    def __init__(self, graph: Graph, backends: Sequence[Backend], precision: str = "fp32") -> None:
        self.backends, self.precision = backends, precision
        self.stages = compile_graph(graph, backends)
        self._inputs, self._shape, self._seen = graph.inputs, graph.spec.net.shape, graph.seen
        self._decodes = any(FRAMES in node.sources for node in graph.nodes)
        self._sequence = StageSequence(self.stages, graph.outputs)

    def __call__(
        self,
        *inputs: Batch,
        threshold: float = -math.inf,
        nms: float = 0.0,
        hier_thresh: float = 0.5,
        frames: Floats | None = None,
        units: Floats | None = None,
        truths: Floats | None = None,
        timings: list[Timing] | None = None,
    ) -> list[Batch]:
        """Return the graph's outputs for its inputs, which are usually just the images.

        `nms` is the IoU above which a box is dropped; 0 keeps all. `frames`, `units` and `truths`
        are described in graph.py. By default each image fills the network's input.
        """
        values = dict(zip(self._inputs, inputs, strict=True))
        channels, height, width = self._shape
        if (images := values.get(INPUT)) is not None:
            if images.ndim != 4 or images.shape[1] != channels:
                raise ValueError(
                    f"expected images as (count, {channels}, height, width), "
                    f"not {tuple(images.shape)}"
                )
            height, width = images.shape[2:]
        if frames is None and self._decodes:
            frames = np.array([WHOLE_FRAME] * len(inputs[0]), np.float32)
        for name, array in (FRAMES, frames), (UNITS, units), (TRUTHS, truths):
            if array is not None:
                values[name] = array
        context = Context(input_size=(width, height), seen=self._seen, hier_thresh=hier_thresh)
        uploaded = {name: self.upload(value) for name, value in values.items()}
        return self._run(Call(context, threshold, nms, timings), uploaded)

    def upload(self, value: Batch) -> Batch:
        """The value on the plan's device, in the form that its stages pass on."""
        return value

    def resize(self, image: NDArray[np.uint8], height: int, width: int, place: list[int]) -> Batch:
        """`ops.host.resize_image` on the plan's device."""
        return self.upload(host.resize_image(image, height, width, place))

    def stack(self, pixels: Sequence[Batch]) -> Batch:
        """Resized images, each (height, width, channels), as the plan's input."""
        stacked = np.asarray(pixels[0])[None] if len(pixels) == 1 else np.stack(pixels)
        return stacked.transpose(0, 3, 1, 2)

    def _run(self, call: Call, inputs: Mapping[int, Batch]) -> list[Batch]:
        return self._sequence(call, inputs)


def to_host(value: Batch) -> Floats:
    """One of a plan's outputs as a NumPy array."""
    return value if isinstance(value, np.ndarray) else value.cpu().numpy()
