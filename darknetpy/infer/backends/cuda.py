"""The plan for a GPU: convolutions with fused epilogues, and the whole pass as one CUDA graph."""

from __future__ import annotations

import functools
import time
from dataclasses import replace

import torch
from torch import Tensor

from darknetpy.infer.backends.cuda_choice import Job, LayoutChooser, TilingChooser
from darknetpy.infer.backends.plain_torch import TorchBackend, dtype_of
from darknetpy.infer.backends.stages import Stage, StagedPlan, Timing
from darknetpy.infer.graph import Convolution, Graph, Node, Opaque, ValueType
from darknetpy.layers.context import Context
from darknetpy.ops.batch_norm import as_rows, from_rows
from darknetpy.ops.cuda.convolution import (
    TILES,
    SlidingWindow,
    planar_filters,
    tensor_core_convolution,
)
from darknetpy.ops.cuda.graph import CudaGraphRunner
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import activation_type, cudnn_settings
from darknetpy.ops.support import FUSED_ACTIVATIONS


class CudaBackend:
    """Runs convolutions, each in the way that `chooser` picks, or else by cuDNN."""

    def __init__(self, device: torch.device, chooser: TilingChooser | LayoutChooser | None) -> None:
        self.device, self.chooser = device, chooser

    def supports(self, node: Node) -> bool:
        return isinstance(node, Convolution)

    def compile(self, graph: Graph) -> list[Stage]:
        nodes = (node for node in graph.nodes if isinstance(node, Convolution))
        return [ConvolutionStage(node, self.device, self.chooser) for node in nodes]


class ConvolutionStage:
    def __init__(
        self, node: Convolution, device: torch.device, choose: TilingChooser | LayoutChooser | None
    ) -> None:
        self.sources: tuple[int, ...] = node.sources
        self.results: tuple[int, ...] = (node.result,)
        self._layer, self._choose = node.layer, choose
        weights, self._bias = (torch.tensor(array).float().to(device) for array in node.folded())
        self._weights = weights.permute(0, 2, 3, 1).flatten(1).to(dtype_of(node)).contiguous()
        self._first, self._last = map(FUSED_ACTIVATIONS.index, (node.layer.activation, node.after))

    def __call__(
        self, context: Context, inputs: list[Tensor], timings: list[Timing] | None
    ) -> list[Tensor]:
        layer, began = self._layer, time.perf_counter()
        images, _, height, width = inputs[0].shape
        window = SlidingWindow(
            height, width, layer.size, *layer.stride, layer.padding, layer.dilation
        )
        down, across = window.positions()
        x, *added = (as_rows(one.to(self._weights.dtype)) for one in inputs)
        epilogue = self._bias, self._first, added[0] if added else None, self._last
        job = Job(x, self._weights, window, layer.groups, *epilogue, images * down * across)
        planar = isinstance(self._choose, LayoutChooser) and self._choose(job)
        tiling = self._choose(job) if isinstance(self._choose, TilingChooser) else None
        y = (job._replace(weights=self._planar_weights) if planar else job).run(tiling)
        if timings is not None:
            if y.is_cuda:
                torch.cuda.synchronize(y.device)
            method = "mma {}x{}".format(*TILES[tiling.tile]) if tiling else "cuDNN"
            method += " NCHW" * planar
            timings.append(Timing(layer.index, method, time.perf_counter() - began))
        return [from_rows(y, torch.Size((images, y.shape[1], down, across)))]

    @functools.cached_property
    def _planar_weights(self) -> Tensor:
        return planar_filters(self._weights, self._layer.size)


class CudaPlan(StagedPlan):
    """Runs a graph on a GPU. Several threads may call it; they take turns to queue their work."""

    def __init__(self, graph: Graph, device: torch.device, precision: str) -> None:
        dtype = activation_type(precision)
        self.chooser: TilingChooser | LayoutChooser | None = None
        if precision == "fp32":  # which tensor cores do not have
            self.chooser = LayoutChooser(device)
        elif native.runs(tensor_core_convolution.name, device):
            self.chooser = TilingChooser(device, dtype)
        # A layer that runs in its own module stays in float32, as its arrays do.
        narrow = ValueType(str(dtype).removeprefix("torch."))
        nodes = (
            one if isinstance(one, Opaque) else replace(one, type=narrow) for one in graph.nodes
        )
        backends = CudaBackend(device, self.chooser), TorchBackend(device)
        super().__init__(graph._replace(nodes=tuple(nodes)), backends)
        self.device, self.precision = device, precision
        self.graph_runner = CudaGraphRunner("Inference", device)

    def __call__(self, images: Tensor, timings: list[Timing] | None = None) -> list[Tensor]:
        def forward(images: Tensor) -> list[Tensor]:
            # For a batch, as in -map, cuDNN's search would try workspaces that fill the card.
            with (
                cudnn_settings(self.precision, search=len(images) == 1),
                torch.autocast("cuda", enabled=False),
            ):
                return [x.float() for x in StagedPlan.__call__(self, images, timings)]

        if images.device != self.device:
            raise ValueError(f"the images are on {images.device}, and the network on {self.device}")
        with torch.no_grad(), torch.cuda.device(self.device if images.is_cuda else -1):
            return self.graph_runner(None, forward, images) if timings is None else forward(images)
