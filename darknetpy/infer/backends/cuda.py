"""The plan for a GPU: convolutions with fused epilogues, and a detection as one CUDA graph."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from darknetpy.infer.backends.cuda_choice import Job, TilingChooser, prefers_planar
from darknetpy.infer.backends.cuda_nms import nms_stages
from darknetpy.infer.backends.plain_torch import (
    TensorPlan,
    TorchBackend,
    dtype_of,
    note_time,
    tensor_of,
)
from darknetpy.infer.backends.stages import Backend, Batch, Call, Stage, StageSequence
from darknetpy.infer.graph import (
    Add,
    Concat,
    Convolution,
    Graph,
    MaxPool,
    Nms,
    Node,
    Upsample,
    ValueType,
)
from darknetpy.ops.batch_norm import as_rows, from_rows
from darknetpy.ops.cuda.convolution import (
    TILES,
    SlidingWindow,
    planar_filters,
    tensor_core_convolution,
)
from darknetpy.ops.cuda.graph import CudaGraphRunner
from darknetpy.ops.nms import nms
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import activation_type, cudnn_settings
from darknetpy.ops.support import FUSED_ACTIVATIONS


class CudaBackend:
    """Runs NMS, and each convolution in the way that `chooser` picks, or else by cuDNN.

    It serves one model, whose weights it keeps once for all the graphs that it compiles.
    """

    def __init__(self, device: torch.device, precision: str) -> None:
        self.device, self._is_strict = device, precision == "fp32"  # which tensor cores lack
        self.chooser: TilingChooser | None = None
        if not self._is_strict and native.runs(tensor_core_convolution.name, device):
            self.chooser = TilingChooser(device, activation_type(precision))
        self._convolutions: dict[tuple[int, str], _Convolution] = {}

    def supports(self, node: Node) -> bool:
        if isinstance(node, Nms):
            return nms.is_native(self.device)
        return isinstance(node, Convolution)

    def compile(self, graph: Graph) -> list[Stage]:
        return [stage for node in graph.nodes for stage in self._stages(node)]

    def _stages(self, node: Node) -> list[Stage]:
        if isinstance(node, Nms):
            return nms_stages(node)
        assert isinstance(node, Convolution)
        if (key := (node.layer.index, node.after)) not in self._convolutions:
            self._convolutions[key] = _Convolution(node, self.device, self.chooser, self._is_strict)
        return [Stage(node.sources, (node.result,), self._convolutions[key])]


class _Convolution:
    def __init__(
        self, node: Convolution, device: torch.device, choose: TilingChooser | None, is_strict: bool
    ) -> None:
        self._layer, self._choose, self._is_strict = node.layer, choose, is_strict
        weights, self._bias = (tensor_of(array, device, torch.float32) for array in node.folded())
        self._weights = weights.permute(0, 2, 3, 1).flatten(1).to(dtype_of(node)).contiguous()
        self._first, self._last = map(FUSED_ACTIVATIONS.index, (node.layer.activation, node.after))

    def __call__(self, call: Call, *inputs: Tensor) -> list[Tensor]:
        layer, began = self._layer, time.perf_counter()
        images, _, height, width = inputs[0].shape
        window = SlidingWindow(
            height, width, layer.size, *layer.stride, layer.padding, layer.dilation
        )
        down, across = window.positions()
        x, *added = (as_rows(source.to(self._weights.dtype)) for source in inputs)
        epilogue = self._bias, self._first, added[0] if added else None, self._last
        job = Job(x, self._weights, window, layer.groups, *epilogue, images * down * across)
        planar = self._is_strict and prefers_planar(job)
        tiling = self._choose(job) if self._choose else None
        y = (job._replace(weights=self._planar_weights) if planar else job).run(tiling)
        method = "mma {}x{}".format(*TILES[tiling.tile]) if tiling else "cuDNN"
        note_time(call, layer.index, method + " NCHW" * planar, began, y)
        return [from_rows(y, torch.Size((images, y.shape[1], down, across)))]

    @functools.cached_property
    def _planar_weights(self) -> Tensor:
        return planar_filters(self._weights, self._layer.size)


class CudaPlan(TensorPlan):
    """Runs a graph on a GPU. Several threads may call it; they take turns to queue their work.

    The stages up to the first that needs the host are replayed as a CUDA graph.
    """

    def __init__(
        self, graph: Graph, device: torch.device, precision: str, backends: Sequence[Backend] = ()
    ) -> None:
        narrow = ValueType(str(activation_type(precision)).removeprefix("torch."))
        # Heads, and layers that run in their own module, stay in float32 as their arrays do.
        narrowed = Convolution, MaxPool, Upsample, Add, Concat
        nodes = (replace(n, type=narrow) if isinstance(n, narrowed) else n for n in graph.nodes)
        backends = backends or (CudaBackend(device, precision), TorchBackend(device))
        super().__init__(graph._replace(nodes=tuple(nodes)), device, backends)
        self.precision, self.graph_runner = precision, CudaGraphRunner("Inference", device)
        first = list(itertools.takewhile(lambda stage: stage.replayable, self.stages))
        rest = self.stages[len(first) :]
        wanted = {*graph.outputs, *(value for stage in rest for value in stage.sources)}
        self._read_first = {value for stage in first for value in stage.sources}
        self._made_first = [value for stage in first for value in stage.results if value in wanted]
        self._first = StageSequence(first, self._made_first)
        self._rest = StageSequence(rest, graph.outputs)

    def _run(self, call: Call, inputs: Mapping[int, Batch]) -> list[Batch]:
        tensors = cast("Mapping[int, Tensor]", inputs)
        for tensor in tensors.values():
            if tensor.device != self.device:
                raise ValueError(
                    f"the images are on {tensor.device}, and the network on {self.device}"
                )
        names = tuple(name for name in tensors if name in self._read_first)

        def first(*values: Tensor) -> list[Tensor]:
            # For a batch, as in -map, cuDNN's search would try workspaces that fill the card.
            with (
                cudnn_settings(self.precision, search=len(values[0]) == 1),
                torch.autocast("cuda", enabled=False),
            ):
                results = self._first(call, dict(zip(names, values, strict=True)))
            return [self.upload(result).float() for result in results]

        key = call.threshold, call.nms, call.context.hier_thresh
        run = functools.partial(self.graph_runner, key, first) if call.timings is None else first
        with torch.no_grad(), torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            made = run(*(tensors[name] for name in names)) if self._made_first else []
            return self._rest(call, {**tensors, **dict(zip(self._made_first, made, strict=True))})
