"""The signals that ask a command or a training run to stop."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType

from darknetpy import system

# From terminals, `timeout`, Docker, systemd and batch schedulers. Windows has few of them.
_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGBREAK"
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name))
# Those that a library may take over from the program that calls it.
TERMINAL_SIGNALS = tuple(
    number for number in STOP_SIGNALS if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
)
CLOSED_PIPE = 13  # SIGPIPE's number, for the exit status


class Interrupted(KeyboardInterrupt):
    """A signal ended the work."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + number


@contextmanager
def handling(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    """Use this handler during the block. Python allows that only on the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if on_main}
    try:
        with system.outlasting_the_console() if before else nullcontext():
            yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
