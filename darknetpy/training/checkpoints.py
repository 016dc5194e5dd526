"""The files in `backup`. Only the leading replica touches them, so no disk need be shared."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, remove_leftovers
from darknetpy.formats.training_state import Buffers, Record, read_state, write_checkpoint
from darknetpy.formats.weights import weights_chunks, write_weights
from darknetpy.model.network import Network
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import Emit, Saved
from darknetpy.training.step.step import Step

logger = logging.getLogger(__name__)


class Backup:
    """The folder, and the names of one cfg's files in it."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name

    def path(self, kind: str) -> Path:
        return self.folder / f"{self.name}_{kind}.weights"

    def claim(self) -> None:
        """Create the folder, try it, and keep other runs of this name out until we exit."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.folder / f".{self.name}.lock")
            self._lock.acquire(timeout=2)  # a run that was just killed may still be dying
            remove_leftovers(self.folder, f"{self.name}_")
            probe = self.folder / f".{self.name}.probe"
            with atomic_write(probe) as file:
                file.write(bytes(4096))
            probe.unlink()
        except Timeout:
            raise DarknetError(
                f"another run has locked this folder for {self.name}_*.weights: stop that run, "
                "or give this one another `backup` in its .data file",
                self.folder,
            ) from None
        except OSError as error:
            raise DarknetError(
                f"the backup folder cannot be written ({error.strerror}): "
                "set `backup` in the .data file to a writable folder",
                self.folder,
            ) from error


class Checkpoints:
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
        self.network, self.optimiser, self.replicas = step.network, step.optimiser, step.replicas
        self.record, self.emit = record, emit
        self._own_momentum = not step.split.exact
        self._unrated_best = False

    def respect_earlier_best(self) -> None:
        """On a resume. `_best` is written after `_last`, so its own state has the newer score."""
        best = self.backup.path("best")
        if not self.replicas.leads or not best.is_file():
            return
        state = read_state(best)
        scores = [self.record.best_score, state[0].best_score if state else None]
        self.record.best_score = max((s for s in scores if s is not None), default=None)
        self._unrated_best = self.record.best_score is None

    def save_due(self, before: Clock, after: Clock, also_last: bool) -> None:
        """Every replica must call this, `save_final` and `add_last_score`."""
        for milestone in self.numbered.crossed(before.iteration, after.iteration):
            if self.replicas.leads:
                with self._saving(str(milestone), self.network) as path:
                    self.network.save_weights(path)
        if also_last or self.last.crossed(before.iteration, after.iteration):
            self._save_resumable("last")
            self._save_average()

    def save_final(self) -> None:
        self._save_resumable("final")

    def save_best(self, network: Network) -> None:
        if self._unrated_best:
            self._unrated_best = False
            self._keep_copy(self.backup.path("best"), self.backup.path("best_before_resume"))
        with self._saving("best", network) as path:
            write_checkpoint(path, _chunks(network), self.record, [])

    def add_last_score(self) -> None:
        """`_final` is saved before it is scored. A run that goes on from it needs the score."""
        buffers = self._gather_buffers()
        if self.replicas.leads:
            write_checkpoint(self.backup.path("final"), _chunks(self.network), self.record, buffers)

    def _gather_buffers(self) -> Sequence[Buffers]:
        if self._own_momentum:
            return self.replicas.gather(self.optimiser.state())
        return [self.optimiser.state()] if self.replicas.leads else []

    def _save_resumable(self, kind: str) -> None:
        buffers = self._gather_buffers()
        if self.replicas.leads:
            with self._saving(kind, self.network) as path:
                write_checkpoint(path, _chunks(self.network), self.record, buffers)

    def _save_average(self) -> None:
        if not self.optimiser.averaging:
            return
        flat = self.optimiser.flat
        values = flat.values.clone()
        self.optimiser.copy_average_into(values)
        self.replicas.average(values[flat.learning])
        if self.replicas.leads:
            with self._saving("ema", self.network) as path:
                write_weights(path, self.network.seen, [flat.in_file_order(values)])

    @contextmanager
    def _saving(self, kind: str, network: Network) -> Iterator[Path]:
        """A file is announced once it is there, since scripts wait for the line to open it."""
        path = self.backup.path(kind)
        yield path
        self.emit(Saved(kind, os.fspath(path), network.seen // network.spec.net.batch))

    @staticmethod
    def _keep_copy(path: Path, copy: Path) -> None:
        with atomic_write(copy) as target, path.open("rb") as source:
            shutil.copyfileobj(source, target)
        logger.warning("The score of the earlier %s is unknown, so it is kept as %s.", path, copy)


def _chunks(network: Network) -> list[bytes]:
    return list(weights_chunks(network.seen, network.stored_arrays()))
