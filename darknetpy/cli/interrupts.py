"""Makes every signal that would end a command act like Ctrl-C, so that its files get closed."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from darknetpy.signals import STOP_SIGNALS, Interrupted, handling

_ECHO = 1.0  # seconds in which a further signal means nothing new, as `timeout` sends two


class _SignalHandler:
    def __init__(self) -> None:
        self.holds = False
        self.pending: int | None = None
        self.heard_at = -math.inf

    def __call__(self, number: int, _: object) -> None:
        if time.monotonic() > self.heard_at + _ECHO:
            self.heard_at, self.pending = time.monotonic(), number
            self.deliver()

    def deliver(self) -> None:
        if self.pending and not self.holds:
            number, self.pending = self.pending, None
            name = signal.Signals(number).name
            raise Interrupted("Interrupted." if name == "SIGINT" else f"Stopped by {name}.", number)

    @contextmanager
    def holding(self, holds: bool) -> Iterator[None]:
        before, self.holds = self.holds, holds
        try:
            self.deliver()
            yield
        finally:
            self.holds = before
        self.deliver()


_handler = _SignalHandler()


def raising() -> AbstractContextManager[None]:
    """Raise `Interrupted` in the block on a signal. One that is ignored, as by nohup, stays so."""
    usual = signal.SIG_DFL, signal.default_int_handler
    _handler.pending, _handler.heard_at = None, -math.inf
    return handling([n for n in STOP_SIGNALS if signal.getsignal(n) in usual], _handler)


def held() -> AbstractContextManager[None]:
    """Put off a stop until the block has ended, so that what it writes is whole."""
    return _handler.holding(True)


def allowed() -> AbstractContextManager[None]:
    """Let a stop come at once, in a part of a `held` block that may wait for long."""
    return _handler.holding(False)
