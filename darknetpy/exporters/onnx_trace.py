"""Writes ONNX by watching a layer's own torch code run, so that no layer is written twice.

The code runs on one image. Whatever does not depend on that image becomes a constant.

`torch.onnx.export` (torch 2.14, onnxscript 0.7) does not serve, even for yolov4-tiny.
Asked for opset 13 it fails to convert and writes opset 18; OpenCV 4.14 refuses that file; and it
takes 12 s of CPU time. Nor could it name the cfg's line at which an export fails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # the path that torch's manual gives

from darknetpy.exporters.onnx_graph import GraphBuilder, Unexportable, Value
from darknetpy.exporters.onnx_rules import RULES
from darknetpy.ops.runtime.registry import OPS


class Traced(NamedTuple):
    sample: Tensor
    value: Value


def trace(graph: GraphBuilder, function: Callable[..., Tensor], inputs: Sequence[Traced]) -> Traced:
    """Add `function(*inputs)` to the graph."""
    recorder = _Recorder(graph, inputs)
    with torch.no_grad(), recorder:
        result = function(*(x.sample for x in inputs))
    graph.check_range(result.numpy())
    if not isinstance(value := recorder.operand(result), Value):
        # A constant, which each image of a batch needs a copy of.
        first = graph.add("Slice", inputs[0].value, [0, 0, 0], [1, 1, 1], [1, 2, 3])
        value = graph.add("Add", graph.add("Mul", first, 0.0), result)
    return Traced(result, Value(value.name, tuple(result.shape)))


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: GraphBuilder, inputs: Sequence[Traced]) -> None:
        super().__init__()
        self._graph = graph
        self._known = {id(x.sample): x for x in inputs}  # holds them, so no id is reused

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spare the seconds of importing torch's compiler. Results do not depend on this hook."""
        return False

    def operand(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self.operand(item) for item in argument]
        known = self._known.get(id(argument))
        return known.value if known else argument

    def _has_alias(self, tensor: Tensor) -> bool:
        """Say whether writing to this tensor would also change another value of the graph."""
        memory = tensor.untyped_storage().data_ptr()
        others = (x.sample for x in self._known.values() if x.sample is not tensor)
        return any(other.untyped_storage().data_ptr() == memory for other in others)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if not (rule := RULES.get(name.removesuffix("_"))):
            with self:  # ours run as their references, and composite ops as their parts
                own = OPS[name].reference if op.namespace == "darknetpy" else op.decompose
                if (result := own(*args, **kwargs)) is not NotImplemented:
                    return result
        operands, result = self.operand(args), op(*args, **kwargs)
        flat = [x for item in operands for x in (item if isinstance(item, list) else [item])]
        if not any(isinstance(x, Value) for x in flat):
            return result
        if name.endswith("_") and self._has_alias(args[0]):
            raise Unexportable("an assignment to part of a tensor")
        if not rule:
            raise Unexportable(f"torch's `{name}`, which has no ONNX form here")
        results = [result] if isinstance(result, Tensor) else result
        made = rule(self._graph, results[0].shape, *operands, **kwargs)
        # A rule gives None for a result that is the same for every image.
        for tensor, value in zip(results, made if isinstance(made, list) else [made], strict=False):
            if isinstance(value, Value):
                self._known[id(tensor)] = Traced(tensor, Value(value.name, tuple(tensor.shape)))
        return result
