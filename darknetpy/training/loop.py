"""The order of events in a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from darknetpy.data.stream import Batch
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock
from darknetpy.training.progress import Progress
from darknetpy.training.scoring import Scoring
from darknetpy.training.step.step import Step


@dataclass
class Loop:
    batches: Iterator[Batch]
    rate: Callable[[int], float]  # of an iteration
    step: Step
    progress: Progress
    checkpoints: Checkpoints
    scoring: Scoring | None

    def run(self, clock: Clock) -> Clock:
        """Train until the clock is finished or the run is asked to stop.

        Saving, scoring and stopping happen only between rounds, when the replicas are equal.
        """
        scoring, stop = self.scoring, False
        if scoring and scoring.is_due(clock):  # the run was stopped just before a score
            scoring.score(clock)
        while not clock.finished and not stop:
            before = clock
            for _ in range(clock.steps_in_round):
                clock = self._step(clock)
            self._make_replicas_equal(clock)
            stop = self.progress.stop_agreed and not clock.finished
            score_due = scoring is not None and scoring.is_due(clock)
            # Before scoring, so that scoring cannot lose work.
            self.checkpoints.save_due(before, clock, stop or (score_due and not clock.finished))
            if clock.finished:
                self.checkpoints.save_final()
            if scoring and not stop:
                stop = score_due and scoring.score(clock)
                scoring.collect(until_done=clock.finished)
        if scoring and clock.finished:
            self.checkpoints.add_last_score()
        return clock

    def _step(self, before: Clock) -> Clock:
        self.progress.begin_step()
        batch = next(self.batches)
        self.progress.got_data()
        after = before.advance()
        rate = self.rate(after.iteration)
        statistics = self.step(batch, before, rate)
        size = batch.images.shape[2], batch.images.shape[1]
        next_score = self.scoring.next_iteration() if self.scoring else None
        self.progress.end_step(statistics, after, rate, size, next_score)
        return after

    def _make_replicas_equal(self, clock: Clock) -> None:
        flat = self.step.flat
        if not self.step.split.exact:
            self.step.replicas.average(flat.values[flat.changing])
        # One sum finds any NaN or infinity, and every replica finds the same.
        if not flat.values[flat.changing].sum().isfinite():
            raise self.progress.diverged("weights", clock)
