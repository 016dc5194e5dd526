"""Decoding video: files and URLs with PyAV, and cameras and pipelines with OpenCV.

OpenCV cannot tell a damaged packet from the end, and its releases turn phone video differently.
"""

from __future__ import annotations

import errno
import math
import re
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.data.media.video_opening import Opener

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

USUAL_RATE = 25.0  # for a source that states none
_MOST_BAD_READS = 1000  # in a row, before the rest of a container is given up
_SPLICE = 10.0  # seconds; in a broadcast format, a longer jump of the timestamps is no pause
_NO_TIMESTAMPS, _MAY_SPLICE = 0x80, 0x200  # flags of FFmpeg's formats
_BLOCK_OVERHEAD = 128  # bytes; more than Matroska puts between two packets


class Frame(NamedTuple):
    pixels: Pixels  # RGB, as a player shows it
    number: int  # from 0; a live source's dropped frames count too
    time: float  # in seconds from the first frame


class Decoder:
    """Gives a source's frames. The attributes hold from the first frame on."""

    live = False
    segmented = False  # as HLS is, whose frames come seconds at a time
    rate = USUAL_RATE  # frames a second, on average
    peak_rate = USUAL_RATE  # higher, if the rate varies
    lost = 0  # frames that could not be decoded
    damaged = 0  # frames that were decoded with errors

    def frames(self) -> Generator[Frame, None, None]:
        raise NotImplementedError


class CameraDecoder(Decoder):
    live = True

    def __init__(self, source: str | int) -> None:
        self._capture = cv2.VideoCapture(source)  # macOS grants a camera to the main thread only
        self.rate = self.peak_rate = _first_plausible(self._capture.get(cv2.CAP_PROP_FPS))

    def frames(self) -> Generator[Frame, None, None]:
        number, began = 0, 0.0
        try:
            while self._capture.isOpened() and (read := self._capture.read())[0]:
                now = time.monotonic()  # cameras seldom keep the rate that they state
                began = began if number else now
                rgb = np.asarray(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), np.uint8)
                yield Frame(rgb, number, now - began)
                number += 1
        finally:
            self._capture.release()


class FfmpegDecoder(Decoder):
    def __init__(self, source: str, insecure: bool) -> None:
        self._source, self._opener = source, Opener(source, insecure)
        self.live = "://" in source
        self._count = 0

    def frames(self) -> Generator[Frame, None, None]:
        try:
            yield from self._decode(None)
        except OSError:
            if not self._needs_download():
                raise
        if self._needs_download():
            with TemporaryFile() as copy:
                self._opener.download(self._source, copy)
                yield from self._decode(copy)

    def _needs_download(self) -> bool:
        """An MP4's index may come last, and a simple web server cannot go back to the frames."""
        return "://" in self._source and not (self.live or self.segmented or self._count)

    def _decode(self, copy: IO[bytes] | None) -> Iterator[Frame]:
        import av

        with self._opener.open(copy) as file:
            if not file.streams.video:
                return
            stream = file.streams.best("video")
            assert isinstance(stream, av.VideoStream)
            if not stream.codec_context:
                raise av.error.DecoderNotFoundError(0, "PyAV has no decoder for its codec")
            self._inspect(file, stream)
            display, before, seconds = _Display(stream), None, 0.0
            longest = _SPLICE if int(file.format.flags) & _MAY_SPLICE else math.inf
            for frame in self._decoded(file, stream):
                stamp = self._stamp(file, stream, frame)
                if self._count:
                    step = -1.0 if stamp is None or before is None else stamp - before
                    seconds += step if 0 <= step < longest else 1 / self.rate
                self.damaged += frame.is_corrupt
                self._count, before = self._count + 1, stamp
                yield Frame(display.pixels(frame), self._count - 1, seconds)

    def _inspect(self, file: InputContainer, stream: VideoStream) -> None:
        self.segmented = file.format.name in ("hls", "dash")
        if self.segmented:  # the size is the playlist's
            self.live = not file.duration
        elif re.match("(?i)(https?|ftp)://", self._source):  # only a file has a length
            self.live = not (file.duration or (file.size or 0) > 0)
        # Threads that take a frame each hold frames back.
        stream.codec_context.thread_type = "SLICE" if self.live and not self.segmented else "AUTO"
        rates = [float(rate or 0) for rate in (stream.average_rate, stream.guessed_rate)]
        if int(file.format.flags) & _NO_TIMESTAMPS:  # its average is FFmpeg's default of 25
            rates.reverse()
        self.rate = _first_plausible(*rates)
        self.peak_rate = rates[1] if 1.01 * self.rate < rates[1] <= 240 else self.rate
        self.lost = 0

    def _stamp(self, file: InputContainer, stream: VideoStream, frame: VideoFrame) -> float | None:
        """Return the frame's time by the source's clock, or by ours for a camera that has none."""
        if int(file.format.flags) & _NO_TIMESTAMPS:
            return time.monotonic() if self.live else None
        # AVI has times only for the order of decoding, and FFmpeg's guess at the others is poor.
        ticks = frame.dts if file.format.name == "avi" else frame.pts
        return None if ticks is None or not stream.time_base else ticks * float(stream.time_base)

    def _decoded(self, file: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
        import av

        failure, owed = None, 0
        for packet in self._packets(file, stream):
            owed += packet is not None and not packet.is_discard
            try:
                frames = stream.decode(packet)
            except av.FFmpegError as error:
                if error.errno in (errno.ENOMEM, errno.ENOSYS, errno.EAGAIN):  # not the file's
                    raise
                if not isinstance(error, EOFError):
                    self.lost, owed, failure = self.lost + 1, owed - 1, error
            else:
                owed -= len(frames)
                yield from frames
        if failure and not self._count:
            raise failure
        # Not every loss raises. But outside MP4, a sound packet may hold less than a frame.
        if failure or "mp4" in file.format.name:
            self.lost += max(owed, 0)

    def _packets(self, file: InputContainer, stream: VideoStream) -> Iterator[Packet | None]:
        """Yield the stream's packets, and then None to drain the decoder. Count the missing."""
        # Demuxers pass over damage without a word. A pause looks the same, but skips no bytes.
        packed = "matroska" in file.format.name and "alpha_mode" not in stream.metadata
        position, count, skipped = 0, 0, False
        ends: dict[int, float] = {}  # for each stream, in seconds
        for packet in _demuxed(file):
            index, tick = packet.stream.index, float(packet.time_base or 0)
            if packed and packet.pos is not None:
                skipped |= 0 < position < packet.pos - _BLOCK_OVERHEAD
                position = max(position, packet.pos) + packet.size
            ticks = packet.dts if file.format.name == "avi" else packet.pts
            start = ends.get(index, 0) if ticks is None else ticks * tick
            if index == stream.index:
                if skipped and count:
                    self.lost += max(round((start - ends[index]) * self.rate), 0)
                count, skipped = count + 1, False
                yield packet
            ends[index] = max(ends.get(index, 0), start + (packet.duration or 0) * tick)
        yield None
        if not self.live:
            self.lost += max(self._cut_off(file, stream, count, ends), 0)

    def _cut_off(
        self, file: InputContainer, stream: VideoStream, count: int, ends: dict[int, float]
    ) -> int:
        """Return how many more frames the file's header states than were read."""
        tick = float(stream.time_base or 0)
        if "mp4" in file.format.name and stream.frames and stream.duration:
            # A trimmed MP4 still counts the frames that it no longer shows.
            return min(stream.frames, int(stream.duration * tick * self.rate + 0.01)) - count
        if file.format.name == "avi" and stream.frames:  # which counts its pauses as frames
            return round((stream.frames * tick - ends.get(stream.index, 0)) * self.rate)
        # The length is only roughly right, and may be that of the sound.
        unread = (file.duration or 0) / 1e6 - max(ends.values(), default=0)
        return round(unread * self.rate) if unread > 0.5 else 0


def _demuxed(file: InputContainer) -> Iterator[Packet]:
    """Yield the packets of all streams, past any damage to the container."""
    import av

    failures = 0
    while failures < _MOST_BAD_READS:
        try:
            for packet in file.demux():
                if packet.size:
                    failures = 0
                    yield packet
            return
        except av.InvalidDataError:
            failures += 1


def _first_plausible(*rates: float) -> float:
    return next((rate for rate in rates if 0 < rate <= 1000), USUAL_RATE)


class _Display:
    """Makes of a stored frame what a player shows: square pixels, turned and mirrored."""

    def __init__(self, stream: VideoStream) -> None:
        from av.video.reformatter import VideoReformatter

        self._converter = VideoReformatter()
        aspect = float(stream.sample_aspect_ratio or 1)
        self._aspect = aspect if 0.005 < abs(math.log(aspect)) < math.log(8) else 1.0
        self._rotation: int | None = None
        self._mirrored = False

    def pixels(self, frame: VideoFrame) -> Pixels:
        width, height = frame.width, frame.height
        if self._aspect > 1:  # The short side is stretched, so that no detail is lost.
            width = 2 * round(width * self._aspect / 2)
        elif self._aspect < 1:
            height = 2 * round(height / self._aspect / 2)
        rgb = self._converter.reformat(frame, width, height, "rgb24").to_ndarray()
        if frame.rotation != self._rotation:  # reading side data keeps a frame from being freed
            self._rotation, self._mirrored = frame.rotation, _is_mirrored(frame)
        # FFmpeg's angle is that of the x axis, so what is left of a mirroring flips the other.
        rgb = rgb[::-1] if self._mirrored else rgb
        return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)), np.uint8)


def _is_mirrored(frame: VideoFrame) -> bool:
    with suppress(ValueError):  # before PyAV 19, for a kind of side data that it has no name for
        if matrix := frame.side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            return bool(a * d < b * c)
    return False
