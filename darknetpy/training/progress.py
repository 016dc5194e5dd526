"""Turns each step's sums into the loss, the speed and the history, alike on every replica."""

from __future__ import annotations

import math
import time
from collections import deque

import torch
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import Record
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.clock import Clock
from darknetpy.training.events import Stepped
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.parallel.batch_split import BatchSplit
from darknetpy.training.parallel.replicas import Replicas

_RECENT_STEPS = 50
_HISTORY_POINTS = 2000  # more than a chart has pixels, and no burden on a checkpoint


class Progress:
    def __init__(
        self,
        spec: NetworkSpec,
        split: BatchSplit,
        replicas: Replicas,
        record: Record,
        link: LauncherLink,
    ) -> None:
        self.objectives, self.split, self.replicas = spec.objectives, split, replicas
        self.record, self.link = record, link
        self.stop_agreed = False
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_STEPS)
        self._began = self._loaded = time.perf_counter()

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
        """Every replica must call this. It raises on all of them if the loss is not finite."""
        waits = torch.zeros(self.replicas.count)
        waits[self.replicas.rank] = self._loaded - self._began
        stop = torch.tensor([float(self.link.stop_requested)])
        news = self.replicas.add_up(torch.cat([stop, waits, statistics.cpu().flatten()]))
        self.stop_agreed = bool(news[0])
        waited = float(news[1 : 1 + len(waits)].max())
        statistics = news[1 + len(waits) :].view(statistics.shape)

        costs = [one.cost(statistics[:, i]).sum() for i, one in enumerate(self.objectives)]
        images = clock.stride * clock.batch
        loss = float(sum(costs)) / len(costs) / images
        if not math.isfinite(loss):
            raise self.diverged("loss", clock)
        if not self.replicas.leads:
            return
        average_loss = self._remember(loss, rate, clock)
        seconds = time.perf_counter() - self._began
        self._recent.append((seconds, min(waited, seconds)))
        spent, spent_waiting = map(sum, zip(*self._recent, strict=True))
        net = self.split.net
        reports = [
            objective.report(sums, net.mini_batch)
            for mini_batch in statistics[: net.subdivisions]
            for objective, sums in zip(self.objectives, mini_batch, strict=True)
        ]
        self.link.emit(
            Stepped(
                iteration=clock.iteration,
                images=clock.seen,
                loss=loss,
                average_loss=average_loss,
                rate=rate,
                size=list(size),
                seconds=max(seconds - waited, 0),
                waited_seconds=waited,
                images_per_second=images * len(self._recent) / spent,
                waiting_share=spent_waiting / spent,
                hours_left=clock.steps_left * spent / len(self._recent) / 3600,
                next_score=next_score,
                reports=list(filter(None, reports)),
            )
        )

    def diverged(self, what: str, clock: Clock) -> DarknetError:
        advice = "lower learning_rate, or raise burn_in"
        if self.split.stride > 1:
            advice = f"try -lr_scale 1 or -sync exact, or {advice}"
        return DarknetError(
            f"training diverged: the {what} became NaN or infinite at iteration {clock.iteration}. "
            f"These weights were not saved, and earlier checkpoints are whole. To go on, {advice}"
        )

    def _remember(self, loss: float, rate: float, clock: Clock) -> float:
        record = self.record
        before = loss if record.average_loss is None else record.average_loss
        record.average_loss = 0.9 * before + 0.1 * loss
        spacing = clock.max_batches / _HISTORY_POINTS
        if not record.losses or clock.iteration >= record.losses[-1][0] + spacing:
            record.losses.append([clock.iteration, record.average_loss, rate])
        return record.average_loss
