"""Warnings and errors on the terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from darknetpy.formats.printable import printable

_package_logger = logging.getLogger("darknetpy")


def say(text: str) -> None:
    """Print on standard error, with the control characters of users' files spelt out."""
    bars = sys.modules.get("tqdm")  # a progress bar steps aside, and comes back below
    with suppress(OSError), bars.tqdm.external_write_mode(sys.stderr) if bars else nullcontext():
        print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    held: list[str] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        text = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if self.held is None:
            say(text)
        else:
            self.held.append(text)


_handler = _StderrHandler()


@contextmanager
def on_stderr() -> Iterator[None]:
    level = _package_logger.level
    _package_logger.addHandler(_handler)
    _package_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _package_logger.removeHandler(_handler)
        _package_logger.setLevel(level)


@contextmanager
def held_back() -> Iterator[None]:
    """Let what the block prints come before its warnings."""
    _handler.held = []
    try:
        yield
    finally:
        release()


def release() -> None:
    """End `held_back` before its block does."""
    held, _handler.held = _handler.held, None
    for text in held or ():
        say(text)
