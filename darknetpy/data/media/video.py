"""Reading frames from files, cameras and streams."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing

import cv2

from darknetpy.data.media.images import Pixels
from darknetpy.data.media.video_decoding import Decoder, FfmpegDecoder, OpenCvDecoder
from darknetpy.errors import DarknetError, located
from darknetpy.formats.printable import counted

logger = logging.getLogger(__name__)

_USUAL_RATE = 25.0  # for a source that states none
_FRAMES_AHEAD = 4


class VideoSource:
    """A context manager that iterates over upright RGB frames, decoded ahead on a thread.

    A file gives every frame. A camera or stream gives its newest, so that we do not fall behind.
    """

    rate: float  # frames a second; this and the size are known inside the block
    size: tuple[int, int]  # the first frame's width and height

    def __init__(self, source: str | int) -> None:
        """A camera's number, a file, a pattern like `%04d.jpg`, a URL or a GStreamer pipeline."""
        self.name = f"camera {source}" if isinstance(source, int) else without_password(source)
        self._decoder = _decoder_for(source, self.name)
        self._waiting: deque[Pixels] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._read_ahead, name="video", daemon=True)

    def __enter__(self) -> VideoSource:
        self._reader.start()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    raise DarknetError(f"no frame can be read from it{self._why_not()}", self.name)
                self.size = self._waiting[0].shape[1], self._waiting[0].shape[0]
        except BaseException:
            self._end()
            raise
        self.rate = self._decoder.rate if 0 < self._decoder.rate <= 1000 else _USUAL_RATE
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._reader.join(timeout=2)  # a stream that has stalled must not hold us
        counts = {"could not be read": self._decoder.lost, "had errors": self._decoder.damaged}
        if faults := [f"{counted(n, 'frame')} {fault}" for fault, n in counts.items() if n]:
            message = f"{' and '.join(faults)}. Is it damaged or cut short?"
            logger.warning("%s", located(message, self.name))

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
            raise DarknetError(f"reading failed: {_cause(self._failure)}", self.name)

    def _read_ahead(self) -> None:
        try:
            with closing(self._decoder.frames()) as frames:
                for frame in frames:
                    with self._changed:
                        if self._decoder.live:
                            self._waiting.clear()
                        self._changed.wait_for(lambda: self._ended or self._has_room())
                        if self._ended:
                            return
                        self._waiting.append(frame)
                        self._changed.notify()
        except Exception as error:
            self._failure = error
        finally:
            self._end()

    def _has_room(self) -> bool:
        return len(self._waiting) < _FRAMES_AHEAD

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _why_not(self) -> str:
        cause = f" ({_cause(self._failure)})" if self._failure else ""
        if not self._decoder.live:
            return f"{cause}. It is damaged, or no video."
        if "://" in self.name:
            return f"{cause}. Check the address, and any user name and password in it."
        return f"{cause}. Check that it is connected and that no other program uses it."


def without_password(source: str) -> str:
    """Return a URL as it may be shown or logged."""
    return re.sub(r"(://[^/:@]*:)[^/]*@", r"\1***@", source)


def _decoder_for(source: str | int, name: str) -> Decoder:
    if isinstance(source, int) or (source.startswith("/dev/") and not os.path.isfile(source)):
        return OpenCvDecoder(source, live=True)
    if os.path.exists(source):  # FFmpeg would take what comes before a colon for a protocol
        return FfmpegDecoder(os.path.abspath(source))
    if " ! " in source:
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise DarknetError(
                "this OpenCV was built without GStreamer, as pip's is. Give the camera's number "
                "or the stream's URL, or use your system's OpenCV.",
                name,
            )
        return OpenCvDecoder(source, live=True)
    if "://" in source:
        return FfmpegDecoder(source)
    if "%" in source:
        return OpenCvDecoder(source, live=False)
    raise DarknetError("the video does not exist. Check the path.", name)


def _cause(error: Exception) -> str:
    """Return the cause without the URL that FFmpeg's errors add, which may hold a password."""
    if type(error).__name__ == "ExitError":  # PyAV's name for its timeout
        return "it has stopped answering"
    return str(getattr(error, "strerror", None) or error)
