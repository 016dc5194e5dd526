"""Where a run ends: at the cfg's max_batches, or as `-epochs`, `-time` and `-patience` say."""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from typing import NamedTuple

from darknetpy.formats.printable import counted
from darknetpy.formats.training_state import Record
from darknetpy.layers.net import Net
from darknetpy.training.clock import Clock
from darknetpy.training.options import TrainOptions
from darknetpy.training.scoring import Scoring
from darknetpy.training.step.recipes import Recipe

logger = logging.getLogger(__name__)

_LONGEST_START = 0.5  # of the time. A first start compiles kernels, which may take all of it.
_SPEED_WINDOW = 0.15  # of the time
_CLOSING_SECONDS = 1.0  # for the last save and the chart


def choose_length(record: Record, options: TrainOptions, net: Net) -> None:
    """Put `-time` or `-epochs` in the record. A resumed run keeps its own, like its recipe."""
    edited = record.cfg_max_batches not in (None, net.schedule.max_batches)
    record.cfg_max_batches = net.schedule.max_batches
    if options.time:
        record.time_limit, record.epochs = options.time, None
    elif options.epochs or edited:
        record.time_limit, record.epochs = None, options.epochs
        record.seconds_spent, record.max_batches = 0.0, 0


def is_over(record: Record, iteration: int, net: Net) -> bool:
    """Whether a run with this record has nothing left to train, as far as the record tells."""
    if record.time_limit:
        return record.seconds_spent >= record.time_limit
    return iteration >= (record.max_batches if record.epochs else net.schedule.max_batches)


def planned_end(record: Record, iteration: int, net: Net, training_images: int) -> int:
    """Return the last iteration. Under `-time` it is a placeholder until the speed is known."""
    if record.epochs:
        return math.ceil(record.epochs * training_images / net.batch)
    if not record.time_limit:
        return net.schedule.max_batches
    if is_over(record, iteration, net):
        return iteration
    return max(record.max_batches or net.schedule.max_batches, iteration + 1)


class _Mark(NamedTuple):
    seconds: float  # spent on anything but scoring
    iteration: int


class RunLength:
    """The leader proposes the end between rounds, and every replica then follows it."""

    def __init__(
        self, record: Record, recipe: Recipe, scoring: Scoring, patience: int | None
    ) -> None:
        self.record, self.recipe, self.scoring, self.patience = record, recipe, scoring, patience
        self._marks: deque[_Mark] = deque()
        self._began = self._spent_before = 0.0

    def start(self, clock: Clock, launched: float) -> None:
        """Start the time. `launched` is `time.monotonic()` when the command was given."""
        self._began = time.monotonic()
        if limit := self.record.time_limit:
            left = limit - self.record.seconds_spent
            start_up = min(self._began - launched, _LONGEST_START * left)
            self._spent_before = self.record.seconds_spent + start_up
            self._marks.append(_Mark(0, clock.iteration))

    def propose(self, clock: Clock) -> int:
        """Return the iteration at which the run should now end."""
        if self.is_out_of_patience() and not clock.finished:
            logger.info(
                "Stopping early: the last %s brought no better %s.",
                *(counted(self.patience or 0, "score"), self.scoring.task.score_name),
            )
            return clock.iteration
        limit = self.record.time_limit
        return self._end_in_time(clock, limit) if limit else clock.max_batches

    def follow(self, clock: Clock, end: int) -> Clock:
        """Fit the schedule to this end, and return the clock with it."""
        if end != clock.max_batches and self.record.time_limit:
            self.record.max_batches = end
            self.recipe.revise(end)
        return Clock(clock.seen, clock.batch, end, clock.batches_per_step, clock.sync_every)

    def is_out_of_patience(self) -> bool:
        """Scores during the warm-up do not count, since Darknet's recipe gives 0 until then."""
        scores = [row[1] for row in self.record.scores if row[0] >= self.recipe.warm_up]
        if not self.patience or len(scores) <= self.patience:
            return False
        return max(scores[-self.patience :]) <= max(scores[: -self.patience])

    def _end_in_time(self, clock: Clock, limit: float) -> int:
        elapsed, scoring = time.monotonic() - self._began, self.scoring
        self.record.seconds_spent = self._spent_before + elapsed
        pace = self._seconds_per_iteration(clock, elapsed - scoring.blocked_seconds, limit)
        # The first round is slow, so its pace counts only if the end cannot wait for another.
        can_wait = not clock.finished and self.record.seconds_spent < limit / 2
        if pace is None or (can_wait and not self._marks[0].seconds):
            return clock.max_batches
        # Until a score has been timed, take an image to cost half of what it does in training.
        last_score = scoring.seconds or scoring.images * pace / clock.batch / 2
        left = limit - self.record.seconds_spent - min(last_score + _CLOSING_SECONDS, limit / 2)
        left *= max(1 - scoring.blocked_seconds / elapsed, 0.5)  # further scores take their share
        steps = round(left / pace / clock.batches_per_step)
        if steps <= 0:
            self.record.seconds_spent = max(self.record.seconds_spent, limit)
        return clock.iteration + max(steps, 0) * clock.batches_per_step

    def _seconds_per_iteration(self, clock: Clock, seconds: float, limit: float) -> float | None:
        marks = self._marks
        if clock.iteration > marks[-1].iteration:
            marks.append(_Mark(seconds, clock.iteration))
        # The first round is slow, so it is dropped as soon as there is another.
        while len(marks) > 2 and (
            not marks[0].seconds or seconds - marks[1].seconds > _SPEED_WINDOW * limit
        ):
            marks.popleft()
        iterations = marks[-1].iteration - marks[0].iteration
        return (marks[-1].seconds - marks[0].seconds) / iterations if iterations else None
