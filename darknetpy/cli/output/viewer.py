"""The program behind `Window`. It shows each picture on its input, and answers with one byte.

A picture is its height, width and milliseconds to wait as int32, and then its RGB pixels.
Frames are too large for the JSON lines of `children.py`, and that protocol does not run on Windows.
"""

from __future__ import annotations

import sys

import cv2
import numpy as np

GO_ON, STOP, NO_WINDOWS = b"+", b"-", b"!"
_ESCAPE = 27


def _show(title: str, picture: np.ndarray, milliseconds: int) -> bytes:
    try:
        cv2.imshow(title, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        while (key := cv2.waitKey(milliseconds or 100)) < 0 and not milliseconds:
            if cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) < 1:
                break
    except cv2.error:
        return NO_WINDOWS
    return STOP if key & 0xFF in (_ESCAPE, ord("q")) else GO_ON


def _main(title: str) -> None:
    while header := sys.stdin.buffer.read(12):
        height, width, milliseconds = np.frombuffer(header, np.int32).tolist()
        pixels = np.frombuffer(sys.stdin.buffer.read(height * width * 3), np.uint8)
        sys.stdout.buffer.write(_show(title, pixels.reshape(height, width, 3), milliseconds))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main(sys.argv[1])
