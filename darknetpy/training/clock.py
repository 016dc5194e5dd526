"""One counter, the images that all replicas have consumed, and the milestones that it crosses."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Clock:
    seen: int
    batch: int
    max_batches: int
    batches_per_step: int = 1  # the cfg batches in one step of all replicas
    sync_every: int = 1  # the steps in a round
    into_round: int = 0  # how many of them have been taken

    @property
    def iteration(self) -> int:
        return self.seen // self.batch

    @property
    def finished(self) -> bool:
        return self.iteration >= self.max_batches

    @property
    def steps_left(self) -> int:
        return max(-((self.iteration - self.max_batches) // self.batches_per_step), 0)

    @property
    def steps_in_round(self) -> int:
        """The steps that are left in this round."""
        return min(self.sync_every - self.into_round, self.steps_left)

    def advance(self, steps: int = 1) -> Clock:
        seen = self.seen + steps * self.batches_per_step * self.batch
        return replace(self, seen=seen, into_round=(self.into_round + steps) % self.sync_every)

    def at_round_start(self) -> Clock:
        return self.advance(-self.into_round)


@dataclass(frozen=True)
class Milestones:
    """The iterations first, first + every, and so on."""

    first: int
    every: int

    def crossed(self, since: int, clock: Clock) -> range:
        """Return those after `since` that the clock has reached. Replicas skip iterations."""
        return range(
            self.next_after(since), min(clock.iteration, clock.max_batches) + 1, self.every
        )

    def next_after(self, iteration: int) -> int:
        return self.first + max((iteration - self.first) // self.every + 1, 0) * self.every
