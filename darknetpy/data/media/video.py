"""Reading frames from files, cameras and streams, and writing them to a file."""

from __future__ import annotations

import logging
import math
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError, located

logger = logging.getLogger(__name__)

_USUAL_RATE = 25.0  # for a source that states none
_FRAMES_AHEAD = 4
_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".webm": "VP80"}  # else Darknet's DIVX


class VideoSource:
    """A context manager that iterates over RGB frames, decoded ahead on a thread.

    A file gives every frame. A camera or stream gives its newest, so that we do not fall behind.
    """

    def __init__(self, source: str | int) -> None:
        """A camera's number, a file, a pattern like `%04d.jpg`, a URL or a GStreamer pipeline."""
        text = str(source)
        self.name = f"camera {source}" if isinstance(source, int) else _without_password(text)
        is_file = isinstance(source, str) and os.path.isfile(source)
        self.live = not is_file and (
            isinstance(source, int) or "://" in text or " ! " in text or text.startswith("/dev/")
        )
        if not (self.live or "%" in text or os.path.exists(text)):
            raise DarknetError("the video does not exist. Check the path.", self.name)
        if is_file:  # FFmpeg would take what comes before a colon in its name for a protocol
            source = os.path.abspath(text)
        self._capture = cv2.VideoCapture(source)
        first = self._read() if self._capture.isOpened() else None
        if first is None:
            self._capture.release()
            remedy = (
                "Check that it is connected and that no other program uses it."
                if self.live
                else "It is damaged, or in a format that this OpenCV does not read."
            )
            raise DarknetError(f"no frame can be read from it. {remedy}", self.name)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if math.isfinite(rate) and 0 < rate <= 1000 else _USUAL_RATE
        self.size = first.shape[1], first.shape[0]
        self._waiting = deque([first], maxlen=1 if self.live else None)
        self._changed = threading.Condition()
        self._ended = False
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._read_ahead, name="video", daemon=True)

    def __enter__(self) -> VideoSource:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._reader.join(timeout=2)  # a stream that has stalled must not hold us

    def __iter__(self) -> Iterator[Pixels]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    break
                frame = self._waiting.popleft()
                self._changed.notify()
            yield frame
        if self._failure:
            raise DarknetError(f"reading failed: {self._failure}", self.name)

    def _read(self) -> Pixels | None:
        has_frame, frame = self._capture.read()
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8) if has_frame else None

    def _read_ahead(self) -> None:
        count = 1
        try:
            while (frame := self._read()) is not None:
                count += 1
                with self._changed:
                    self._changed.wait_for(lambda: self._ended or self._has_room())
                    if self._ended:
                        return
                    self._waiting.append(frame)
                    self._changed.notify()
            # Containers only estimate the count, so a small shortfall means nothing.
            stated = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
            if not self.live and count < 0.9 * stated - 2:
                message = f"only {count} of its {stated:.0f} frames could be read. Is it cut short?"
                logger.warning("%s", located(message, self.name))
        except Exception as error:
            self._failure = error
        finally:
            self._capture.release()
            self._end()

    def _has_room(self) -> bool:
        return len(self._waiting) < _FRAMES_AHEAD

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()


def _without_password(source: str) -> str:
    return re.sub(r"(://[^/:@]*:)[^/]*@", r"\1***@", source)


@contextmanager
def video_writer(
    path: str, rate: float, size: tuple[int, int]
) -> Iterator[Callable[[Pixels], None]]:
    """Gives a function that adds an RGB frame. An interruption keeps those added so far."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise DarknetError("cannot write the video: name a file in a folder that exists.", path)
    draft = target.with_name(f".unfinished-{os.getpid()}{target.suffix}")
    codec = cv2.VideoWriter.fourcc(*_CODECS.get(target.suffix.lower(), "DIVX"))
    writer = cv2.VideoWriter(os.fspath(draft), codec, rate, size)
    count = 0

    def add(frame: Pixels) -> None:
        nonlocal count
        # OpenCV would drop a frame of another size without a word.
        fitted = frame if frame.shape[1::-1] == size else cv2.resize(frame, size)
        writer.write(cv2.cvtColor(fitted, cv2.COLOR_RGB2BGR))
        count += 1

    try:
        if not writer.isOpened():
            raise DarknetError(
                "cannot write the video: use .mp4, .avi or .mkv, in a writable folder.", path
            )
        yield add
    finally:
        writer.release()
        if count and _count_frames(draft) >= count - 1:
            os.replace(draft, target)
        else:
            draft.unlink(missing_ok=True)
            if count:  # OpenCV's writer reports no faults
                raise DarknetError("the video was not written whole. Is the disk full?", path)


def _count_frames(path: Path) -> float:
    capture = cv2.VideoCapture(os.fspath(path))
    try:
        if not capture.isOpened():
            return -1
        # Raw streams state no count.
        return stated if (stated := capture.get(cv2.CAP_PROP_FRAME_COUNT)) > 0 else math.inf
    finally:
        capture.release()
