"""Turns each step's sums into the loss, the speed and the history, alike on every replica."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import Record
from darknetpy.layers.base import Objective
from darknetpy.layers.net import Net
from darknetpy.training.clock import Clock
from darknetpy.training.events import Emit, Stepped
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.step.flat import FlatWeights

_RECENT_STEPS = 50
_HISTORY_POINTS = 2000  # more than a chart has pixels, and no burden on a checkpoint


class Diverged(DarknetError):
    """The loss or the weights are no longer finite, so nothing more may be saved."""


class _LaunchedStep(NamedTuple):
    statistics: Tensor  # on the device: (mini-batches, objectives, sums)
    clock: Clock
    rate: float
    size: tuple[int, int]
    next_score: int | None
    began: float
    waited: float


class _LaunchedRound(NamedTuple):
    """A round whose sums may still be on their way from the device."""

    steps: list[_LaunchedStep]
    end: Clock
    sums: Tensor  # each step's statistics, then the sum of the weights
    arrived: torch.cuda.Event | None

    def read(self) -> Tensor:
        if self.arrived is not None and not self.arrived.query():
            self.arrived.synchronize()
        return self.sums


class Progress:
    """Reports a round's steps at its end, so that replicas need not talk before that.

    With `late`, that happens once the next round is launched, so a GPU never runs dry.
    """

    def __init__(
        self,
        net: Net,
        objectives: tuple[Objective, ...],
        flat: FlatWeights,
        replicas: Replicas,
        record: Record,
        emit: Emit,
        advice: str,
    ) -> None:
        """`advice` is for a run that diverges."""
        self.net, self.objectives, self.flat, self.replicas = net, objectives, flat, replicas
        self.record, self.emit, self.advice = record, emit, advice
        self.late = replicas.any(flat.values.is_cuda)
        self._steps: list[_LaunchedStep] = []
        self._unread: _LaunchedRound | None = None
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_STEPS)
        self._began = self._loaded = self._last_read = time.perf_counter()

    def begin_step(self) -> None:
        self._began = time.perf_counter()

    def got_data(self) -> None:
        self._loaded = time.perf_counter()

    def end_step(
        self,
        statistics: Tensor,
        clock: Clock,
        rate: float,
        size: tuple[int, int],
        next_score: int | None,
    ) -> None:
        times = self._began, self._loaded - self._began
        self._steps.append(_LaunchedStep(statistics, clock, rate, size, next_score, *times))

    def end_round(self, start: Clock, end: Clock) -> None:
        """Send off the steps between the two clocks, which are those that every replica took.

        Every replica must call this, and it may raise as `catch_up` does.
        """
        steps = [step for step in self._steps if start.seen < step.clock.seen <= end.seen]
        self._steps = []
        weights = self.flat.values[self.flat.changing].sum()  # which shows any NaN or infinity
        sums = torch.cat([*(step.statistics.flatten() for step in steps), weights[None]])
        sums = sums.to("cpu", non_blocking=True)
        arrived = (
            torch.cuda.current_stream(weights.device).record_event() if weights.is_cuda else None
        )
        self.catch_up()
        self._unread = _LaunchedRound(steps, end, sums, arrived)
        if not self.late:
            self.catch_up()

    def catch_up(self) -> None:
        """Read and report the latest round. Raises on every replica if one of them has diverged."""
        if not (launched := self._unread):
            return
        steps = launched.steps
        waits = torch.zeros(self.replicas.count, len(steps))
        waits[self.replicas.rank] = torch.tensor([step.waited for step in steps])
        totals = self.replicas.all_reduce(torch.cat([waits.flatten(), launched.read()]))
        self._unread = None
        sizes = [waits.numel(), *(step.statistics.numel() for step in steps), 1]
        all_waits, *sums, weights = totals.split(sizes)
        statistics = [
            own.view(step.statistics.shape) for own, step in zip(sums, steps, strict=True)
        ]
        losses = [self._loss(own, step.clock) for own, step in zip(statistics, steps, strict=True)]
        self._require_finite("weights", float(weights), launched.end)
        if not (steps and self.replicas.leads):
            return
        now = time.perf_counter()
        seconds, self._last_read = (now - max(steps[0].began, self._last_read)) / len(steps), now
        longest_waits = all_waits.view(waits.shape).amax(0).tolist()
        for step, own, loss, waited in zip(steps, statistics, losses, longest_waits, strict=True):
            self._report(step, own, loss, seconds, waited)

    def is_sound(self) -> bool:
        """Whether the steps that are still unread, if any, stayed finite on this replica."""
        unread = [step.statistics for step in self._steps]
        unread += [self._unread.read()] if self._unread else []
        return all(bool(sums.isfinite().all()) for sums in unread)

    def _loss(self, statistics: Tensor, clock: Clock) -> float:
        costs = [head.cost(statistics[:, i]).sum() for i, head in enumerate(self.objectives)]
        loss = float(sum(costs)) / len(costs) / (clock.batches_per_step * clock.batch)
        self._require_finite("loss", loss, clock)
        return loss

    def _require_finite(self, what: str, value: float, clock: Clock) -> None:
        if not math.isfinite(value):
            raise Diverged(
                f"training diverged: the {what} became NaN or infinite at iteration "
                f"{clock.iteration}. These weights were not saved, and earlier "
                f"checkpoints are whole. To go on, {self.advice}"
            )

    def _report(
        self, step: _LaunchedStep, statistics: Tensor, loss: float, seconds: float, waited: float
    ) -> None:
        clock, net = step.clock, self.net
        self._recent.append((seconds, min(waited, seconds)))
        spent, spent_waiting = map(sum, zip(*self._recent, strict=True))
        reports = [
            objective.report(sums, net.mini_batch)
            for mini_batch in statistics[: net.subdivisions]
            for objective, sums in zip(self.objectives, mini_batch, strict=True)
        ]
        self.emit(
            Stepped(
                iteration=clock.iteration,
                max_batches=clock.max_batches,
                images=clock.seen,
                loss=loss,
                average_loss=self._remember(loss, step.rate, clock),
                rate=step.rate,
                size=list(step.size),
                seconds=max(seconds - waited, 0),
                waited_seconds=waited,
                images_per_second=clock.batches_per_step * clock.batch * len(self._recent) / spent,
                waiting_share=spent_waiting / spent,
                hours_left=clock.steps_left * spent / len(self._recent) / 3600,
                next_score=step.next_score,
                reports=list(filter(None, reports)),
            )
        )

    def _remember(self, loss: float, rate: float, clock: Clock) -> float:
        """Add the step to the history, and return the average loss."""
        record = self.record
        before = loss if record.average_loss is None else record.average_loss
        record.average_loss = 0.9 * before + 0.1 * loss
        spacing = clock.max_batches / _HISTORY_POINTS
        if not record.losses or clock.iteration >= record.losses[-1][0] + spacing:
            record.losses.append([clock.iteration, record.average_loss, rate])
        return record.average_loss
