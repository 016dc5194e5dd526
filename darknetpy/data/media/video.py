"""Reading frames from files, cameras and streams."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2

from darknetpy.data.media import image_sequences
from darknetpy.data.media.images import Pixels
from darknetpy.data.media.urls import without_password
from darknetpy.data.media.video_decoding import CameraDecoder, Decoder, FfmpegDecoder, Frame
from darknetpy.errors import DarknetError, located
from darknetpy.formats.printable import counted

logger = logging.getLogger(__name__)

_FRAMES_AHEAD = 4
_MOST_LAG = 2.0  # seconds by which a live playlist's frame may be late, before frames are dropped
_WAITED = 0.25  # seconds; a frame that took longer was not there yet


class VideoSource:
    """A context manager that iterates over RGB frames as a player shows them, decoded on a thread.

    A file gives every frame. A camera or stream gives its newest, so that we do not fall behind.
    """

    size: tuple[int, int]  # the first frame's width and height; known inside the block

    def __init__(self, source: str | int, insecure: bool = False) -> None:
        """Take a camera's number, a file, a folder of frames, a pattern like `%04d.jpg`, a URL or
        a GStreamer pipeline. With `insecure`, a server may have any certificate."""
        if isinstance(source, int):
            self.name = f"camera {source}"
        else:
            self.name = source if os.path.exists(source) else without_password(source)
        self.images: list[Path] = []  # those of a folder or a pattern
        self._decoder = self._decoder_for(source, insecure)
        self._waiting: deque[Frame] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._read_ahead, name="video", daemon=True)

    @property
    def live(self) -> bool:
        return self._decoder.live

    @property
    def segmented(self) -> bool:
        """Whether it is a playlist, whose frames come seconds at a time."""
        return self._decoder.segmented

    @property
    def rate(self) -> float:
        """Frames a second, on average."""
        return self._decoder.rate

    @property
    def peak_rate(self) -> float:
        """Frames a second where they are densest."""
        return self._decoder.peak_rate

    def __enter__(self) -> VideoSource:
        self._reader.start()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    raise self._explained("no frame can be read from it")
                height, width = self._waiting[0].pixels.shape[:2]
        except BaseException:
            self._end()
            raise
        self.size = width, height
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._reader.join(timeout=2)  # a stream that has stalled must not hold us
        counts = {"could not be read": self._decoder.lost, "had errors": self._decoder.damaged}
        if faults := [f"{counted(n, 'frame')} {fault}" for fault, n in counts.items() if n]:
            message = f"{' and '.join(faults)}. Is it damaged or cut short?"
            logger.warning("%s", located(message, self.name))

    def __iter__(self) -> Iterator[Pixels]:
        return (frame.pixels for frame in self.frames())

    def frames(self) -> Iterator[Frame]:
        """Yield the frames with their numbers and times."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    break
                frame = self._waiting.popleft()
                self._changed.notify()
            yield frame
        if self._failure:
            raise self._explained("reading failed")

    def _decoder_for(self, source: str | int, insecure: bool) -> Decoder:
        if isinstance(source, int):
            return CameraDecoder(source)
        if os.path.isdir(source):
            self.images = image_sequences.frames_in(source)
        elif source.startswith("/dev/video") or Path(source).is_char_device():
            return CameraDecoder(source)
        elif os.path.exists(source):  # FFmpeg would take what comes before a colon for a protocol
            return FfmpegDecoder(os.path.abspath(source), insecure)
        elif " ! " in source:
            if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
                raise DarknetError(
                    "this OpenCV was built without GStreamer, as pip's is. Give the camera's "
                    "number or the stream's URL, or use your system's OpenCV.",
                    self.name,
                )
            return CameraDecoder(source)
        elif "://" in source:
            return FfmpegDecoder(source, insecure)
        elif image_sequences.NUMBER.search(source) and self.name == source:
            self.images = image_sequences.frames_matching(source)
        else:
            raise DarknetError("the video does not exist. Check the path.", self.name)
        return image_sequences.SequenceDecoder(self.images)

    def _read_ahead(self) -> None:
        try:
            with closing(self._decoder.frames()) as frames:
                asked, zero = time.monotonic(), None  # when the source's time 0 was due
                for frame in frames:
                    now = time.monotonic()
                    if zero is None or now - asked > _WAITED:
                        zero = now - frame.time
                    in_time = self.segmented and now < zero + frame.time + _MOST_LAG
                    if not self._offer(frame, replace=self.live and not in_time):
                        return
                    asked = time.monotonic()
        except Exception as error:
            self._failure = error
        finally:
            self._end()

    def _offer(self, frame: Frame, replace: bool) -> bool:
        """Queue a frame in place of those that wait, or behind them. Return False once closed."""
        with self._changed:
            if replace:
                self._waiting.clear()
            self._changed.wait_for(lambda: self._ended or len(self._waiting) < _FRAMES_AHEAD)
            if self._ended:
                return False
            self._waiting.append(frame)
            self._changed.notify()
        return True

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _explained(self, what: str) -> Exception:
        """Return the reader's failure for the user. One that is no fault of the source's stays."""
        import av

        failure = self._failure
        if isinstance(failure, av.error.ExitError):  # PyAV's name for its timeout
            what += " (it has stopped answering)"
        elif isinstance(failure, av.FFmpegError):  # whose whole text has the URL and its password
            what += f" ({failure.strerror})"
        elif failure:
            return failure
        if isinstance(self._decoder, CameraDecoder):
            advice = "Check that it is connected and that no other program uses it."
        elif isinstance(failure, av.error.LookupError | av.error.PatchWelcomeError):
            advice = f"PyAV {av.__version__} does not read this kind: convert it to H.264."
        elif "://" in self.name:
            advice = "Check the address, and any user name and password in it."
        elif not failure or isinstance(failure, av.InvalidDataError | EOFError):
            advice = "It is damaged, or no video."
        else:
            advice = ""
        return DarknetError(f"{what}. {advice}".strip(), self.name)
