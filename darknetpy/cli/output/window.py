"""Shows pictures where there is a screen."""

from __future__ import annotations

import logging
import os
import sys

import cv2
import numpy as np
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

_ESCAPE = 27


class Window:
    def __init__(self, title: str, wanted: bool) -> None:
        self.title, self.wanted = title, wanted

    def show(self, picture: NDArray[np.uint8], milliseconds: int = 0) -> bool:
        """Wait that long, or with 0 for a key. Returns False once the user wants to stop."""
        if not self.wanted:
            return True
        # Without a display, Qt aborts the process instead of raising.
        if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
            return self._give_up("there is no display")
        try:
            cv2.imshow(self.title, picture[..., ::-1])
            while (key := cv2.waitKey(milliseconds or 100)) < 0 and not milliseconds:
                if cv2.getWindowProperty(self.title, cv2.WND_PROP_VISIBLE) < 1:
                    break
        except cv2.error:
            return self._give_up("this OpenCV has no windows")
        return key & 0xFF not in (_ESCAPE, ord("q"))

    def _give_up(self, reason: str) -> bool:
        self.wanted = False
        logger.info("No window is opened, because %s; -dont_show skips this note.", reason)
        return True
