"""Saves a run's weights and state when they are due, and when a fault stops it."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.training_state import Buffers, Record, read_state, write_checkpoint
from darknetpy.formats.weights import weights_chunks, write_weights
from darknetpy.model.module import Network
from darknetpy.training.backup import Backup
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import Emit, Saved
from darknetpy.training.step.step import Step

logger = logging.getLogger(__name__)


class Checkpoints:
    """Every replica must call the methods that save, but `save_best` and `save_alone`."""

    def __init__(
        self,
        backup: Backup,
        numbered: Milestones,
        last: Milestones,
        step: Step,
        record: Record,
        emit: Emit,
    ) -> None:
        self.backup, self.numbered, self.last = backup, numbered, last
        self.step, self.record, self.emit = step, record, emit
        self.network, self.optimiser, self.replicas = step.network, step.optimiser, step.replicas
        self._unrated_best = False
        self._saved_seen = self.network.seen

    def respect_earlier_best(self) -> None:
        """Take the best score from `_best`'s own state, which is written after `_last`'s."""
        best = self.backup.path("best")
        if not self.replicas.leads or not best.is_file():
            self.record.best_score = None  # so that the next score makes the file
            return
        state = read_state(best)
        scores = [self.record.best_score, state[0].best_score if state else None]
        self.record.best_score = max((s for s in scores if s is not None), default=None)
        self._unrated_best = self.record.best_score is None

    def is_due(self, before: Clock, after: Clock) -> bool:
        span = before.iteration, after.iteration
        return bool(self.numbered.crossed(*span) or self.last.crossed(*span))

    def save_due(self, before: Clock, after: Clock, also_last: bool) -> None:
        for milestone in self.numbered.crossed(before.iteration, after.iteration):
            if self.replicas.leads:
                self._save(str(milestone), self.network, self.network.save_weights)
        if also_last or self.last.crossed(before.iteration, after.iteration):
            self._save_resumable("last", self.record, self._gather(self.optimiser.state()))
            self._save_average()

    def save_final(self) -> None:
        self._save_resumable("final", self.record, self._gather(self.optimiser.state()))

    def save_best(self, network: Network) -> None:
        if self._unrated_best and self.backup.path("best").is_file():
            self._keep_copy(self.backup.path("best"), self.backup.path("best_before_resume"))
        self._unrated_best = False
        record = replace(self.record)
        self._save("best", network, _writer(network, record, []))
        self.record.best_score = record.best_score  # even if the folder had to be made again

    def add_last_score(self) -> None:
        """`_final` is saved before it is scored. A run that goes on from it needs the score."""
        buffers = self._gather(self.optimiser.state())
        if self.replicas.leads:
            self._write("final", _writer(self.network, self.record, buffers))

    def save_at_fault(self, clock: Clock) -> None:
        """Save `_last` between two steps. Inside a round, the state has each replica's weights."""
        if clock.seen == self._saved_seen:
            return
        state, flat = self.optimiser.state(), self.step.flat
        if clock.into_round:
            state["weights"] = flat.in_file_order(flat.values)
            self.step.sync.end_round(flat)
        record = replace(self.record, into_round=clock.into_round)
        if flat.is_finite():
            self._save_resumable("last", record, self._gather(state))

    def save_alone(self) -> None:
        """Save what the leader has, if it is sound, when the others cannot be reached.

        Replicas that average weights have more, so then the file does not replace `_last`.
        """
        step = self.step
        if not self.replicas.leads or self.network.seen == self._saved_seen or not step.is_whole:
            return
        if step.flat.is_finite():
            kind = "last" if step.sync.batches_per_step == 1 else "rescue"
            self._save_resumable(kind, self.record, [self.optimiser.state()])

    def prepare_folder(self) -> None:
        """Make a deleted folder again. Its `_best` is gone, so the next score makes a new one."""
        if self.backup.remake_if_gone():
            self.record.best_score = None

    def _gather(self, state: Buffers) -> Sequence[Buffers]:
        return self.replicas.gather(state) if self.step.sync.batches_per_step > 1 else [state]

    def _save_resumable(self, kind: str, record: Record, buffers: Sequence[Buffers]) -> None:
        self._saved_seen = self.network.seen
        if self.replicas.leads:
            self._save(kind, self.network, _writer(self.network, record, buffers))

    def _save_average(self) -> None:
        if not self.optimiser.averaging:
            return
        flat = self.optimiser.flat
        values = flat.values.clone()
        self.optimiser.copy_average_into(values)
        self.replicas.average(values[flat.learning])
        if self.replicas.leads:
            arrays, seen = [flat.in_file_order(values)], self.network.seen
            self._save("ema", self.network, lambda path: write_weights(path, seen, arrays))

    def _save(self, kind: str, network: Network, write: Callable[[Path], None]) -> None:
        """A file is announced once it is there, since scripts wait for the line to open it."""
        self._write(kind, write)
        iteration = network.seen // network.spec.net.batch
        self.emit(Saved(kind, os.fspath(self.backup.path(kind)), iteration))

    def _write(self, kind: str, write: Callable[[Path], None]) -> None:
        try:
            write(self.backup.path(kind))
        except DarknetError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
            self.prepare_folder()
            write(self.backup.path(kind))

    @staticmethod
    def _keep_copy(path: Path, copy: Path) -> None:
        with atomic_write(copy) as target, path.open("rb") as source:
            shutil.copyfileobj(source, target)
        logger.warning("The score of the earlier %s is unknown, so it is kept as %s.", path, copy)


def _writer(network: Network, record: Record, buffers: Sequence[Buffers]) -> Callable[[Path], None]:
    chunks = list(weights_chunks(network.seen, network.stored_arrays()))
    return lambda path: write_checkpoint(path, chunks, record, buffers)
