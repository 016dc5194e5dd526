"""One step of one replica: its mini-batches forward and backward, then the update."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.data.randomness import Purpose, torch_seed
from darknetpy.data.stream import Batch
from darknetpy.layers.context import Context
from darknetpy.layers.net import Net
from darknetpy.model.module import NetworkModule
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.training.clock import Clock
from darknetpy.training.memory.budget import release_cached
from darknetpy.training.parallel.batch_split import Part
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.step.learner import Learner
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision

logger = logging.getLogger(__name__)


class SplitMiniBatch(NamedTuple):
    images: int
    first: int
    replicas: Replicas

    def all_reduce(self, tensor: Tensor) -> Tensor:
        return self.replicas.all_reduce(tensor.clone())


class Step:
    def __init__(
        self,
        network: NetworkModule,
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
        self.learner = Learner(network, self.flat, self.precision, len(self.parts), beat)
        self._last_size: torch.Size | None = None
        self._tight_sizes: set[torch.Size] = set()  # of the batches at which memory ran out
        self._draws = any(layer.draws_random_numbers for layer in network.spec.layers)

    def __call__(self, batch: Batch, before: Clock, rate: float) -> Tensor:
        """Return (mini-batches of all replicas, objectives, sums), with this one's filled in."""
        network, after = self.network, before.advance()
        batch = Batch(*(tensor.to(network.device, non_blocking=True) for tensor in batch))
        rolling_before, self.is_whole = self.flat.values[self.flat.statistics].clone(), False
        with self.optimiser.moving_average(before.iteration, after.iteration):
            try:
                if not self._fits(batch, before):
                    self._undo(rolling_before)
                    self._learn_from_empty_caches(batch, before)
                self.sync.before_update(self.flat, self.split, rolling_before)
            except Exception:
                self._undo(rolling_before)
                self.is_whole = True
                raise
            self.precision.unscale(self.flat.gradient[self.flat.learning])
            self.optimiser.settle_statistics(rolling_before, self.split.net.subdivisions)
            runner = self.learner.graph_runner
            self.optimiser.update(rate, after.iteration, runner if runner.graphs else None)
        network.seen, self.is_whole = after.seen, True
        first = self.parts[0].mini_batch if self.parts else 0
        later = self.split.mini_batches - first - len(self.parts)
        return F.pad(self.learner.statistics, (0, 0, 0, 0, first, later))

    def release_graphs(self) -> None:
        """Give up the CUDA graphs' memory until the next step."""
        self.learner.graph_runner.release()

    def probe_memory(self, batch: Batch) -> None:
        """Use the memory of the update and of this replica's largest mini-batch; change nothing."""
        count = max((part.images for part in self.parts), default=0)
        rolling_before = self.flat.values[self.flat.statistics].clone()
        try:
            self.optimiser.probe_memory()
            if self.network.device.type == "cuda":
                torch.cuda.empty_cache()  # as before a pass that is tried again
            # The end of the run, when a timed `stopbackward` holds no layer back.
            context = Context(iteration=self.split.net.schedule.max_batches)
            if count:
                self.learner.run_eager(batch.images[:count], batch.truths[:count], context)
        finally:
            self._undo(rolling_before)

    def _fits(self, batch: Batch, before: Clock) -> bool:
        """Run the mini-batches. Return False if memory ran out, and they may be run again."""
        try:
            self._run_mini_batches(self.learner, batch, before)
        except Exception as error:
            # Replicas that share a mini-batch wait for each other inside it.
            if not is_out_of_memory(error) or self.split.splits_mini_batches:
                raise
            return False
        return True

    def _learn_from_empty_caches(self, batch: Batch, before: Clock) -> None:
        """Run the mini-batches as the memory trial did: with no graph, and nothing cached."""
        if batch.images.shape not in self._tight_sizes:
            self._tight_sizes.add(batch.images.shape)
            logger.warning(
                "Memory ran short, so training frees its caches and goes on, more slowly. "
                "More subdivisions would leave it room."
            )
        self.release_graphs()
        release_cached(self.network.device)
        self._run_mini_batches(self.learner.run_eager, batch, before)

    def _run_mini_batches(
        self, learn: Callable[[Tensor, Tensor, Context], None], batch: Batch, before: Clock
    ) -> None:
        start, size = 0, batch.images.shape
        for part in self.parts:
            # Cached blocks are of no use to another size, and in the way where room is tight.
            stale, self._last_size = size != self._last_size or size in self._tight_sizes, size
            if stale and batch.images.is_cuda and not self.learner.graph_runner.graphs:
                torch.cuda.empty_cache()
            own = slice(start, start := start + part.images)
            learn(batch.images[own], batch.truths[own], self._prepare(part, before))
            self.beat()

    def _undo(self, rolling_before: Tensor) -> None:
        """Take back what mini-batches have done since the last update."""
        self.flat.values[self.flat.statistics] = rolling_before
        self.flat.gradient.zero_()

    def _prepare(self, part: Part, before: Clock) -> Context:
        size = self.split.net.mini_batch
        start = before.seen + part.mini_batch * size
        if self._draws:
            torch.manual_seed(torch_seed(self.seed, Purpose.DROPOUT, start))
        is_split = self.split.splits_mini_batches
        shared = SplitMiniBatch(size, part.first, self.replicas) if is_split else None
        return Context(iteration=before.iteration, seen=start + size, shared=shared)
