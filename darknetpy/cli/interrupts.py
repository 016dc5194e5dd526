"""Makes every signal that would end a command act like Ctrl-C, so that its files get closed."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

# From terminals, `timeout`, Docker, systemd and batch schedulers. Windows has few of them.
_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGBREAK"
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name))
_ECHO = 1.0  # seconds in which a further signal means nothing new, as `timeout` sends two


class Stopped(KeyboardInterrupt):
    """A signal ended the command."""

    def __init__(self, number: int) -> None:
        name = signal.Signals(number).name
        super().__init__("Interrupted." if number == signal.SIGINT else f"Stopped by {name}.")
        self.exit_status = 128 + number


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
            raise Stopped(number)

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


@contextmanager
def raising() -> Iterator[None]:
    """Raise `Stopped` in the block on a signal. One that is ignored, as by nohup, stays so."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    usual = signal.SIG_DFL, signal.default_int_handler
    _handler.pending, _handler.heard_at = None, -math.inf
    before = {n: signal.signal(n, _handler) for n in numbers if signal.getsignal(n) in usual}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def held() -> AbstractContextManager[None]:
    """Put off a stop until the block has ended, so that what it writes is whole."""
    return _handler.holding(True)


def allowed() -> AbstractContextManager[None]:
    """Let a stop come at once, in a part of a `held` block that may wait for long."""
    return _handler.holding(False)
