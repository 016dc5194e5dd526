"""The order of events in a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from darknetpy.data.stream import Batch
from darknetpy.errors import DarknetError
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.progress import Diverged, Progress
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
    link: LauncherLink

    def run(self, clock: Clock) -> Clock:
        """Train until the clock is finished or the run is asked to stop. A fault saves first."""
        try:
            return self._run_rounds(clock)
        except Diverged:
            raise
        except Exception:
            with suppress(Exception):  # the first fault is the one to report
                if self.progress.is_sound():
                    self.checkpoints.save_alone()
            raise

    def _run_rounds(self, clock: Clock) -> Clock:
        """Saving, scoring and stopping happen only between rounds, when the replicas are equal."""
        scoring, checkpoints, stop = self.scoring, self.checkpoints, False
        if clock.finished:  # the run was stopped after its last step
            checkpoints.save_final()
        if scoring and scoring.is_due(clock):  # or just before a score
            scoring.score(clock)
        while not clock.finished and not stop:
            before = clock.at_round_start()
            for _ in range(clock.steps_in_round):
                clock = self._step(clock)
            self.step.sync.end_round(self.step.flat)
            stop = self.step.replicas.any(self.link.stop_requested) and not clock.finished
            score_due = scoring is not None and scoring.is_due(clock)
            if stop or score_due or clock.finished or checkpoints.is_due(before, clock):
                self.progress.catch_up()  # raises on every replica if one has diverged
                # Before scoring, so that scoring cannot lose work.
                checkpoints.save_due(before, clock, stop or (score_due and not clock.finished))
            if clock.finished:
                checkpoints.save_final()
            if scoring and not stop:
                stop = score_due and scoring.score(clock)
                scoring.collect()
        if scoring and clock.finished:
            scoring.collect(until_done=True)
            checkpoints.add_last_score()
        return clock

    def _step(self, before: Clock) -> Clock:
        self.progress.begin_step()
        batch = self._next_batch(before)
        after = before.advance()
        rate = self.rate(after.iteration)
        statistics = self.step(batch, before, rate)
        size = batch.images.shape[2], batch.images.shape[1]
        next_score = self.scoring.next_iteration() if self.scoring else None
        self.progress.end_step(statistics, after, rate, size, next_score)
        return after

    def _next_batch(self, clock: Clock) -> Batch:
        """Return the next batch. If any replica cannot load one, all save and raise its error."""
        fault, replicas = "", self.step.replicas
        try:
            with self.link.waiting_for_data():
                batch = next(self.batches)
        except DarknetError as error:
            fault = str(error)
        self.progress.got_data()
        if not replicas.any(bool(fault)):
            return batch
        fault = next(filter(None, replicas.all_gather(fault)))
        self.progress.catch_up()
        self.checkpoints.save_at_fault(clock)
        replicas.barrier()
        raise DarknetError(fault)
