"""The signals that ask a command or a training run to stop."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# From terminals, `timeout`, Docker, systemd and batch schedulers. Windows has few of them.
_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGBREAK"
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name))


class Interrupted(KeyboardInterrupt):
    """A signal ended the work."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + number


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Use this handler during the block. Python allows that only on the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if on_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
