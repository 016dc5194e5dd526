"""Saves a run's weights and state when they are due, and when a fault stops it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.model_record import ModelRecord, recording, write_record
from darknetpy.formats.training_state import Buffers, Record, read_state, write_checkpoint
from darknetpy.formats.weights import weights_chunks
from darknetpy.model.model import Model
from darknetpy.model.module import NetworkModule
from darknetpy.training.backup import Backup
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import Emit, Saved
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.tasks.score import Score

logger = logging.getLogger(__name__)

_SAME_SCORE = 0.005  # another device or number of threads moves a score by less


@dataclass
class Checkpoints:
    """Every replica must call the methods that save, but `save_best` and `save_alone`."""

    backup: Backup
    numbered: Milestones
    last: Milestones
    network: NetworkModule
    optimiser: Optimiser
    sync: SyncMode
    record: Record
    model_record: ModelRecord
    emit: Emit
    require_finite: Callable[[], None]  # raises on every replica if one has diverged

    def __post_init__(self) -> None:
        self.replicas, self.flat = self.sync.replicas, self.optimiser.flat
        self._keeps_earlier_best = False
        self._resumed_best = self.record.best_score
        self._saved_seen = self.network.seen
        self._seen_in: dict[str, int] = {}  # of each kind of file that this run has written
        self._spares: dict[str, Path] = {}  # by kind, where its usual file could not be replaced
        self._threshold: tuple[int, float | None] = -1, None  # of the weights that had seen so many

    def path(self, kind: str) -> Path:
        """Return where the latest save of this kind is."""
        return self._spares.get(kind) or self.backup.path(kind)

    def save_if_due(self, before: Clock, after: Clock, also_last: bool) -> None:
        milestones = self.numbered.crossed(before.iteration, after)
        also_last = also_last or bool(self.last.crossed(before.iteration, after))
        if milestones or also_last:
            self.require_finite()
        for milestone in milestones if self.replicas.leads else ():
            self._save(str(milestone), self.network.seen, self.network.stored_arrays())
        if also_last:
            self._save_resumable("last", self.record, self._gather(self.optimiser.state()))
            self._save_average()

    def save_final(self) -> None:
        self.require_finite()
        self._save_resumable("final", self.record, self._gather(self.optimiser.state()))

    def save_best(self, scored: NetworkModule | Model) -> None:
        if self._keeps_earlier_best:
            self.backup.keep_best()
        self._keeps_earlier_best = False
        record = replace(self.record)
        self._save("best", scored.seen, scored.stored_arrays(), (record, []))
        self.record.best_score = record.best_score  # even if the folder had to be made again

    def add_last_score(self) -> None:
        """`_final` is saved before it is scored. A run that goes on from it needs the score."""
        state = self.record, self._gather(self.optimiser.state())
        if self.replicas.leads:
            self._write("final", self.network.seen, self.network.stored_arrays(), state)

    def save_at_fault(self, clock: Clock, steps_ahead: list[int]) -> None:
        """Save `_last` when a replica cannot go on, at the step that all of them have reached.

        The file has their mean. So that a resumed run is the same run, the state has each one's
        own weights, and the steps by which it is ahead.
        """
        self.require_finite()
        self.network.seen = clock.seen
        if clock.seen == self._saved_seen:
            return
        state = self.optimiser.state()
        if clock.into_round or any(steps_ahead):
            state["weights"] = self.flat.in_file_order(self.flat.values)
            self.sync.end_round(self.flat)
        record = replace(self.record, into_round=clock.into_round, steps_ahead=steps_ahead)
        self._save_resumable("last", record, self._gather(state))

    def save_alone(self) -> None:
        """Save what the leader has, if it is sound, when the others cannot be reached.

        Under -sync weights this lacks the other replicas' state, so it is saved as `_rescue`.
        """
        if self.replicas.leads and self.network.seen != self._saved_seen and self.flat.is_finite():
            kind = "last" if self.sync.batches_per_step == 1 else "rescue"
            self._save_resumable(kind, self.record, [self.optimiser.state()])

    def note_threshold(self, seen: int, threshold: float | None) -> None:
        """Add the best threshold to the record of each file with the weights that were scored."""
        self._threshold = seen, threshold
        for kind, its_seen in self._seen_in.items():
            if its_seen == seen and kind != "ema" and self.path(kind).is_file():
                write_record(self.path(kind), self._model_record(seen))

    def take_over_best(self) -> None:
        """Take the best score from `_best`'s own state, which is written after `_last`'s."""
        best = self.backup.path("best")
        if not best.is_file():
            self.record.best_score = None  # so that the next score makes the file
            return
        state = read_state(best)
        scores = [self.record.best_score, state[0].best_score if state else None]
        self.record.best_score = max((score for score in scores if score is not None), default=None)
        self._keeps_earlier_best = self.record.best_score is None

    def rate_earlier_best(self, now: Score | None, seen: int, score_name: str) -> list[str]:
        """Make this the score to beat, and return the plan's line if it is not the stored one."""
        record, stored, resumed = self.record, self.record.best_score, self._resumed_best
        if now is None:
            self._keeps_earlier_best = True
            return []
        record.best_score = now.score
        if stored is not None and abs(now.score - stored) <= _SAME_SCORE:
            return []
        self._keeps_earlier_best = True
        if resumed is not None and abs(now.score - resumed) <= _SAME_SCORE:
            return []  # an earlier resume has found this already
        # The earlier scores answer another question, and would mislead the chart and -patience.
        record.scores = [[seen // self.network.spec.net.batch, now.score, now.loss]]
        line = f"{self.backup.path('best')} now has a {score_name} of {now.score:.4f}"
        return [
            f"{line}, {'' if stored is None else f'not {stored:.4f}, '}which is the one to beat"
        ]

    def prepare_folder(self) -> None:
        """Make a deleted folder again. Its `_best` is gone, so the next score makes a new one."""
        if self.backup.remake_if_gone():
            self.record.best_score = None
            self._seen_in.clear()

    def _gather(self, state: Buffers) -> Sequence[Buffers]:
        return self.replicas.gather(state) if self.sync.batches_per_step > 1 else [state]

    def _save_resumable(self, kind: str, record: Record, buffers: Sequence[Buffers]) -> None:
        self._saved_seen = self.network.seen
        if self.replicas.leads:
            self._save(kind, self.network.seen, self.network.stored_arrays(), (record, buffers))

    def _save_average(self) -> None:
        if not self.optimiser.averaging:
            return
        values = self.flat.values.clone()
        self.optimiser.copy_average_into(values)
        self.replicas.average(values[self.flat.learning])
        if self.replicas.leads:
            self._save("ema", self.network.seen, [self.flat.in_file_order(values)])

    def _save(
        self,
        kind: str,
        seen: int,
        arrays: Iterable[NDArray[np.float32]],
        state: tuple[Record, Sequence[Buffers]] | None = None,
    ) -> None:
        """A file is announced once it is there, since scripts wait for the line to open it."""
        self._write(kind, seen, arrays, state)
        iteration = seen // self.network.spec.net.batch
        self.emit(Saved(kind, os.fspath(self.path(kind)), iteration))

    def _write(
        self,
        kind: str,
        seen: int,
        arrays: Iterable[NDArray[np.float32]],
        state: tuple[Record, Sequence[Buffers]] | None,
    ) -> None:
        chunks, earlier = list(weights_chunks(seen, arrays)), self._spares.pop(kind, None)

        def write(path: Path) -> None:
            if not self._seen_in:
                self.backup.write_network(self.model_record)
            with recording(path, chunks, self._model_record(seen)):
                if state:
                    write_checkpoint(path, chunks, *state)
                else:
                    with atomic_write(path) as file:
                        file.writelines(chunks)

        try:
            write(self.path(kind))
        except DarknetError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                self.prepare_folder()
                write(self.path(kind))
            elif isinstance(error.__cause__, PermissionError) and self.path(kind).is_file():
                # On Windows, a file that another program has open cannot be replaced.
                spare = self.backup.path(f"{kind}_{seen // self.network.spec.net.batch}")
                write(spare)
                logger.warning("%s is in use, so this save is %s.", self.path(kind), spare)
                self._spares[kind] = spare
            else:
                raise
        if earlier and earlier != self.path(kind):
            self.backup.remove(earlier)
        self._seen_in[kind] = seen

    def _model_record(self, seen: int) -> ModelRecord:
        scored, threshold = self._threshold
        return replace(self.model_record, best_thresh=threshold if seen == scored else None)
