"""Loads ahead on threads. Unlike forked workers, they need no shared memory and die with us."""

from __future__ import annotations

import itertools
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.images import read_image
from darknetpy.ops.runtime.native import HostKernel

Item = TypeVar("Item")
Result = TypeVar("Result")

_being_read: dict[int, Path | bytes] = {}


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


def reread_watched(path: bytes, length: int, checksum: int) -> NDArray[np.uint8] | None:
    """`read_unchanged`, but listed meanwhile, with less work under the lock than `reading`."""
    _being_read[thread := threading.get_ident()] = path
    try:
        return read_unchanged(path, length, checksum)
    finally:
        del _being_read[thread]


@HostKernel
def read_unchanged(path: bytes, length: int, checksum: int) -> NDArray[np.uint8] | None:
    """Return a file's bytes if it can be read, and still has this length and Adler-32."""
    try:
        with open(path, "rb") as file:
            content = file.read(length + 1)
    except OSError:
        return None
    same = len(content) == length and zlib.adler32(content) == checksum
    return np.frombuffer(content, np.uint8) if same else None


def files_being_read() -> list[str]:
    """Return the files that threads are reading now, for the report on a stalled run."""
    return sorted({os.fsdecode(path) for path in list(_being_read.values())})
