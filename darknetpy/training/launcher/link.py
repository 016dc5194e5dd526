"""A rank's end of its pipes to the launcher. When they close, the rank exits."""

from __future__ import annotations

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import TextIO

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
    """It also passes the rank's log records on, since only the launcher prints."""

    def __init__(self, events: TextIO) -> None:
        super().__init__()
        self.stop_requested = False
        self.files_being_read: Callable[[], list[str]] = list
        self._events = events
        self._sending = threading.RLock()
        self._last_beat = -_BEAT_SECONDS

    def emit(self, record: Event | logging.LogRecord) -> None:
        event = record if isinstance(record, Event) else Logged(record.levelno, record.getMessage())
        try:
            with self._sending:
                print(event.to_json(), file=self._events, flush=True)
        except BrokenPipeError:
            os._exit(1)

    def beat(self) -> None:
        if (now := time.monotonic()) >= self._last_beat + _BEAT_SECONDS:
            self._last_beat = now
            self.emit(Beat())

    def request_stop(self, *_: object) -> None:
        self.stop_requested = True

    def obey(self, orders: Iterable[str]) -> None:
        """For a thread of its own."""
        for order in orders:
            if order.strip() == STOP:
                self.request_stop()
            elif order.strip() == REPORT:
                self.emit(Reading(self.files_being_read()))
        os._exit(1)
