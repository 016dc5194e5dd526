"""What a rank tells the launcher, and how it takes the launcher's orders."""

from __future__ import annotations

import ctypes
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknetpy.errors import DarknetError
from darknetpy.training.events import Beat, Event, Logged, Reading

# The launcher's orders, one a line.
STOP, REPORT = "stop", "report"

_BEAT_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Have Linux kill this process when its parent dies, even if it is stuck in a driver."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


class LauncherLink(logging.Handler):
    """Sends a rank's events and log records to the launcher, and takes its orders."""

    def __init__(self, report: Callable[[str], object], launched: float | None = None) -> None:
        """`launched` is the launcher's `time.monotonic()` at its start."""
        super().__init__()
        self.launched = launched or time.monotonic()
        self.stop_requested = False
        self.files_being_read: Callable[[], list[str]] = list
        self._report = report
        self._last_beat = -_BEAT_SECONDS
        self._waiting = False

    def emit(self, record: Event | logging.LogRecord) -> None:
        event = record if isinstance(record, Event) else Logged(record.levelno, record.getMessage())
        self._report(event.to_json())

    def beat(self) -> None:
        if (now := time.monotonic()) >= self._last_beat + _BEAT_SECONDS:
            self._last_beat = now
            self.emit(Beat())

    def request_stop(self, *_: object) -> None:
        self.stop_requested = True

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """Mark a wait in which the weights are at rest, so that `give_up` may end it."""
        self._waiting = True
        try:
            yield
        finally:
            self._waiting = False

    def give_up(self, *_: object) -> None:
        """Handle the launcher's signal that the run has stalled."""
        if self._waiting:
            raise DarknetError("the images stopped coming")

    def obey(self, order: str) -> None:
        """Carry out one of the launcher's orders, on the thread that listens for them."""
        if order == STOP:
            self.request_stop()
        elif order == REPORT:
            signal.raise_signal(signal.SIGUSR1)  # so the stacks are written before the answer
            self.emit(Reading(self.files_being_read()))
