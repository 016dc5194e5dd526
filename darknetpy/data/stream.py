"""Samples gathered into batches, loaded ahead."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.data.prefetch import prefetch

BATCHES_AHEAD = 2


class Samples(Protocol):
    """An endless list of training samples. Sizes are width and height."""

    @property
    def truth_shape(self) -> tuple[int, ...]: ...

    def size_at(self, iteration: int) -> tuple[int, int]: ...

    def sizes(self) -> list[tuple[int, int]]: ...

    def sample(
        self, index: int, size: tuple[int, int]
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Pixels, and truths that may be shorter than `truth_shape` along the first axis."""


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
    """A batch for each request. `batch_images`, their usual length, sets how far to load ahead."""

    def slots() -> Iterator[tuple[Batch, BatchRequest, int]]:
        for request in requests:
            batch = blank_batch(samples, request, channels, pinned)
            # An empty order still needs a slot, to be delivered.
            yield from ((batch, request, i) for i in range(max(len(request.indices), 1)))

    def fill(slot: tuple[Batch, BatchRequest, int]) -> Batch | None:
        batch, request, position = slot
        if request.indices:
            image, truths = samples.sample(request.indices[position], request.size)
            batch.images.numpy()[position] = image
            padded = batch.truths.numpy()[position]
            padded[: len(truths)], padded[len(truths) :] = truths, 0
        return batch if position >= len(request.indices) - 1 else None

    ahead = BATCHES_AHEAD * max(batch_images, 1)
    with closing(prefetch(fill, slots(), threads, ahead)) as filled:
        yield from (batch for batch in filled if batch is not None)
