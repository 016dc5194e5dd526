"""Darknet's update rules: momentum or Adam, and its moving average of the weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.layers.net import Adam, Net
from darknetpy.ops.cuda.graph import CudaGraphRunner
from darknetpy.ops.update import momentum_update
from darknetpy.training.step.flat import FlatWeights

_AVERAGE_APPLIED_BEFORE_END = 1000  # iterations


class Optimiser:
    def __init__(self, flat: FlatWeights, net: Net) -> None:
        self.flat, self.net = flat, net
        names = ["velocity"]
        names += ["first_moment", "second_moment"] if net.adam else []
        names += ["average"] if net.ema_alpha else []
        self.buffers = {name: torch.zeros_like(flat.values[flat.learning]) for name in names}
        self.averaging = False
        self._max_batches = net.schedule.max_batches

    def revise(self, max_batches: int, steps: int) -> None:
        """Follow a new end of the run, which then has `steps` steps in all."""
        self._max_batches = max_batches

    def settle_statistics(self, before: Tensor, mini_batches: int) -> None:
        """Adjust a step's change to the rolling statistics, which Darknet leaves as it is."""

    def probe_memory(self) -> None:
        """Use the memory that an update needs for a moment, and change nothing."""
        # Adam's intermediate results; the moving average's copies, when it is applied or saved.
        copies = 3 if self.net.adam else 2 if self.net.ema_alpha else 0
        _held = [torch.empty_like(self.flat.values) for _ in range(copies)]

    def update(self, rate: float, iteration: int, graphs: CudaGraphRunner | None = None) -> None:
        """Apply the gradient, summed over a batch, and clear it.

        A rule that takes many launches may run as one of `graphs`. Darknet's takes few.
        """
        net, flat = self.net, self.flat
        for rule, part in flat.segments.items():
            weights, gradient = flat.values[part], flat.gradient[part]
            velocity = self.buffers["velocity"][part]
            if iteration < rule.held_until:  # the gradients pile up, to be applied later
                velocity.sub_(gradient.nan_to_num_(0, 0, 0))
                gradient.zero_()
                continue
            own_rate = rate * rule.rate_scale
            if net.adam:
                self._adam(net.adam, part, own_rate, iteration)
            else:
                decay = net.decay * net.batch * rule.decays
                momentum_update(
                    weights, velocity, gradient, own_rate / net.batch, decay, net.momentum
                )
            if rule.clip:
                weights.clamp_(-rule.clip, rule.clip)

    def _adam(self, adam: Adam, part: slice, rate: float, iteration: int) -> None:
        """Apply Darknet's Adam, which takes the summed gradient and decays biases and scales."""
        weights, gradient = self.flat.values[part], self.flat.gradient[part]
        delta, first, second = (
            self.buffers[name][part] for name in ("velocity", "first_moment", "second_moment")
        )
        delta.sub_(gradient.nan_to_num_(0, 0, 0)).mul_(self.net.loss_scale)
        delta.sub_(weights, alpha=self.net.decay * self.net.batch)
        first.lerp_(delta, 1 - adam.beta1)
        second.mul_(adam.beta2).addcmul_(delta, delta, value=1 - adam.beta2)
        spread = (second / (1 - adam.beta2**iteration)).sqrt_().add_(adam.epsilon)
        step = rate / self.net.loss_scale / (1 - adam.beta1**iteration)
        weights.add_((first / spread).nan_to_num_(0), alpha=step)
        delta.zero_()
        gradient.zero_()

    @contextmanager
    def moving_average(self, before: int, after: int) -> Iterator[None]:
        """Wraps the step from iteration `before` to `after`, for `ema_alpha`."""
        end = self._max_batches
        applied_at = end - _AVERAGE_APPLIED_BEFORE_END
        applies = self.averaging and before < applied_at <= after
        # In Darknet, copying the average in also undoes this step's momentum and statistics.
        undone = (
            [self.buffers["velocity"], self.flat.values[self.flat.statistics]] if applies else []
        )
        kept = [tensor.clone() for tensor in undone]
        yield
        if not self.net.ema_alpha or after < end // 2:
            return
        average, weights = self.buffers["average"], self.flat.values[self.flat.learning]
        if not self.averaging:
            self.averaging = True
            average.copy_(weights)
        elif applies:
            self.copy_average_into(self.flat.values)
            for tensor, earlier in zip(undone, kept, strict=True):
                tensor.copy_(earlier)
        elif after < applied_at:
            average.lerp_(weights, 1 - self.net.ema_alpha ** (after - before))

    def copy_average_into(self, values: Tensor) -> None:
        for rule, part in self.flat.segments.items():
            if rule.convolutional:
                values[part] = self.buffers["average"][part]

    def state(self) -> dict[str, NDArray[np.float32]]:
        return {
            name: self.flat.in_file_order(buffer)
            for name, buffer in self.buffers.items()
            if name != "average" or self.averaging
        }

    def restore(self, state: Mapping[str, NDArray[np.float32]]) -> None:
        for name in self.buffers.keys() & state.keys():
            self.flat.from_file_order(state[name], self.buffers[name])
            self.averaging |= name == "average"
        if "weights" in state:  # saved inside a round, when the replicas differed
            self.flat.from_file_order(state["weights"], self.flat.values)
