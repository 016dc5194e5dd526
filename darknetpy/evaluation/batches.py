"""Reads images ahead, and works on them in batches that shrink if memory runs out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.prefetch import prefetch, read_watched
from darknetpy.errors import DarknetError
from darknetpy.machine import compute_threads
from darknetpy.model.devices import Device
from darknetpy.ops.runtime.shortage import is_out_of_memory

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


def default_batch(device: Device | torch.device) -> int:
    """Return how many images to score at once: on a CPU, more than one gains nothing."""
    return 16 if device.type == "cuda" else 1


def read_ahead(paths: Sequence[Path], channels: int) -> Iterator[NDArray[np.uint8] | None]:
    """Each image, or None with a warning for one that cannot be read."""

    def read(path: Path) -> NDArray[np.uint8] | None:
        try:
            return read_watched(path, channels)
        except DarknetError as error:
            logger.warning("%s. Nothing is found in it.", str(error).rstrip("."))
            return None

    threads = min(compute_threads(), 8)
    with closing(prefetch(read, paths, threads, ahead=threads + 1)) as images:
        yield from images


def in_shrinking_batches(
    work: Callable[[list[Item]], list[Result]], items: Iterable[Item], size: int
) -> Iterator[Result]:
    """Yield the results of `work` on batches of items, halving them if memory runs out."""
    source = iter(items)
    waiting: list[Item] = []
    while True:
        waiting.extend(item for _, item in zip(range(size - len(waiting)), source, strict=False))
        if not (batch := waiting[:size]):
            return
        try:
            results = work(batch)
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            size = len(batch) // 2
            logger.warning("The network ran out of memory, and goes on with batches of %d.", size)
            continue
        del waiting[: len(batch)]
        yield from results
