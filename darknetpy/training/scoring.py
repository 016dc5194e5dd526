"""`-map`: scores the weights between rounds, and never costs the run."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

import numpy as np
import torch

from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import default_batch
from darknetpy.model.module import Network
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import Scored
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.memory.budget import release_cached
from darknetpy.training.parallel.replicas import Arrays
from darknetpy.training.step.step import Step
from darknetpy.training.tasks.task import Task

logger = logging.getLogger(__name__)


class _Stopped(Exception):
    """Ends an evaluation early. A resumed run makes up for it."""


class Scoring:
    """Scores the live weights, with the images shared out among the replicas."""

    def __init__(
        self,
        task: Task,
        due: Milestones,
        step: Step,
        checkpoints: Checkpoints,
        link: LauncherLink,
    ) -> None:
        self.task, self.due, self.network = task, due, step.network
        self.replicas, self.checkpoints, self.link = step.replicas, checkpoints, link
        self._release_graph = step.learner.graph_runner.release
        self._mini_batch = max((part.images for part in step.parts), default=1)
        self.record = checkpoints.record
        self._started_up_to = self.record.scored_up_to

    def is_due(self, clock: Clock) -> bool:
        if clock.iteration <= self._started_up_to or (clock.into_round and not clock.finished):
            return False
        return clock.finished or bool(self.due.crossed(self._started_up_to, clock.iteration))

    def next_iteration(self) -> int:
        return self.due.next_after(self._started_up_to)

    def probe_memory(self) -> None:
        """Measure one batch. Unlike in `score`, a fault here is raised."""
        self._measure(self.network, self._first_batch(self.network), self.link.beat)

    def score(self, clock: Clock) -> bool:
        """Score, on every replica at once. Return whether the run was asked to stop meanwhile."""
        self._started_up_to = clock.iteration
        self.replicas.barrier()  # a crash here must not cut the leader's save short
        self._release_graph()  # scoring takes the place of its activations
        share, trouble = self._attempt(self.network, self.replicas.share_of(self._images))
        troubles = [one for one in self.replicas.all_gather(trouble) if one]
        shares = [] if troubles else self.replicas.gather(share)
        if self.replicas.leads:
            self._conclude(self.network, shares, troubles)
        return self.replicas.any(self.link.stop_requested)

    def collect(self, until_done: bool = False) -> None:
        """Report a score that was made in the background. Every replica must call this."""

    @property
    def _images(self) -> int:
        return self.task.validation_images

    def _batch(self, network: Network) -> int:
        """Return the images to score at once: at most a training mini-batch, which did fit."""
        return min(default_batch(network.device), self._mini_batch)

    def _first_batch(self, network: Network) -> range:
        return range(min(self._batch(network), self._images))

    def _measure(self, network: Network, indices: range, on_image: Callable[[], None]) -> Arrays:
        was_training = network.training
        release_cached(network.device)
        try:
            return self.task.measure(network.eval(), indices, self._batch(network), on_image)
        finally:
            network.train(was_training)
            release_cached(network.device)

    def _attempt(self, network: Network, indices: range) -> tuple[Arrays, str]:
        """Return the measurements, or else what went wrong."""
        try:
            return self._measure(network, indices, self._on_image), ""
        except _Stopped:
            return {}, _Stopped.__name__
        except Exception as error:
            return {}, _summary(error)

    def _on_image(self) -> None:
        self.link.beat()
        if self.link.stop_requested:
            raise _Stopped

    def _conclude(self, network: Network, shares: list[Arrays], troubles: list[str]) -> None:
        if _Stopped.__name__ in troubles:
            return
        record, iteration = self.record, network.seen // network.spec.net.batch
        record.scored_up_to = iteration
        try:
            result = None if troubles else self.task.judge(shares)
        except Exception as error:
            result, troubles = None, [_summary(error)]
        if result is None:
            logger.warning(
                "The %s of iteration %d failed (%s). Training goes on.",
                self.task.score_name, iteration, troubles[0],
            )  # fmt: skip
            return
        self.checkpoints.prepare_folder()
        # As in Darknet, a tie goes to the newer weights.
        best = record.best_score = max(result.score, record.best_score or 0.0)
        record.scores.append([iteration, result.score, result.loss])
        score, loss, lines, details = result
        self.link.emit(Scored(iteration, score, loss, best, score >= best, lines, details))
        if score >= best:
            self.checkpoints.save_best(network)


class BackgroundScoring(Scoring):
    """`-map_device`: the leader scores a snapshot on another device while training goes on."""

    _snapshot: Network
    _pending: Future[tuple[Arrays, str]] | None = None
    _images_done = 0

    def use_device(self, device: torch.device) -> None:
        """Make the snapshot on this device. Only the leader calls this."""
        self._snapshot = Network(self.network.spec).to(device).eval()

    def probe_memory(self) -> None:
        if self.replicas.leads:
            self._take_snapshot()
            self._measure(self._snapshot, self._first_batch(self._snapshot), self.link.beat)

    def score(self, clock: Clock) -> bool:
        self.collect(until_done=True)
        self._started_up_to = clock.iteration
        if self.replicas.leads:
            self._take_snapshot()
            pending = self._pending = Future()

            def work() -> None:
                pending.set_result(self._attempt(self._snapshot, range(self._images)))

            threading.Thread(target=work, name="scorer", daemon=True).start()
        return self.replicas.any(self.link.stop_requested)

    def collect(self, until_done: bool = False) -> None:
        if until_done:
            self._wait_together()
        if self._pending and self._pending.done():
            (share, trouble), self._pending = self._pending.result(), None
            self._conclude(self._snapshot, [share], [trouble] if trouble else [])

    def _wait_together(self) -> None:
        """The scorer's progress counts as every replica's, for the watchdogs on other machines."""
        done_before = -1
        while True:
            busy = bool(self._pending and wait([self._pending], timeout=0.2).not_done)
            busy, done = self.replicas.all_gather([busy, self._images_done])[0]
            if not busy:
                return
            if done > done_before:
                done_before = done
                self.link.beat()

    def _on_image(self) -> None:
        self._images_done += 1  # no beat: that would hide a stalled training loop
        if self.link.stop_requested:
            raise _Stopped

    def _take_snapshot(self) -> None:
        self._snapshot.fill(np.concatenate([a.ravel() for a in self.network.stored_arrays()]))
        self._snapshot.seen = self.network.seen


def _summary(error: Exception) -> str:
    kind = "" if isinstance(error, DarknetError) else f"{type(error).__name__}: "
    return f"{kind}{error}".partition("\n")[0]
