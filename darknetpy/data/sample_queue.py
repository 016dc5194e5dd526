"""Threads that write samples into batches, in the order in which the batches were submitted."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from darknetpy.ops.augment import Pixels, Truths

Fill = Callable[[Sequence[int], Pixels, Truths, bool], None]  # `Samples.fill`


class NativeQueue(Protocol):
    """`SampleQueue` of csrc/bind/sample_queue.h."""

    def submit(
        self, indices: Sequence[int], images: Pixels, truths: Truths, closing: bool, threads: int
    ) -> int: ...

    def work(self) -> None: ...

    def wait(self) -> None: ...

    def close(self) -> None: ...


class SampleQueue:
    """The reference of `NativeSampleQueue`: each thread calls `fill` for a share of each batch."""

    def __init__(self, fill: Fill, threads: int) -> None:
        self._fill, self._threads = fill, threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")
        self._pending: deque[list[Future[None]]] = deque()

    def submit(self, indices: Sequence[int], images: Pixels, truths: Truths, closing: bool) -> None:
        length = math.ceil(max(len(indices), 1) / self._threads)
        shares = (slice(start, start + length) for start in range(0, len(indices), length))
        self._pending.append(
            [
                self._pool.submit(self._fill, indices[s], images[s], truths[s], closing)
                for s in shares
            ]
        )

    def wait(self) -> None:
        """Wait for the oldest batch, and raise what its samples raised."""
        for share in self._pending.popleft():
            share.result()

    def close(self) -> None:
        """Drop the work that has not begun, and do not wait for the rest."""
        self._pool.shutdown(wait=False, cancel_futures=True)


class NativeSampleQueue:
    """Lends threads to the queue of csrc/bind/sample_queue.h, where they stay between batches.

    So a batch of cached images needs the interpreter lock only to be submitted and collected.
    """

    def __init__(self, queue: NativeQueue, threads: int) -> None:
        self._queue, self._threads = queue, threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")

    def submit(self, indices: Sequence[int], images: Pixels, truths: Truths, closing: bool) -> None:
        for _ in range(self._queue.submit(indices, images, truths, closing, self._threads)):
            self._pool.submit(self._queue.work)

    def wait(self) -> None:
        self._queue.wait()

    def close(self) -> None:
        self._queue.close()
        self._pool.shutdown(wait=False, cancel_futures=True)
