"""The fastest way that a model's device has to run it forward."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError
from darknetpy.infer.backends.cpu import CpuBackend
from darknetpy.infer.backends.stages import Stage, StagedPlan, Timing
from darknetpy.infer.graph import FLOAT32, Graph, Node, ValueType, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.quantise import quantise
from darknetpy.model.model import Model
from darknetpy.ops.runtime.precision import settle_precision

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.model.module import Network

logger = logging.getLogger(__name__)


def make_plan(model: Model, wanted: Sequence[int] = ()) -> StagedPlan:
    """A plan over NumPy arrays on a CPU, and over tensors on a GPU.

    `wanted` names layers whose outputs to give instead of the network's.
    """
    graph, precision = _graph_of(model, wanted), settle_precision(model.precision, model.device)
    if model.device.type == "cpu":
        backend = CpuBackend()
        return cpu_plan(_in_int8(graph, model, backend) if precision == "int8" else graph, backend)
    import torch

    from darknetpy.infer.backends.cuda import CudaPlan
    from darknetpy.infer.backends.plain_torch import torch_plan

    device = torch.device(str(model.device))
    return (
        CudaPlan(graph, device, precision) if device.type == "cuda" else torch_plan(graph, device)
    )


def cpu_plan(graph: Graph, backend: CpuBackend) -> StagedPlan:
    """A plan over NumPy arrays, in which torch runs the nodes that the back end cannot."""
    return StagedPlan(graph, [backend, _TorchWhenNeeded()])


def staged_plan(network: Network, wanted: Sequence[int] = ()) -> Callable[..., list[Tensor]]:
    """`make_plan` for a live network: it takes and gives tensors on any device, in any type."""
    import torch

    from darknetpy.infer.backends.plain_torch import torch_plan

    model = network.snapshot()
    if others := {array.dtype for array in network.parameters()} - {torch.float32}:
        value_type = ValueType(str(others.pop()).removeprefix("torch."))
        return torch_plan(_graph_of(model, wanted, value_type), network.device)
    plan = make_plan(model, wanted)

    def on_tensors(images: Tensor, timings: list[Timing] | None = None) -> list[Tensor]:
        return list(map(torch.from_numpy, plan(images.detach().float().numpy(), timings)))

    return on_tensors if model.device.type == "cpu" else plan


def _in_int8(graph: Graph, model: Model, backend: CpuBackend) -> Graph:
    if model.ranges is None:
        raise DarknetError(
            "int8 is calibrated for a .weights file: save one, run `darknetpy calibrate`, and use "
            'Detector or Classifier with precision="int8"'
        )
    if not backend.has_int8:
        logger.warning(
            "The int8 kernels need native code on an x86 CPU with AVX2. Here torch imitates them, "
            "which is slower than fp32."
        )
    return quantise(graph, model.ranges)


def _graph_of(model: Model, wanted: Sequence[int], value_type: ValueType = FLOAT32) -> Graph:
    graph = lower(model, value_type)
    return optimise(graph._replace(outputs=tuple(wanted) or graph.outputs))


class _TorchWhenNeeded:
    """The CPU's last back end, which imports torch only if a node is left to it."""

    def supports(self, node: Node) -> bool:
        return True

    def compile(self, graph: Graph) -> list[Stage]:
        from darknetpy.infer.backends.plain_torch import TorchStageOnArrays

        return [TorchStageOnArrays(node) for node in graph.nodes]
