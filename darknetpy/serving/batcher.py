"""Decodes the service's images on threads, and runs those that are ready as one batch."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels, decode_image
from darknetpy.evaluation.batches import in_shrinking_batches
from darknetpy.machine import compute_threads, return_freed_memory

if TYPE_CHECKING:
    from darknetpy.infer.predict import RawDetections

    Predict = Callable[[Sequence[Pixels], float, float], list[RawDetections]]

MAX_BATCH = 8
_DECODED_PIXELS = 1 << 27  # the most that wait decoded, so that large photos cannot fill the memory
_IDLE = 2.0  # seconds without work, after which freed memory goes back to the system
_PREVIEW_SIDE = 1920


@dataclass(eq=False)
class _Job:
    pixels: int
    limits: tuple[float, float]  # the threshold, and that of NMS
    result: Future[RawDetections] = field(default_factory=Future)


class Batcher:
    """Nothing waits for a batch to fill: it holds what came while the last one ran."""

    def __init__(
        self, predict: Predict, channels: int, warm_up: Callable[[int], int] = lambda most: most
    ) -> None:
        """`warm_up` takes the largest batch that we would like, and returns the largest that fits.

        It runs first, on the thread that will run the model, since cuDNN's choices are a thread's.
        """
        self._predict, self._channels = predict, channels
        self._decoders = ThreadPoolExecutor(compute_threads(), "decoder")
        self._lock = threading.Lock()
        self._has_work, self._has_room = (threading.Condition(self._lock) for _ in range(2))
        self._ready: dict[_Job, Pixels] = {}  # in order of arrival
        self._pixels = 0
        self._closed = False
        self._is_tidy = True
        self._runner = ThreadPoolExecutor(1, "batcher")
        self._largest_batch = self._runner.submit(warm_up, MAX_BATCH).result()
        self._running = self._runner.submit(self._run)

    def submit(
        self, content: bytes, pixels: int, thresh: float, nms: float
    ) -> Future[RawDetections]:
        """`content` is an image file of so many pixels. A bad one gives a DarknetError."""
        job = _Job(pixels, (thresh, nms))
        job.result.set_running_or_notify_cancel()
        self._decoders.submit(self._decode, job, content)
        return job.result

    def preview(self, content: bytes, pixels: int) -> Future[bytes]:
        """Return a JPEG of the image as it is decoded for the model, at a screen's size."""
        return self._decoders.submit(self._preview, content, pixels)

    def note_upload(self) -> None:
        """Even an upload that is refused leaves freed memory behind."""
        self._is_tidy = False

    def close(self) -> None:
        """Finish what was submitted."""
        self._decoders.shutdown()
        with self._lock:
            self._closed = True
            self._has_work.notify()
        self._runner.shutdown()
        self._running.result()

    def _preview(self, content: bytes, pixels: int) -> bytes:
        self._reserve(pixels)
        try:
            rgb = decode_image(content, "an upload", 3, _PREVIEW_SIDE)
            if (scale := _PREVIEW_SIDE / max(rgb.shape)) < 1:
                size = [max(round(side * scale), 1) for side in rgb.shape[1::-1]]
                rgb = np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA))
            return cv2.imencode(".jpg", rgb[..., ::-1])[1].tobytes()
        finally:
            self._free(pixels)

    def _decode(self, job: _Job, content: bytes) -> None:
        self._reserve(job.pixels)
        try:
            image = decode_image(content, "an upload", self._channels)
        except Exception as error:
            self._free(job.pixels)
            job.result.set_exception(error)
            return
        with self._lock:
            self._ready[job] = image
            self._has_work.notify()

    def _run(self) -> None:
        while batch := self._next_batch():
            self._run_batch(batch)
            pixels = sum(job.pixels for job in batch)
            batch.clear()
            self._free(pixels)

    def _next_batch(self) -> dict[_Job, Pixels]:
        """Take the oldest job, and those that share its thresholds."""
        with self._lock:
            while not self._has_work.wait_for(lambda: self._ready or self._closed, _IDLE):
                if not self._is_tidy:
                    self._is_tidy = True
                    gc.collect()  # a refusal's traceback holds its upload in a cycle
                    return_freed_memory()
            jobs = list(self._ready)
            alike = [job for job in jobs if job.limits == jobs[0].limits]
            return {job: self._ready.pop(job) for job in alike[: self._largest_batch]}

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

    def _reserve(self, pixels: int) -> None:
        with self._lock:
            while self._pixels and self._pixels + pixels > _DECODED_PIXELS:
                self._has_room.wait()
            self._pixels += pixels

    def _free(self, pixels: int) -> None:
        with self._lock:
            self._pixels -= pixels
            self._is_tidy = False
            self._has_room.notify_all()
