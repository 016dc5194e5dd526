"""`-map`: scores the weights between rounds, and never costs the run."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import default_batch
from darknetpy.formats.training_state import Record
from darknetpy.formats.weights import read_weights
from darknetpy.model.devices import Device
from darknetpy.model.loading import model_from_weights
from darknetpy.model.model import Model
from darknetpy.model.module import NetworkModule
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import Scored
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.memory.budget import release_cached
from darknetpy.training.parallel.replicas import Arrays, Replicas
from darknetpy.training.tasks.score import Score
from darknetpy.training.tasks.task import Task

logger = logging.getLogger(__name__)


class _Stopped(Exception):
    """Ends an evaluation early. A resumed run makes up for it."""


class _Measured(NamedTuple):
    shares: list[Arrays]  # on the leader, one for each run of images
    trouble: str  # what went wrong instead


@dataclass
class Scoring:
    """Scores the weights where they lie, with the images shared out among the replicas.

    Every replica must call the public methods that score.
    """

    task: Task
    due: Milestones | None  # None in a run that does not score
    network: NetworkModule
    replicas: Replicas
    record: Record
    checkpoints: Checkpoints
    link: LauncherLink
    mini_batch: int  # the most images to score at once, since so many did fit in training
    release_memory: Callable[[], None]  # that of training's activations

    def __post_init__(self) -> None:
        self.seconds = 0.0  # that the latest score took
        self.blocked_seconds = 0.0  # for which training has waited for scores
        self._started_up_to = self.record.scored_up_to

    @property
    def images(self) -> int:
        """The images that a score takes."""
        return self.task.validation_images

    def is_due(self, clock: Clock) -> bool:
        """Whether to score before the next round. The score at the end is `finish`'s."""
        if not self.due or clock.into_round or clock.finished:
            return False
        return bool(self.due.crossed(self._started_up_to, clock))

    def lacks_score(self, clock: Clock) -> bool:
        return self.due is not None and clock.iteration > self._started_up_to

    def next_due(self, clock: Clock) -> int | None:
        if self.due is None:
            return None
        return min(self.due.next_after(self._started_up_to), clock.max_batches)

    def score_if_due(self, clock: Clock) -> bool:
        """Return whether a score was due."""
        if due := self.is_due(clock):
            began = time.monotonic()
            self._score(clock)
            self.blocked_seconds += time.monotonic() - began
        self._collect(until_done=False)
        return due

    def finish(self, clock: Clock) -> None:
        """Score `_final`, which has been saved, and add the score to its state."""
        if self.lacks_score(clock):
            self._score(clock)
        if self.due:
            self._collect(until_done=True)
            self.checkpoints.add_last_score()

    def rescore_best(self) -> list[str]:
        """Score an earlier `_best` on today's list and labels, and return the plan's line on it."""
        path = self.checkpoints.backup.path("best")
        if not (self.due and self.replicas.any(self.replicas.leads and path.is_file())):
            return []
        model, trouble = self._snapshot(), ""
        try:
            if self.replicas.leads:
                model = replace(
                    model_from_weights(model.spec, read_weights(path)), device=model.device
                )
        except DarknetError as error:
            trouble = error.message
        if self.replicas.any(bool(trouble)):
            measured = _Measured([], trouble)
        else:
            measured = self._measure_leaders(model)
        if not self.replicas.leads:
            return []
        score = self._judge(measured, str(path))
        return self.checkpoints.rate_earlier_best(score, model.seen, self.task.score_name)

    def probe_memory(self) -> None:
        """Measure one batch. Unlike in a real score, a fault here is raised."""
        model = self._snapshot()
        self._measure(model, range(min(self._batch(model), self.images)), self.link.beat)

    def _score(self, clock: Clock) -> None:
        self._started_up_to = clock.iteration
        self.replicas.barrier()  # a crash here must not cut the leader's save short
        self.release_memory()
        measured = self._measure_together(self._snapshot())
        if self.replicas.leads:
            self._conclude(self.network, measured)

    def _collect(self, until_done: bool) -> None:
        """Report a score that was made in the background."""

    def _snapshot(self) -> Model:
        return self.network.to_model(copy=False)

    def _batch(self, model: Model) -> int:
        return min(default_batch(model.device), self.mini_batch)

    def _measure_leaders(self, model: Model) -> _Measured:
        """Measure a model that only the leader has. Elsewhere `model` gives the shapes."""
        names = [
            (layer.index, array.name) for layer in model.spec.layers for array in layer.arrays()
        ]
        own = {f"{i}.{name}": model.arrays[i][name] for i, name in names if self.replicas.leads}
        sent = self.replicas.scatter([own] * self.replicas.count)
        arrays = tuple(
            {name: np.array(sent[f"{index}.{name}"]) for name in held}
            for index, held in enumerate(model.arrays)
        )
        return self._measure_together(replace(model, arrays=arrays))

    def _measure_together(self, model: Model) -> _Measured:
        own = self._attempt(model, self.replicas.share_of(self.images))
        troubles = list(filter(None, self.replicas.all_gather(own.trouble)))
        if troubles:
            return _Measured(
                [], _Stopped.__name__ if _Stopped.__name__ in troubles else troubles[0]
            )
        return _Measured(self.replicas.gather(own.shares[0]), "")

    def _measure(self, model: Model, indices: range, on_image: Callable[[], None]) -> Arrays:
        device = torch.device(str(model.device))
        release_cached(device)
        try:
            return self.task.measure(model, indices, self._batch(model), on_image)
        finally:
            release_cached(device)

    def _attempt(self, model: Model, indices: range) -> _Measured:
        began = time.monotonic()
        try:
            return _Measured([self._measure(model, indices, self._on_image)], "")
        except _Stopped:
            return _Measured([], _Stopped.__name__)
        except Exception as error:
            return _Measured([], _summary(error))
        finally:
            self.seconds = time.monotonic() - began

    def _on_image(self) -> None:
        self.link.beat()
        if self.link.stop_requested:
            raise _Stopped

    def _judge(self, measured: _Measured, subject: str) -> Score | None:
        try:
            if not (trouble := measured.trouble):
                return self.task.judge(measured.shares)
        except Exception as error:
            trouble = _summary(error)
        if trouble != _Stopped.__name__:
            logger.warning(
                "The %s of %s failed (%s). Training goes on.",
                self.task.score_name,
                subject,
                trouble,
            )
        return None

    def _conclude(self, scored: NetworkModule | Model, measured: _Measured) -> None:
        if measured.trouble == _Stopped.__name__:
            return
        record, iteration = self.record, scored.seen // scored.spec.net.batch
        record.scored_up_to = iteration
        if not (result := self._judge(measured, f"iteration {iteration}")):
            return
        self.checkpoints.prepare_folder()
        # As in Darknet, a tie goes to the newer weights.
        best = record.best_score = max(result.score, record.best_score or 0.0)
        record.scores.append([iteration, result.score, result.loss])
        score, loss, lines, details = result
        self.link.emit(Scored(iteration, score, loss, best, score >= best, lines, details))
        self.checkpoints.note_threshold(scored.seen, result.best_thresh)
        if score >= best:
            self.checkpoints.save_best(scored)


@dataclass
class BackgroundScoring(Scoring):
    """`-map_device`: the leader scores a copy on another device while training goes on."""

    device: Device | None  # only the leader has one

    def __post_init__(self) -> None:
        super().__post_init__()
        self._pending: tuple[Model, Future[_Measured]] | None = None
        self._images_done = 0

    def probe_memory(self) -> None:
        if self.replicas.leads:
            super().probe_memory()

    def _score(self, clock: Clock) -> None:
        self._collect(until_done=True)
        self._started_up_to = clock.iteration
        if self.replicas.leads:
            self._begin(self._snapshot())

    def _collect(self, until_done: bool) -> None:
        if until_done:
            self._wait_together()
        if self._pending and self._pending[1].done():
            (model, measured), self._pending = self._pending, None
            self._conclude(model, measured.result())

    def _snapshot(self) -> Model:
        return (
            replace(self.network.to_model(), device=self.device)
            if self.device
            else super()._snapshot()
        )

    def _measure_leaders(self, model: Model) -> _Measured:
        measured = self._begin(model) if self.replicas.leads else None
        self._wait_together()
        self._pending = None
        return measured.result() if measured else _Measured([], "")

    def _begin(self, model: Model) -> Future[_Measured]:
        measured: Future[_Measured] = Future()
        self._pending = model, measured

        def work() -> None:
            measured.set_result(self._attempt(model, range(self.images)))

        threading.Thread(target=work, name="scorer", daemon=True).start()
        return measured

    def _wait_together(self) -> None:
        """The scorer's progress counts as every replica's, for the watchdogs on other machines."""
        done_before = -1
        while True:
            busy = bool(self._pending and wait([self._pending[1]], timeout=0.2).not_done)
            busy, done = self.replicas.all_gather((busy, self._images_done))[0]
            if not busy:
                return
            if done > done_before:
                done_before = done
                self.link.beat()

    def _on_image(self) -> None:
        self._images_done += 1  # no beat: that would hide a stalled training loop
        if self.link.stop_requested:
            raise _Stopped


def _summary(error: Exception) -> str:
    kind = "" if isinstance(error, DarknetError) else f"{type(error).__name__}: "
    return f"{kind}{error}".partition("\n")[0]
