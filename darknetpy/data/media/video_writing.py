"""Writing frames to a video file, which stays playable however the run ends."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError, located
from darknetpy.formats.growing import GrowingFile
from darknetpy.machine import usable_cores

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import OutputContainer

logger = logging.getLogger(__name__)

_H264 = ("libx264", "libopenh264")  # what browsers play; an FFmpeg may have either, or neither
_ENCODERS = {".webm": ("libvpx",), **dict.fromkeys((".mp4", ".m4v", ".mov", ".mkv", ".ts"), _H264)}
_DIVX = "mpeg4"  # Darknet's choice, for all other files
_ENCODER_OPTIONS = {
    # force-cfr has the header state the rate, and not the clock's. Frames still keep their times.
    "libx264": {"preset": "veryfast", "crf": "21", "bf": "0", "x264-params": "force-cfr=1"},
    "libvpx": {"deadline": "realtime", "cpu-used": "-8", "crf": "10", "b": "20M"},
    _DIVX: {"qmax": "4"},
}
# All is flushed each second. An MP4 is written in fragments, which play without the index that a
# kill would cost, and becomes a plain one when it is closed.
_MP4_OPTIONS = {"movflags": "hybrid_fragmented", "frag_duration": "1000000"}
_MUXER_OPTIONS = {  # by FFmpeg's names, since PyAV warns of an option that a muxer does not know
    **dict.fromkeys(("mp4", "mov", "ipod", "3gp"), _MP4_OPTIONS),
    **dict.fromkeys(("matroska", "webm"), {"cluster_time_limit": "1000"}),  # noqa: RUF024
}
_MOST_TICKS = 65535  # in a second, for MPEG-4
_TICKS_A_FRAME = 100  # where a frame may have any time; DIVX has one for each
_LONGEST_AVI_PAUSE = 60_000  # frames; FFmpeg refuses more
_BT601 = 6  # FFmpeg's number for the colour matrix that it converts with


class AddFrame(Protocol):
    def __call__(self, rgb: Pixels, time: float | None = None) -> None:
        """Add a frame at its time in seconds, or else one period after the last."""


@contextmanager
def video_writer(path: str, rate: float, size: tuple[int, int]) -> Iterator[AddFrame]:
    """Give a function that adds an RGB frame. An interruption keeps those added so far."""
    import av  # after cv2, for the reason in video_opening.py
    from av.video.reformatter import VideoReformatter

    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir() or (os.path.exists(path) and not os.path.isfile(path)):
        raise DarknetError("cannot write the video: name a file in a folder that exists.", path)
    with GrowingFile(path) as growing, ExitStack() as stack:
        try:
            file = av.open(os.fspath(growing.path), "w")
            stack.callback(_close_quietly, file)
            file.container_options.update(_MUXER_OPTIONS.get(file.format.name, {}))
            file.container_options["flush_packets"] = "1"
            clock = _Clock(rate, is_fixed=_encoder_for(path) == _DIVX)
            stream = _add_stream(file, path, clock, size)
            with growing.writing():
                file.start_encoding()
        except (ValueError, av.FFmpegError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DarknetError(
                f"cannot write the video, with frames of {size[0]}x{size[1]} ({cause}). Use .mp4, "
                ".webm, .mkv or .avi.",
                path,
            ) from error
        converter, context = VideoReformatter(), stream.codec_context
        right, below = context.width - size[0], context.height - size[1]

        def encode(frame: VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = clock.period  # which counts only for the last
                file.mux(packet)

        def add(rgb: Pixels, time: float | None = None) -> None:
            fitted = rgb if rgb.shape[1::-1] == size else cv2.resize(rgb, size)
            if right or below:
                fitted = cv2.copyMakeBorder(fitted, 0, below, 0, right, cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_ndarray(np.asarray(fitted, np.uint8), "rgb24")
            frame = converter.reformat(frame, format="yuv420p")
            frame.pts, frame.time_base = clock.ticks_at(time), clock.tick
            with growing.writing():
                encode(frame)
            growing.has_results = True

        try:
            yield add
        finally:
            if not growing.failed:
                with growing.writing():
                    encode(None)
                    file.close()


class _Clock:
    """Turns frames' times into the timestamps of a file, which begin at 0 and always rise."""

    def __init__(self, rate: float, is_fixed: bool) -> None:
        self.rate, self._is_fixed = 1 / Fraction(1 / rate).limit_denominator(_MOST_TICKS), is_fixed
        self.period = 1  # in ticks
        if not is_fixed:  # A tick is no shorter than Matroska's millisecond.
            self.period = max(min(_TICKS_A_FRAME, int(1000 / rate)), 1)
        self.tick = 1 / self.rate / self.period
        self._zero: float | None = None
        self._latest = -self.period

    def ticks_at(self, time: float | None) -> int:
        ticks = self._latest + self.period
        if time is not None:
            self._zero = time if self._zero is None else self._zero
            exact = (time - self._zero) / self.tick
            # Times that a source rounded to milliseconds go back on the beat.
            ticks = round(exact / self.period) * self.period
            if abs(exact - ticks) * self.tick > 0.001:
                ticks = round(exact)
        if self._is_fixed:
            ticks = min(ticks, self._latest + _LONGEST_AVI_PAUSE)
        self._latest = max(ticks, self._latest + 1)
        return self._latest


def _encoder_for(path: str) -> str:
    import av

    wanted = _ENCODERS.get(Path(path).suffix.lower(), ())
    return next((name for name in wanted if name in av.codecs_available), _DIVX)


def _add_stream(
    file: OutputContainer, path: str, clock: _Clock, size: tuple[int, int]
) -> VideoStream:
    import av

    encoder, wanted = _encoder_for(path), _ENCODERS.get(Path(path).suffix.lower())
    if wanted and encoder == _DIVX:
        logger.warning("This FFmpeg lacks %s, so browsers will not play the video.", wanted[0])
    stream = file.add_stream(encoder, clock.rate, _ENCODER_OPTIONS.get(encoder, {}))
    assert isinstance(stream, av.VideoStream)
    width, height = size
    if encoder in _H264 and (width % 2 or height % 2):
        width, height = width + width % 2, height + height % 2
        note = f"H.264 needs even sides, so {size[0]}x{size[1]} is padded to {width}x{height}."
        logger.info("%s", located(note, path))
    context = stream.codec_context
    context.width, context.height, context.pix_fmt = width, height, "yuv420p"
    context.time_base = clock.tick
    context.colorspace = _BT601  # browsers would take large frames for BT.709
    context.gop_size = max(round(2 * clock.rate), 1)
    context.thread_type, context.thread_count = "AUTO", min(usable_cores(), 4)
    if file.format.name == "avi" and encoder == _DIVX:
        context.codec_tag = "DIVX"
    return stream


def _close_quietly(file: OutputContainer) -> None:
    """Close a file whose fault, if it has one, is already being reported."""
    with suppress(OSError):
        file.close()
