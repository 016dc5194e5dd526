"""Darknet's `-out` file: a JSON array that grows as results come, and is always closed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknetpy.formats.atomic import atomic_write


@contextmanager
def json_frames(path: str | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that adds an element. An interruption keeps those added so far."""
    if path is None:
        yield lambda frame: None
        return
    interruption: BaseException | None = None
    with atomic_write(path) as file:
        count = 0

        def add(frame: str) -> None:
            nonlocal count
            file.write((", \n" if count else "[\n").encode() + frame.encode())
            count += 1

        try:
            yield add
        except BaseException as error:
            if not count:
                raise
            interruption = error
        file.write(b"\n]" if count else b"[\n\n]")
    if interruption:
        raise interruption
