"""One mini-batch forward and backward: eagerly, or on a GPU as a replayed CUDA graph."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from darknetpy.layers.context import Context
from darknetpy.layers.head import AnchorHead
from darknetpy.model.module import NetworkModule
from darknetpy.ops.cuda.graph import CudaGraphRunner
from darknetpy.ops.cuda.search_progress import SearchProgress
from darknetpy.ops.heads.records import STATISTICS_COUNT
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.precision import Precision

logger = logging.getLogger(__name__)

# Beside a graph, whose memory nothing else can use: for an eager update, and for saving.
_SPARE_GRADIENTS, _SPARE_BYTES = 2, 16 << 20


class _Root(torch.autograd.Function):
    """A scalar whose backward pass gives its inputs known gradients.

    `torch.autograd.backward` can take them too, but then spends a second on importing SymPy.
    """

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return inputs[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


class Learner:
    """`statistics` has each objective's sums for the latest `mini_batches`, oldest first.

    They are kept here, and not returned, so that a replay needs no launches to collect them.
    """

    def __init__(
        self,
        network: NetworkModule,
        flat: FlatWeights,
        precision: Precision,
        mini_batches: int,
        beat: Callable[[], None],
    ) -> None:
        self.network, self.precision, self.beat = network, precision, beat
        shape = mini_batches, len(network.spec.objectives), STATISTICS_COUNT
        self.statistics = torch.zeros(shape, device=network.device)
        self._state = flat.gradient, flat.values[flat.statistics], self.statistics
        spare = _SPARE_GRADIENTS * flat.gradient.nbytes + _SPARE_BYTES
        self.graph_runner = CudaGraphRunner("Training", network.device, spare)
        layers = network.spec.layers
        self._changing = any(layer.follows_iteration for layer in layers)
        self._stops = {layer.training.stopbackward for layer in layers}
        self._heads = [layer for layer in layers if isinstance(layer, AnchorHead)]
        self._searched: set[torch.Size] = set()

    def __call__(self, images: Tensor, truths: Tensor, context: Context) -> None:
        """Add a mini-batch's gradient to the parameters', and its sums to `statistics`.

        `images` is uint8 (images, height, width, channels), on the network's device.
        """
        if self.graph_runner.enabled and (self._changing or context.shared):
            why = (
                "replicas share each mini-batch"
                if context.shared
                else "a layer follows the iteration"
            )
            logger.warning("Training runs without CUDA graphs, and so more slowly, as %s.", why)
            self.graph_runner.enabled = False

        def work(images: Tensor, truths: Tensor) -> list[Tensor]:
            self.run_eager(images, truths, context)
            return []

        key = self._graph_key(context) if self.graph_runner.enabled else None
        self.graph_runner(key, work, images, truths, state=self._state)

    def run_eager(self, images: Tensor, truths: Tensor, context: Context) -> None:
        if self.precision.searches and images.shape not in self._searched:
            with SearchProgress(f"{images.shape[2]}x{images.shape[1]}", self.beat):
                sums = self._both_passes(images, truths, context)
            self._searched.add(images.shape)
        else:
            sums = self._both_passes(images, truths, context)
        self.statistics.copy_(torch.cat([self.statistics[1:], sums.detach()[None]]))

    def _both_passes(self, images: Tensor, truths: Tensor, context: Context) -> Tensor:
        precision = self.precision
        with precision.both_passes():
            with precision.forward_pass():
                head_losses = self.network.head_losses(precision.pixels(images), truths, context)
            if trainable := [head_loss for head_loss in head_losses if head_loss.x.requires_grad]:
                gradients = [
                    precision.gradient(head_loss.delta, head_loss.x.dtype)
                    for head_loss in trainable
                ]
                _Root.apply(gradients, *(head_loss.x for head_loss in trainable)).backward()
        return torch.stack([head_loss.statistics for head_loss in head_losses])

    def _graph_key(self, context: Context) -> Hashable:
        """All that the pass takes from the context, and that a graph would therefore freeze."""
        stopped = [stop > context.iteration for stop in self._stops]
        return (*stopped, *(head.options(context) for head in self._heads))
