"""Decodes the service's images on threads, and runs those that are ready as one batch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from darknetpy.data.media.images import Pixels, decode_image
from darknetpy.evaluation.batches import in_shrinking_batches
from darknetpy.machine import compute_threads

if TYPE_CHECKING:
    from darknetpy.infer.predict import RawDetections

    Predict = Callable[[Sequence[Pixels], float, float], list[RawDetections]]

MAX_BATCH = 8
_DECODED_PIXELS = 1 << 27  # the most that wait decoded, so that large photos cannot fill the memory


@dataclass(eq=False)
class _Job:
    pixels: int
    limits: tuple[float, float]  # the threshold, and that of NMS
    result: Future[RawDetections] = field(default_factory=Future)


class Batcher:
    """Nothing waits for a batch to fill: it holds what came while the last one ran."""

    def __init__(self, predict: Predict, channels: int) -> None:
        self._predict, self._channels = predict, channels
        self._decoders = ThreadPoolExecutor(compute_threads(), "decoder")
        self._lock = threading.Lock()
        self._has_work, self._has_room = (threading.Condition(self._lock) for _ in range(2))
        self._ready: dict[_Job, Pixels] = {}  # in order of arrival
        self._pixels = 0
        self._closed = False
        self._runner = threading.Thread(target=self._run, name="batcher", daemon=True)
        self._runner.start()

    def submit(
        self, content: bytes, pixels: int, thresh: float, nms: float
    ) -> Future[RawDetections]:
        """`content` is an image file of so many pixels. A bad one gives a DarknetError."""
        job = _Job(pixels, (thresh, nms))
        job.result.set_running_or_notify_cancel()
        self._decoders.submit(self._decode, job, content)
        return job.result

    def close(self) -> None:
        """Finish what was submitted."""
        self._decoders.shutdown()
        with self._lock:
            self._closed = True
            self._has_work.notify()
        self._runner.join()

    def _decode(self, job: _Job, content: bytes) -> None:
        with self._lock:
            while self._pixels and self._pixels + job.pixels > _DECODED_PIXELS:
                self._has_room.wait()
            self._pixels += job.pixels
        try:
            image = decode_image(content, "an upload", self._channels)
        except Exception as error:
            self._free([job])
            job.result.set_exception(error)
            return
        with self._lock:
            self._ready[job] = image
            self._has_work.notify()

    def _run(self) -> None:
        while batch := self._next_batch():
            self._run_batch(batch)
            jobs = list(batch)
            batch.clear()
            self._free(jobs)

    def _next_batch(self) -> dict[_Job, Pixels]:
        """Take the oldest job, and those that share its thresholds."""
        with self._lock:
            self._has_work.wait_for(lambda: self._ready or self._closed)
            jobs = list(self._ready)
            alike = [job for job in jobs if job.limits == jobs[0].limits]
            return {job: self._ready.pop(job) for job in alike[:MAX_BATCH]}

    def _run_batch(self, batch: dict[_Job, Pixels]) -> None:
        limits = next(iter(batch)).limits
        try:
            results = list(
                in_shrinking_batches(
                    lambda images: self._predict(images, *limits), batch.values(), len(batch)
                )
            )
        except Exception as error:  # the service must outlive it
            for job in batch:
                job.result.set_exception(RuntimeError(f"{type(error).__name__}: {error}"))
        else:
            for job, found in zip(batch, results, strict=True):
                job.result.set_result(found)

    def _free(self, jobs: list[_Job]) -> None:
        with self._lock:
            self._pixels -= sum(job.pixels for job in jobs)
            self._has_room.notify_all()
