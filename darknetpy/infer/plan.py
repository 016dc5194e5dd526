"""Makes plans: the fastest way that a model's device has to compute the values asked for."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from darknetpy.errors import DarknetError
from darknetpy.infer.backends.cpu import CpuBackend
from darknetpy.infer.backends.cpu_heads import CpuHeadBackend
from darknetpy.infer.backends.cpu_objectness import ObjectnessBackend, objectness_first
from darknetpy.infer.backends.stages import Backend, Plan, Stage
from darknetpy.infer.graph import FLOAT32, Graph, Node, ValueType, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.quantise import quantise
from darknetpy.layers.base import INPUT
from darknetpy.model.model import Model
from darknetpy.ops.runtime.precision import settle_precision

logger = logging.getLogger(__name__)


def compile(
    model: Model,
    outputs: Sequence[int] = (),
    *,
    inputs: Sequence[int] = (INPUT,),
    dtype: str = "float32",
    sharing: Plan | None = None,
) -> Plan:
    """Return a plan that computes `outputs` from `inputs`.

    Both name values of graph.py: layers by their numbers, or ROWS, BOXES and STATISTICS. The
    default outputs are the heads' inputs, or a classifier's last layer. The plan works on NumPy
    arrays on a CPU, and on tensors on a GPU or with another `dtype`, which only torch has.
    `sharing` is a plan of the same model, whose packed weights this one uses too.
    """
    precision = sharing.precision if sharing else settle_precision(model.precision, model.device)
    graph = lower(model, ValueType(dtype))
    if precision == "int8":
        graph = _in_int8(graph, model, warn=not sharing)
    graph = optimise(graph._replace(inputs=tuple(inputs), outputs=tuple(outputs) or graph.outputs))
    backends = sharing.backends if sharing else ()
    if model.device.type == "cpu" and dtype == FLOAT32.dtype:
        backends = backends or _cpu_backends()
        assert isinstance(backends[0], CpuBackend)
        return Plan(objectness_first(graph, backends[0]), backends, precision)
    import torch

    from darknetpy.infer.backends.cuda import CudaPlan
    from darknetpy.infer.backends.plain_torch import TensorPlan

    device = torch.device(str(model.device))
    if device.type == "cuda" and dtype == FLOAT32.dtype:
        return CudaPlan(graph, device, precision, backends)
    return TensorPlan(graph, device)


def _cpu_backends() -> list[Backend]:
    layers = CpuBackend()
    return [layers, ObjectnessBackend(layers), CpuHeadBackend(), _TorchWhenNeeded()]


def _in_int8(graph: Graph, model: Model, warn: bool) -> Graph:
    if model.calibration is None:
        raise DarknetError(
            "int8 is calibrated for a .weights file: save one, run `darknetpy calibrate`, and use "
            'Detector or Classifier with precision="int8"'
        )
    if warn and not CpuBackend().has_int8:
        logger.warning(
            "The int8 kernels need native code on an x86 CPU with AVX2. Here torch imitates them, "
            "which is slower than fp32."
        )
    return quantise(graph, model.calibration)


class _TorchWhenNeeded:
    """The CPU's last back end, which imports torch only if a node is left to it."""

    def supports(self, node: Node) -> bool:
        return True

    def compile(self, graph: Graph) -> list[Stage]:
        from darknetpy.infer.backends.plain_torch import stages_on_arrays

        return stages_on_arrays(graph)
