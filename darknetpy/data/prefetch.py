"""Loads ahead on threads. Unlike forked workers, they need no shared memory and die with us."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.images import read_image

Item = TypeVar("Item")
Result = TypeVar("Result")

_being_read: dict[int, Path] = {}  # by thread


def prefetch(
    load: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`map(load, items)`, in order, with up to `ahead` results being made or waiting."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")
    submitted = (pool.submit(load, item) for item in items)
    try:
        pending = deque(itertools.islice(submitted, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """List a file in `files_being_read` while this thread reads it."""
    _being_read[threading.get_ident()] = path
    try:
        yield
    finally:
        del _being_read[threading.get_ident()]


def read_watched(path: Path, channels: int) -> NDArray[np.uint8]:
    """`read_image`, but listed in `files_being_read` meanwhile."""
    with reading(path):
        return read_image(path, channels)


def files_being_read() -> list[str]:
    """Return the files that threads are reading now, for the report on a stalled run."""
    return sorted({str(path) for path in list(_being_read.values())})
