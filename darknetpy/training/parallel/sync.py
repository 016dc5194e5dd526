"""The sync modes: how several replicas divide a step, and how they become equal again."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from darknetpy.formats.printable import counted
from darknetpy.layers.net import Net
from darknetpy.ops.batch_norm import ROLLING_RATE
from darknetpy.training.parallel.batch_split import BatchSplit
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.step.flat import FlatWeights


class SyncMode(ABC):
    """`batches_per_step` counts a step's cfg batches, and so the optimisers that differ."""

    batches_per_step: int
    steps_per_round: int
    exchanges_gradients = False  # whether every step has a collective

    def __init__(self, replicas: Replicas) -> None:
        self.replicas = replicas

    def split(self, net: Net) -> BatchSplit:
        return BatchSplit(net, self.replicas.rank, self.replicas.count, self.batches_per_step)

    @abstractmethod
    def before_update(self, flat: FlatWeights, split: BatchSplit, rolling_before: Tensor) -> None:
        """Exchange what the update needs. `rolling_before` has the statistics before the step."""

    @abstractmethod
    def end_round(self, flat: FlatWeights) -> None:
        """Leave every replica with the same weights."""

    @abstractmethod
    def describe(self, split: BatchSplit) -> str:
        """Return the plan's words on what several replicas exchange."""


class WeightAveraging(SyncMode):
    """`-sync weights`, Darknet's: each replica trains on a batch of its own."""

    def __init__(self, replicas: Replicas, every: int | None = None) -> None:
        super().__init__(replicas)
        self.batches_per_step = count = replicas.count
        self.steps_per_round = 1 if count == 1 else every or 4 // math.gcd(4, count)

    def before_update(self, flat: FlatWeights, split: BatchSplit, rolling_before: Tensor) -> None:
        """Each replica updates by its own gradient."""

    def end_round(self, flat: FlatWeights) -> None:
        self.replicas.average(flat.values[flat.changing])

    def describe(self, split: BatchSplit) -> str:
        return f"weights are averaged every {counted(self.steps_per_round, 'step')}"


class GradientSumming(SyncMode):
    """`-sync exact`: the replicas share one batch, and get one device's result."""

    batches_per_step = steps_per_round = 1
    exchanges_gradients = True

    def before_update(self, flat: FlatWeights, split: BatchSplit, rolling_before: Tensor) -> None:
        if self.replicas.count == 1:
            return
        if split.splits_mini_batches:  # the statistics are equal already
            self.replicas.all_reduce(flat.gradient[flat.learning])
            return
        # One device would fade this replica's change once for each mini-batch after its last.
        parts = split.parts()
        later = split.mini_batches - 1 - parts[-1].mini_batch if parts else 0
        rolling, change = flat.values[flat.statistics], flat.gradient[flat.statistics]
        torch.sub(rolling, rolling_before, out=change).mul_((1 - ROLLING_RATE) ** later)
        self.replicas.all_reduce(flat.gradient)
        torch.add(rolling_before, change, out=rolling)

    def end_round(self, flat: FlatWeights) -> None:
        """The replicas never differ."""

    def describe(self, split: BatchSplit) -> str:
        detail = ", and each mini-batch is split" if split.splits_mini_batches else ""
        return f"gradients are summed every step{detail}"


def sync_mode(name: str, replicas: Replicas, every: int | None) -> SyncMode:
    return GradientSumming(replicas) if name == "exact" else WeightAveraging(replicas, every)
