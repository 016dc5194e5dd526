"""Samples gathered into batches, loaded ahead."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.data.augment.sources import Sources
from darknetpy.data.prefetch import prefetch

BATCHES_AHEAD = 2


class Samples(Protocol):
    """An endless list of training samples. Sizes are width and height."""

    truth_shape: tuple[int, ...]
    sources: Sources

    def size_at(self, iteration: int) -> tuple[int, int]: ...

    def sizes(self) -> list[tuple[int, int]]: ...

    def sample(
        self, index: int, size: tuple[int, int]
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Pixels, and truths that may be shorter than `truth_shape` along the first axis."""

    def fill(
        self, indices: Sequence[int], images: NDArray[np.uint8], truths: NDArray[np.float32]
    ) -> None:
        """Write these samples into a batch's arrays, padding their truths with zeros."""
        _, height, width, _ = images.shape
        for index, image, padded in zip(indices, images, truths, strict=True):
            image[:], own = self.sample(index, (width, height))
            padded[: len(own)], padded[len(own) :] = own, 0


class BatchRequest(NamedTuple):
    """The samples of one batch."""

    indices: Sequence[int]
    size: tuple[int, int]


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
    batch_images: int,
    threads: int,
    pinned: bool = False,
) -> Generator[Batch, None, None]:
    """Yield a batch for each request. `batch_images` is their usual length."""
    # Each thread fills a run of samples at a time, so that it seldom needs the interpreter lock.
    run = math.ceil(max(batch_images, 1) / threads)

    def runs() -> Iterator[tuple[Batch, Sequence[int], int]]:
        for request in requests:
            batch = blank_batch(samples, request, channels, pinned)
            # An empty request still needs a run, to be delivered.
            for start in range(0, max(len(request.indices), 1), run):
                yield batch, request.indices, start

    def fill(task: tuple[Batch, Sequence[int], int]) -> Batch | None:
        batch, indices, start = task
        own = slice(start, start + run)
        samples.fill(indices[own], batch.images.numpy()[own], batch.truths.numpy()[own])
        return batch if own.stop >= len(indices) else None

    ahead = BATCHES_AHEAD * math.ceil(max(batch_images, 1) / run)
    with closing(prefetch(fill, runs(), threads, ahead)) as filled:
        yield from (batch for batch in filled if batch is not None)
