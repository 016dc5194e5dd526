"""What a rank tells the launcher, and how it takes the launcher's orders."""

from __future__ import annotations

import faulthandler
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.training.events import Beat, Event, Logged, Reading

# The launcher's orders, one a line.
STOP, REPORT, GIVE_UP = "stop", "report", "give up"

_BEAT_SECONDS = 0.1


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

    def request_stop(self) -> None:
        self.stop_requested = True

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """Mark a wait in which the weights are at rest, so that `give_up` may end it."""
        self._waiting = True
        try:
            yield
        finally:
            self._waiting = False

    def give_up(self) -> None:
        """End a wait for data, on the main thread, since the launcher says that it has stalled."""
        if self._waiting:
            raise DarknetError("the images stopped coming")

    def obey(self, order: str, stacks: int) -> None:
        """Carry out one of the launcher's orders, on the thread that listens for them."""
        if order == STOP:
            self.request_stop()
        elif order == REPORT:
            faulthandler.dump_traceback(stacks)
            self.emit(Reading(self.files_being_read()))
        elif order == GIVE_UP:
            system.interrupt_main_thread()
