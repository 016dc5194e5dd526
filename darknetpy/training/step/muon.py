"""The update of `-recipe fast`: Muon for the hidden layers' weights, and Adam for the rest."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from darknetpy.layers.base import INPUT
from darknetpy.layers.connected import Connected
from darknetpy.layers.convolutional import Convolutional
from darknetpy.model.outputs import output_layers
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.batch_norm import ROLLING_RATE
from darknetpy.ops.cuda.graph import CudaGraphRunner
from darknetpy.training.step.flat import FlatWeights, Rule, Slot
from darknetpy.training.step.optimiser import Optimiser

SQUARES_MOMENTUM = 0.99
# Adam's steps, as multiples of the rate. Those of weights are also times their initial spread.
BIAS_STEP, WEIGHT_STEP = 0.75, 1.5
TRAINED_SHARE = 0.25  # of the rate, for the layers that the start weights filled
# The quintic of Jordan et al., which takes every singular value to about 1 in five steps.
_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
_TINY = 1e-30


class _Matrices(NamedTuple):
    """Hidden layers' weights that have one rule and one shorter side, which comes first."""

    rule: Rule
    weights: list[Tensor]
    gradients: list[Tensor]
    shares: Tensor  # of the rate
    normalised: Tensor  # whether batch norm follows, so that their length means nothing


class MuonOptimiser(Optimiser):
    """The rate is the share of its own length by which a hidden layer's weights move in a step.

    So it means the same for any width, and for trained weights of any scale. Where batch norm
    follows, the length is then put back, which takes the place of weight decay.
    """

    def __init__(
        self, flat: FlatWeights, spec: NetworkSpec, trained_layers: int, steps: int
    ) -> None:
        super().__init__(flat, replace(spec.net, adam=None, ema_alpha=0))
        self.buffers["second_moment"] = torch.zeros_like(self.buffers["velocity"])
        # On the device, since a CUDA graph would freeze numbers that came from the host.
        self._rate, self._momentum = flat.values.new_zeros(()), flat.values.new_zeros(())
        self.revise(spec.net.schedule.max_batches, steps)
        if flat.values.is_cuda:  # some containers default to TF32, in which the quintic blows up
            torch.backends.cuda.matmul.fp32_precision = "ieee"

        outputs = {output.layer.index for output in output_layers(spec)}
        groups: dict[tuple[Rule, int], list[Slot]] = defaultdict(list)
        self._others: list[tuple[Rule, slice, float]] = []  # with Adam's step
        learning = (slot for slot in flat.slots if slot.rule in flat.segments)
        for slot in sorted(learning, key=lambda slot: slot.part.start):
            layer, rows = slot.layer, slot.array.shape[0]
            hidden = layer.index not in outputs and INPUT not in layer.sources
            if slot.rule.decays and hidden and isinstance(layer, Convolutional | Connected):
                groups[slot.rule, min(rows, slot.array.values // rows)].append(slot)
                continue
            low, high = slot.array.initial
            step = WEIGHT_STEP * ((high - low) / 2 or 0.1) if slot.rule.decays else BIAS_STEP
            if layer.index < trained_layers and layer.index not in outputs:
                step *= TRAINED_SHARE
            self._add_to_adam(slot, step)
        self._matrices = [self._group(slots, trained_layers) for slots in groups.values()]

    def revise(self, max_batches: int, steps: int) -> None:
        super().revise(max_batches, steps)
        steps = max(steps, 1)
        # 0.8 in a run of 240 steps, 0.9 in one of 1,200, and 0.95 from 6,000.
        self._momentum.fill_(1 - min(max(0.2 * (240 / steps) ** 0.43, 0.05), 0.2))
        self._least_move = min(30 / steps, 0.3)  # of the rolling statistics, in a step

    def _add_to_adam(self, slot: Slot, step: float) -> None:
        """Biases and scales lie together, so neighbours with one step are updated in one go."""
        start = slot.part.start
        if self._others and not slot.rule.decays and self._others[-1][::2] == (slot.rule, step):
            start = self._others.pop()[1].start
        self._others.append((slot.rule, slice(start, slot.part.stop), step))

    def _group(self, slots: list[Slot], trained_layers: int) -> _Matrices:
        def matrices(buffer: Tensor) -> list[Tensor]:
            views = [buffer[slot.part].view(slot.array.shape[0], -1) for slot in slots]
            return [view.T if view.shape[0] > view.shape[1] else view for view in views]

        values = self.flat.values
        shares = [TRAINED_SHARE if slot.layer.index < trained_layers else 1 for slot in slots]
        normalised = [getattr(slot.layer, "batch_normalize", False) for slot in slots]
        return _Matrices(
            slots[0].rule,
            matrices(values),
            matrices(self.flat.gradient),
            values.new_tensor(shares),
            values.new_tensor(normalised, dtype=torch.bool),
        )

    def settle_statistics(self, before: Tensor, mini_batches: int) -> None:
        """Darknet's statistics span a hundred mini-batches, which is too much of a short run."""
        if (haste := self._least_move / (1 - (1 - ROLLING_RATE) ** mini_batches)) > 1:
            rolling = self.flat.values[self.flat.statistics]
            torch.lerp(before, rolling, haste, out=rolling)

    def probe_memory(self) -> None:
        for group in self._matrices:
            orthogonalisers(_grams(group))

    def update(self, rate: float, iteration: int, graphs: CudaGraphRunner | None = None) -> None:
        """Apply the gradient and clear it. Nothing here waits for the device."""
        self._rate.fill_(rate)
        due = frozenset(rule for rule in self.flat.segments if iteration >= rule.held_until)

        def work() -> list[Tensor]:
            self._update(due)
            return []

        if graphs is None:
            work()
        else:
            flat = self.flat
            state = flat.values[flat.learning], flat.gradient, *self.buffers.values()
            graphs(("update", due), work, state=state, minor="The update")

    def _update(self, due: frozenset[Rule]) -> None:
        flat, velocity = self.flat, self.buffers["velocity"]
        gradient = flat.gradient[flat.learning].nan_to_num_(0, 0, 0)
        velocity.lerp_(gradient, 1 - self._momentum)
        for rule, part, step in self._others:
            if rule in due:
                self._adam_step(part, rule.rate_scale * step)
        gradient.lerp_(velocity, self._momentum)  # Nesterov's look ahead
        for group in self._matrices:
            if group.rule in due:
                _muon_step(group, self._rate * group.rule.rate_scale)
        for rule, part in flat.segments.items():
            if rule.clip:
                flat.values[part].clamp_(-rule.clip, rule.clip)
        gradient.zero_()

    def _adam_step(self, part: slice, step: float) -> None:
        """Apply Adam. Each change is clamped to `step` rates, in place of a bias correction."""
        gradient, velocity = self.flat.gradient[part], self.buffers["velocity"][part]
        squares = self.buffers["second_moment"][part]
        squares.mul_(SQUARES_MOMENTUM).addcmul_(gradient, gradient, value=1 - SQUARES_MOMENTUM)
        direction = velocity / squares.sqrt().add_(1e-8 * math.sqrt(self.net.batch))
        self.flat.values[part].addcmul_(direction.clamp_(-1, 1), self._rate, value=-step)


def _grams(group: _Matrices) -> Tensor:
    return torch.stack([gradient @ gradient.T for gradient in group.gradients])


def _muon_step(group: _Matrices, rate: Tensor) -> None:
    mixers, sizes = orthogonalisers(_grams(group))
    lengths = torch.stack(torch._foreach_norm(group.weights))
    # A size is over 0.6 unless the gradient is zero, as it is above a `stopbackward`.
    mixers *= (-rate * group.shares * lengths / sizes.clamp_min(0.5))[:, None, None]
    for weights, mixer, gradient in zip(group.weights, mixers, group.gradients, strict=True):
        weights.addmm_(mixer, gradient)
    grown = torch.stack(torch._foreach_norm(group.weights)).clamp_min(_TINY)
    torch._foreach_mul_(group.weights, torch.where(group.normalised, lengths / grown, 1).unbind())


def orthogonalisers(grams: Tensor) -> tuple[Tensor, Tensor]:
    """From a batch of X Xᵀ, return each Q for which Q X is nearly orthogonal, and Q X's length.

    Newton and Schulz's iteration runs on these small squares and not on the long matrices. That is
    a third of the work for 3x3 filters, and layers of one width go through it together.
    """
    a, b, c = _NEWTON_SCHULZ
    traces = grams.diagonal(dim1=1, dim2=2).sum(1).clamp_min(_TINY)[:, None, None]
    grams, product = grams / traces, None
    for _ in range(_NEWTON_SCHULZ_STEPS):
        factor = torch.baddbmm(grams, grams, grams, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor * traces.rsqrt() if product is None else factor @ product
        grams = factor @ grams @ factor
    assert product is not None
    return product, grams.diagonal(dim1=1, dim2=2).sum(1).clamp_min(0).sqrt()
