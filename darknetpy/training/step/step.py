"""One step of one replica: its mini-batches forward and backward, then the update."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from darknetpy.data.randomness import Purpose, torch_seed
from darknetpy.data.stream import Batch
from darknetpy.layers.context import Context
from darknetpy.model.network import Network
from darknetpy.ops.batch_norm import ROLLING_RATE
from darknetpy.ops.heads.twin import STATISTICS
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.batch_split import BatchSplit, Part
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.step.learner import Learner
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision


class SplitMiniBatch(NamedTuple):
    images: int
    first: int
    replicas: Replicas

    def add_up(self, tensor: Tensor) -> Tensor:
        return self.replicas.add_up(tensor.clone())


class Step:
    def __init__(
        self,
        network: Network,
        optimiser: Optimiser,
        split: BatchSplit,
        replicas: Replicas,
        seed: int,
        beat: Callable[[], None] = lambda: None,
        precision: Precision | None = None,
    ) -> None:
        self.network, self.optimiser, self.flat = network, optimiser, optimiser.flat
        self.split, self.replicas, self.seed, self.beat = split, replicas, seed, beat
        self.parts = split.parts()
        self.precision = precision or Precision("fp32", network.device)
        self.learner = Learner(network, self.flat, self.precision)
        self._draws = any(layer.draws_random_numbers for layer in network.spec.layers)

    def __call__(self, batch: Batch, before: Clock, rate: float) -> Tensor:
        """Returns (mini-batches of all replicas, objectives, sums), with this one's filled in."""
        network, after = self.network, before.advance()
        shape = self.split.mini_batches, len(network.spec.objectives), STATISTICS
        statistics = torch.zeros(shape, device=network.device)
        images, truths = (tensor.to(network.device, non_blocking=True) for tensor in batch)
        shares = self.split.exact and self.replicas.count > 1
        with self.optimiser.moving_average(before.iteration, after.iteration):
            rolling = self.flat.values[self.flat.statistics].clone() if shares else None
            start = 0
            for part in self.parts:
                own = slice(start, start := start + part.images)
                context = self._prepare(part, before)
                statistics[part.mini_batch] = self.learner(images[own], truths[own], context)
                self.beat()
            if rolling is not None:
                self._add_up_shares(rolling)
            self.precision.unscale(self.flat.gradient[self.flat.learning])
            self.optimiser.update(rate, after.iteration)
        network.seen = after.seen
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
            self.learner.plainly(images[:count], truths[:count], context)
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

    def _add_up_shares(self, rolling_before: Tensor) -> None:
        """Leave every replica with the gradient and statistics that one device would have."""
        flat = self.flat
        if self.split.splits_mini_batches:  # the statistics are equal already
            self.replicas.add_up(flat.gradient[flat.learning])
            return
        # One device would fade this replica's change once for each mini-batch after its last.
        later = self.split.mini_batches - 1 - self.parts[-1].mini_batch if self.parts else 0
        rolling, change = flat.values[flat.statistics], flat.gradient[flat.statistics]
        torch.sub(rolling, rolling_before, out=change).mul_((1 - ROLLING_RATE) ** later)
        self.replicas.add_up(flat.gradient)
        torch.add(rolling_before, change, out=rolling)
