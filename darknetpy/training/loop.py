"""The order of events in a run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from darknetpy.data.stream import Batch
from darknetpy.errors import DarknetError
from darknetpy.model.module import NetworkModule
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.length import RunLength
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.progress import Diverged, Progress
from darknetpy.training.scoring import Scoring
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.recipes import Recipe
from darknetpy.training.step.step import Step


class _Report(NamedTuple):
    """What each replica tells the others between rounds."""

    steps: int  # of the round, that it has behind it
    fault: str  # why it could not load the next batch
    stop: bool
    end: int  # the run's last iteration, as the leader proposes


@dataclass
class Loop:
    batches: Iterator[Batch]
    recipe: Recipe
    step: Step
    sync: SyncMode
    network: NetworkModule
    weights: FlatWeights
    length: RunLength
    progress: Progress
    checkpoints: Checkpoints
    scoring: Scoring
    link: LauncherLink
    steps_ahead: list[int]  # of the clock, for each replica, if a fault cut the last round short

    def run(self, clock: Clock) -> Clock:
        """Train until the clock is finished or the run is asked to stop. A fault saves first."""
        try:
            return self._run_rounds(clock)
        except Diverged:
            raise
        except Exception:
            with suppress(Exception):  # the first fault is the one to report
                if self.step.is_whole and self.progress.is_sound():
                    self.checkpoints.save_alone()
            raise

    def _run_rounds(self, clock: Clock) -> Clock:
        """Saving, scoring and stopping happen only between rounds, when the replicas are equal."""
        scoring, checkpoints, stop = self.scoring, self.checkpoints, False
        if not any(self.steps_ahead):  # the run may have been stopped just before a score
            clock, stop = self._score_if_due(clock)
        while not clock.finished and not stop:
            before = clock.at_round_start()
            clock, stop = self._round(clock)
            # Before scoring, so that scoring cannot lose work.
            checkpoints.save_if_due(before, clock, also_last=stop or scoring.is_due(clock))
            if not stop:
                clock, stop = self._score_if_due(clock)
        if clock.finished:
            checkpoints.save_final()
            scoring.finish(clock)
        return clock

    def _round(self, start: Clock) -> tuple[Clock, bool]:
        """Take the round's steps and average. Return the clock, and whether to stop."""
        ahead, self.steps_ahead = self.steps_ahead, []
        steps, fault = self._steps(start, ahead[self.sync.replicas.rank] if ahead else 0)
        reports = self._exchange(start.advance(steps), steps, fault)
        fewest = min(report.steps for report in reports)
        clock = start.advance(fewest)
        self.progress.end_round(start.advance(max(ahead, default=0)), clock)
        if fault := next((report.fault for report in reports if report.fault), ""):
            self.checkpoints.save_at_fault(clock, [report.steps - fewest for report in reports])
            self.sync.replicas.barrier()
            raise DarknetError(fault)
        self.sync.end_round(self.weights)
        self.network.seen = clock.seen  # even if this replica had no step left
        return self._follow(clock, reports)

    def _steps(self, start: Clock, taken: int) -> tuple[int, str]:
        """Step to the round's end. Return how far this replica got, and why if not all the way."""
        for number in range(taken, start.steps_in_round):
            self.progress.begin_step()
            batch, fault = self._next_batch()
            # Replicas that share a step must all have their part of it.
            if self.sync.exchanges_gradients and self.sync.replicas.any(batch is None):
                batch = None
            if batch is None:
                return number, fault
            before, after = start.advance(number), start.advance(number + 1)
            rate = self.recipe.rate(after.iteration)
            statistics = self.step(batch, before, rate)
            size = batch.images.shape[2], batch.images.shape[1]
            self.progress.end_step(statistics, after, rate, size, self.scoring.next_due(after))
        return max(start.steps_in_round, taken), ""

    def _next_batch(self) -> tuple[Batch | None, str]:
        try:
            with self.link.waiting_for_data():
                return next(self.batches), ""
        except DarknetError as error:
            return None, str(error)
        finally:
            self.progress.got_data()

    def _score_if_due(self, clock: Clock) -> tuple[Clock, bool]:
        if not self.scoring.score_if_due(clock):
            return clock, False
        return self._follow(clock, self._exchange(clock))

    def _exchange(self, clock: Clock, steps: int = 0, fault: str = "") -> list[_Report]:
        replicas = self.sync.replicas
        end = self.length.propose(clock) if replicas.leads else 0
        own = _Report(steps, fault, self.link.stop_requested, end)
        return [_Report(*report) for report in replicas.all_gather(own)]

    def _follow(self, clock: Clock, reports: list[_Report]) -> tuple[Clock, bool]:
        clock = self.length.follow(clock, reports[0].end)
        return clock, any(report.stop for report in reports) and not clock.finished
