"""Turns each step's sums into the loss, the speed and the history, alike on every replica."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import Record
from darknetpy.training.clock import Clock
from darknetpy.training.events import Emit, Stepped
from darknetpy.training.step.step import Step

_RECENT_STEPS = 50
_HISTORY_POINTS = 2000  # more than a chart has pixels, and no burden on a checkpoint


class Diverged(DarknetError):
    """The loss or the weights are no longer finite, so nothing more may be saved."""


class _Launched(NamedTuple):
    """A step whose sums may still be on their way from the device."""

    sums: Tensor  # the heads' statistics, then the sum of the weights
    arrived: Any  # a CUDA event, or None
    shape: torch.Size  # of the statistics
    clock: Clock
    rate: float
    size: tuple[int, int]
    next_score: int | None
    began: float
    waited: float

    def read(self) -> Tensor:
        if self.arrived is not None:
            self.arrived.synchronize()
        return self.sums


class Progress:
    """Reports each step. With `late`, only once the next is launched, so a GPU never runs dry."""

    def __init__(self, step: Step, record: Record, emit: Emit, advice: str, late: bool) -> None:
        """`advice` is for a run that diverges."""
        self.objectives, self.split = step.network.spec.objectives, step.split
        self.flat, self.replicas = step.flat, step.replicas
        self.record, self.emit, self.advice, self.late = record, emit, advice, late
        self._unread: _Launched | None = None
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
        """Record a step. Every replica must call this, and it may raise as `catch_up` does."""
        # One sum finds any NaN or infinity.
        weights = self.flat.values[self.flat.changing].sum()
        sums = torch.cat([statistics.flatten(), weights[None]]).to("cpu", non_blocking=True)
        arrived = None
        if statistics.is_cuda:
            arrived = torch.cuda.current_stream(statistics.device).record_event()
        self.catch_up()
        times = self._began, self._loaded - self._began
        self._unread = _Launched(
            sums, arrived, statistics.shape, clock, rate, size, next_score, *times
        )
        if not self.late:
            self.catch_up()

    def catch_up(self) -> None:
        """Read and report the latest step. Raises on every replica if one of them has diverged."""
        if not (step := self._unread):
            return
        waits = torch.zeros(self.replicas.count)
        waits[self.replicas.rank] = step.waited
        sums = self.replicas.all_reduce(torch.cat([waits, step.read()]))
        self._unread = None
        statistics = sums[len(waits) : -1].view(step.shape)
        costs = [one.cost(statistics[:, i]).sum() for i, one in enumerate(self.objectives)]
        loss = float(sum(costs)) / len(costs) / (step.clock.batches_per_step * step.clock.batch)
        for what, value in ("loss", loss), ("weights", float(sums[-1])):
            if not math.isfinite(value):
                raise Diverged(
                    f"training diverged: the {what} became NaN or infinite at iteration "
                    f"{step.clock.iteration}. These weights were not saved, and earlier "
                    f"checkpoints are whole. To go on, {self.advice}"
                )
        if self.replicas.leads:
            self._report(step, statistics, loss, float(sums[: len(waits)].max()))

    def is_sound(self) -> bool:
        """Whether the step that is still unread, if any, stayed finite on this replica."""
        return self._unread is None or bool(self._unread.read().isfinite().all())

    def _report(self, step: _Launched, statistics: Tensor, loss: float, waited: float) -> None:
        clock, net, now = step.clock, self.split.net, time.perf_counter()
        seconds, self._last_read = now - max(step.began, self._last_read), now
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
