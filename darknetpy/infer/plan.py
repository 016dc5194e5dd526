"""The fastest way that a network's device has to run it forward."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from darknetpy.infer.backends.cpu import cpu_plan
from darknetpy.infer.backends.cuda import CudaPlan
from darknetpy.infer.backends.stages import StagedPlan, torch_plan
from darknetpy.infer.graph import lower
from darknetpy.infer.passes import optimise
from darknetpy.model.network import Network
from darknetpy.ops.convolution import tuned_library
from darknetpy.ops.runtime.precision import settle_precision

Plan = Callable[[Tensor], list[Tensor]]


def make_plan(network: Network) -> Plan:
    return staged_plan(network)


def staged_plan(network: Network, wanted: Sequence[int] = ()) -> StagedPlan:
    """Native steps on a GPU and where this CPU has tuned ones, and torch's everywhere else.

    `wanted` names layers whose outputs to give instead of the network's.
    """
    graph = lower(network)
    graph = optimise(graph._replace(outputs=tuple(wanted) or graph.outputs))
    single = all(array.dtype == torch.float32 for array in network.parameters())
    precision = settle_precision(network.inference_precision, network.device)
    if single and network.device.type == "cuda":
        return CudaPlan(graph, network.device, precision)
    library = tuned_library() if single and network.device.type == "cpu" else None
    return cpu_plan(graph, library) if library else torch_plan(graph)
