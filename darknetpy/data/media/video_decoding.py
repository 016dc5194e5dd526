"""Decoding video: files and URLs with PyAV, and cameras, image sequences and pipelines with OpenCV.

OpenCV cannot tell a damaged packet from the end, and its releases turn phone video differently.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from fractions import Fraction
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_TIMEOUTS = 30.0, 30.0  # seconds for a stream to open, and for which it may then be silent
_MOST_BAD_READS = 1000  # in a row, before the rest of a container is given up
_LONGEST_GAP = 60.0  # seconds; a longer jump of the timestamps is a splice and not a loss
_OPTIONS = {"rtsp_flags": "prefer_tcp", "reconnect": "1", "reconnect_delay_max": "4"}


class Decoder:
    """Gives RGB frames. `live` and `rate` hold from the first frame on."""

    live = False
    rate = 0.0  # frames a second, or 0 if none is stated
    lost = 0  # frames that could not be decoded
    damaged = 0  # frames that were decoded with errors

    def frames(self) -> Generator[Pixels, None, None]:
        raise NotImplementedError


class OpenCvDecoder(Decoder):
    def __init__(self, source: str | int, live: bool) -> None:
        self._capture = cv2.VideoCapture(source)  # macOS grants a camera to the main thread only
        self.live, self.rate = live, self._capture.get(cv2.CAP_PROP_FPS)

    def frames(self) -> Generator[Pixels, None, None]:
        stated = 0 if self.live else int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        count = failures = 0
        try:
            while self._capture.isOpened() and failures < _MOST_BAD_READS:
                has_frame, frame = self._capture.read()
                failures = 0 if has_frame else failures + 1
                if has_frame:
                    count += 1
                    yield np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)
                elif count + failures >= stated:
                    break
            self.lost = max(stated - count, 0)
        finally:
            self._capture.release()


class FfmpegDecoder(Decoder):
    def __init__(self, source: str) -> None:
        self._source = source
        self.live = "://" in source
        self._timeline = _Timeline(0)

    def frames(self) -> Generator[Pixels, None, None]:
        # Never before cv2: with PyAV's copy of libxcb loaded first, `cv2.imshow` hangs.
        from av.video.reformatter import VideoReformatter

        converter = VideoReformatter()
        for frame in self._all_frames():
            self.damaged += frame.is_corrupt
            rgb = converter.reformat(frame, format="rgb24").to_ndarray()
            yield np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)), np.uint8)

    def _all_frames(self) -> Iterator[VideoFrame]:
        try:
            yield from self._decode(self._source)
        except OSError:
            if self.live or self._timeline.count or "://" not in self._source:
                raise
            # An MP4's index may come last, and a simple web server cannot go back.
            with TemporaryFile() as copy, self._open(self._source, "data") as raw:
                copy.writelines(bytes(packet) for packet in raw.demux())
                copy.seek(0)
                yield from self._decode(copy)

    def _open(self, source: str | IO[bytes], kind: str | None = None) -> InputContainer:
        import av

        timeout = _TIMEOUTS if "://" in self._source else None
        return av.open(source, "r", kind, _OPTIONS, timeout=timeout, metadata_errors="ignore")

    def _decode(self, source: str | IO[bytes]) -> Iterator[VideoFrame]:
        import av

        with self._open(source) as file:
            if not file.streams.video:
                return
            stream = file.streams.best("video")
            assert isinstance(stream, av.VideoStream)
            if re.match("(?i)(https?|ftp)://", self._source):  # only a file has a length
                self.live = not (file.duration or (file.size or 0) > 0)
            stream.thread_type = "SLICE" if self.live else "AUTO"  # whose threads hold frames back
            self.rate = float(stream.average_rate or stream.guessed_rate or 0)
            self.lost, self._timeline = 0, _Timeline(self.rate)
            for packet in _packets(file):
                if packet is not None:
                    self._timeline.add_packet(packet)
                    if packet.stream.index != stream.index:
                        continue
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError as error:
                    self.lost += packet is not None and not isinstance(error, EOFError)
                    continue
                for frame in frames:
                    self._timeline.add_frame(frame.pts, stream.time_base)
                    yield frame
            if not self.live:
                self.lost = max(self._timeline.missing(file, stream), 0) or self.lost


def _packets(file: InputContainer) -> Iterator[Packet | None]:
    """Yield the packets, past any damage to the container, and then None to drain the decoder."""
    import av

    failures = 0
    while failures < _MOST_BAD_READS:
        try:
            for packet in file.demux():
                if packet.size:
                    failures = 0
                    yield packet
            break
        except av.InvalidDataError:
            failures += 1
    yield None


class _Timeline:
    """Counts the frames that a demuxer has skipped, which it does not report."""

    def __init__(self, rate: float) -> None:
        self.count = self._gaps = self._in_gaps = 0
        self._rate, self._end = rate, 0.0
        self._latest: float | None = None

    def add_packet(self, packet: Packet) -> None:
        """Packets of every stream count, since the sound may outlast the picture."""
        if packet.pts is not None and packet.time_base:
            self._end = max(
                self._end, float((packet.pts + (packet.duration or 0)) * packet.time_base)
            )

    def add_frame(self, ticks: int | None, tick: Fraction | None) -> None:
        self.count += 1
        time = float(ticks * tick) if ticks is not None and tick else None
        if time is not None and self._latest is not None and time - self._latest < _LONGEST_GAP:
            skipped = max(round((time - self._latest) * self._rate) - 1, 0)
            self._gaps, self._in_gaps = self._gaps + (skipped > 0), self._in_gaps + skipped
        self._latest = time

    def missing(self, file: InputContainer, stream: VideoStream) -> int:
        if "mp4" in file.format.name and stream.frames and stream.duration and stream.time_base:
            # A trimmed MP4 still holds, and counts, the frames that it no longer shows.
            shown = int(stream.duration * stream.time_base * self._rate + 0.01)
            return min(stream.frames, shown) - self.count
        rate_varies = self._gaps > 1 + self.count / 20  # as a screen recording's does
        harmless = self._in_gaps * rate_varies
        if stream.frames:
            return stream.frames - self.count - harmless
        unread = (file.duration or 0) / 1e6 - self._end  # in seconds, and only roughly so
        return self._in_gaps - harmless + (round(unread * self._rate) if unread > 0.5 else 0)
