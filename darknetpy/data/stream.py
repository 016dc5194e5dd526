"""Samples gathered into batches, loaded ahead."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.data.augment.sources import Sources
from darknetpy.data.sample_queue import NativeSampleQueue, SampleQueue

BATCHES_AHEAD = 2


class Samples(Protocol):
    """An endless list of training samples. Sizes are width and height."""

    truth_shape: tuple[int, ...]
    sources: Sources

    def size_at(self, iteration: int, max_batches: int | None = None) -> tuple[int, int]:
        """Return the size after so many iterations. `max_batches` replaces the cfg's."""

    def sizes(self) -> list[tuple[int, int]]: ...

    def sample(
        self, index: int, size: tuple[int, int], closing: bool = False
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Pixels, and truths that may be shorter than `truth_shape` along the first axis."""

    def fill(
        self,
        indices: Sequence[int],
        images: NDArray[np.uint8],
        truths: NDArray[np.float32],
        closing: bool = False,
    ) -> None:
        """Write these samples into a batch's arrays, padding their truths with zeros."""
        _, height, width, _ = images.shape
        for index, image, padded in zip(indices, images, truths, strict=True):
            image[:], own = self.sample(index, (width, height), closing)
            padded[: len(own)], padded[len(own) :] = own, 0

    def open_queue(self, threads: int) -> SampleQueue | NativeSampleQueue:
        """Return a queue in which so many threads do the work of `fill`."""
        return SampleQueue(self.fill, threads)


class BatchRequest(NamedTuple):
    """The samples of one batch."""

    indices: Sequence[int]
    size: tuple[int, int]
    closing: bool = False  # the fast recipe ends on a detector's samples with less augmentation


class Batch(NamedTuple):
    images: Tensor  # uint8 (images, height, width, channels)
    truths: Tensor  # float32 (images, *truth_shape), padded with zeros


def blank_batch(
    samples: Samples, request: BatchRequest, channels: int, pinned: bool = False
) -> Batch:
    count, (width, height) = len(request.indices), request.size
    images = torch.empty((count, height, width, channels), dtype=torch.uint8, pin_memory=pinned)
    truths = torch.empty((count, *samples.truth_shape), dtype=torch.float32, pin_memory=pinned)
    return Batch(images, truths)


def stream_batches(
    samples: Samples,
    requests: Iterable[BatchRequest],
    *,
    channels: int,
    threads: int,
    pinned: bool = False,
) -> Generator[Batch, None, None]:
    """Yield a batch for each request, while the next `BATCHES_AHEAD` are being made."""

    def submit(request: BatchRequest) -> Batch:
        batch = blank_batch(samples, request, channels, pinned)
        queue.submit(request.indices, batch.images.numpy(), batch.truths.numpy(), request.closing)
        return batch

    with closing(samples.open_queue(threads)) as queue:
        submitted = map(submit, requests)
        pending = deque(islice(submitted, BATCHES_AHEAD))
        while pending:
            queue.wait()
            pending.extend(islice(submitted, 1))
            yield pending.popleft()
