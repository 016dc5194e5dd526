"""One step of one replica: its mini-batches forward and backward, then the update."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from darknetpy.data.randomness import Purpose, torch_seed
from darknetpy.data.stream import Batch
from darknetpy.layers.context import Context
from darknetpy.layers.net import Net
from darknetpy.model.module import Network
from darknetpy.ops.heads.reference import STATISTICS
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.batch_split import Part
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.step.learner import Learner
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision


class SplitMiniBatch(NamedTuple):
    images: int
    first: int
    replicas: Replicas

    def all_reduce(self, tensor: Tensor) -> Tensor:
        return self.replicas.all_reduce(tensor.clone())


class Step:
    def __init__(
        self,
        network: Network,
        optimiser: Optimiser,
        sync: SyncMode,
        net: Net,
        seed: int,
        beat: Callable[[], None] = lambda: None,
        precision: Precision | None = None,
    ) -> None:
        self.network, self.optimiser, self.flat = network, optimiser, optimiser.flat
        self.sync, self.replicas, self.seed, self.beat = sync, sync.replicas, seed, beat
        self.split = sync.split(net)
        self.parts = self.split.parts()
        self.is_whole = True  # False from a fault that left the weights between two steps
        self.precision = precision or Precision("fp32", network.device)
        self.learner = Learner(network, self.flat, self.precision)
        self._draws = any(layer.draws_random_numbers for layer in network.spec.layers)

    def __call__(self, batch: Batch, before: Clock, rate: float) -> Tensor:
        """Return (mini-batches of all replicas, objectives, sums), with this one's filled in."""
        network, after = self.network, before.advance()
        shape = self.split.mini_batches, len(network.spec.objectives), STATISTICS
        statistics = torch.zeros(shape, device=network.device)
        images, truths = (tensor.to(network.device, non_blocking=True) for tensor in batch)
        rolling = self.flat.values[self.flat.statistics]
        rolling_before, self.is_whole = rolling.clone(), False
        with self.optimiser.moving_average(before.iteration, after.iteration):
            try:
                start = 0
                for part in self.parts:
                    own = slice(start, start := start + part.images)
                    context = self._prepare(part, before)
                    statistics[part.mini_batch] = self.learner(images[own], truths[own], context)
                    self.beat()
                self.sync.before_update(self.flat, self.split, rolling_before)
            except Exception:
                rolling.copy_(rolling_before)
                self.is_whole = True
                raise
            self.precision.unscale(self.flat.gradient[self.flat.learning])
            self.optimiser.settle_statistics(rolling_before, self.split.net.subdivisions)
            self.optimiser.update(rate, after.iteration)
        network.seen, self.is_whole = after.seen, True
        return statistics

    def probe_memory(self, batch: Batch) -> None:
        """Use the memory of this replica's largest mini-batch, and change nothing."""
        count = max((part.images for part in self.parts), default=1)
        rolling = self.flat.values[self.flat.statistics]
        kept = rolling.clone()
        try:
            images, truths = (tensor.to(self.network.device) for tensor in batch)
            _next_upload = images.clone() if images.is_cuda else None
            # The end of the run, when a timed `stopbackward` holds no layer back.
            context = Context(iteration=self.split.net.schedule.max_batches)
            self.learner.run_eager(images[:count], truths[:count], context)
        finally:
            rolling.copy_(kept)
            self.flat.gradient.zero_()

    def _prepare(self, part: Part, before: Clock) -> Context:
        size = self.split.net.mini_batch
        start = before.seen + part.mini_batch * size
        if self._draws:
            torch.manual_seed(torch_seed(self.seed, Purpose.DROPOUT, start))
        is_split = self.split.splits_mini_batches
        shared = SplitMiniBatch(size, part.first, self.replicas) if is_split else None
        return Context(iteration=before.iteration, seen=start + size, shared=shared)
