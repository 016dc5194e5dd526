"""Shows pictures where there is a screen."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from darknetpy.cli.output import viewer

logger = logging.getLogger(__name__)


class Window:
    """A context manager for a window, which a process of its own draws.

    Qt aborts its process if it cannot reach the display, or loses it. That must not be ours.
    """

    def __init__(self, title: str, wanted: bool) -> None:
        self.title, self.wanted = title, wanted
        self._viewer: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Window:
        return self

    def __exit__(self, *_: object) -> None:
        if self._viewer:
            with suppress(OSError), self._viewer:
                self._viewer.kill()

    def show(self, picture: NDArray[np.uint8], milliseconds: int = 0) -> bool:
        """Wait that long, or with 0 for a key. Returns False once the user wants to stop."""
        if not self.wanted:
            return True
        if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
            return self._give_up("there is no display")
        self._viewer = self._viewer or subprocess.Popen(
            [sys.executable, viewer.__file__, self.title],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._viewer.stdin and self._viewer.stdout
        with suppress(OSError):  # it has died, and gives no answer
            self._viewer.stdin.write(np.array([*picture.shape[:2], milliseconds], np.int32).data)
            self._viewer.stdin.write(picture.tobytes())
            self._viewer.stdin.flush()
        answer = self._viewer.stdout.read(1)
        if answer == viewer.NO_WINDOWS:
            return self._give_up("this OpenCV has no windows")
        if not answer:
            return self._give_up("OpenCV cannot reach the display (on Linux it needs X11)")
        return answer != viewer.STOP

    def _give_up(self, reason: str) -> bool:
        self.wanted = False
        logger.info("No window is opened, because %s; -dont_show skips this note.", reason)
        return True
