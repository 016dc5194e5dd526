"""Writing frames to a video file, which stays playable however the run ends."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError, located
from darknetpy.formats.growing import GrowingFile
from darknetpy.machine import usable_cores

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import OutputContainer

logger = logging.getLogger(__name__)

_H264 = ("libx264", "libopenh264")  # what browsers play; an FFmpeg may have either, or neither
_ENCODERS = {".webm": ("libvpx",), **dict.fromkeys((".mp4", ".m4v", ".mov", ".mkv", ".ts"), _H264)}
_DIVX = "mpeg4"  # Darknet's choice, for all other files
_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "21", "bf": "0"},
    "libvpx": {"deadline": "realtime", "cpu-used": "-8", "crf": "10", "b": "20M"},
    _DIVX: {"qmax": "4"},
}
# All is flushed each second. An MP4 is written in fragments, which play without the index that a
# kill would cost, and becomes a plain one when it is closed.
_MUXER_OPTIONS = {
    "movflags": "hybrid_fragmented",
    "frag_duration": "1000000",
    "cluster_time_limit": "1000",
    "flush_packets": "1",
}
_MOST_TICKS = 65535  # in a second, for MPEG-4
_BT601 = 6  # FFmpeg's number for the colour matrix that it converts with


@contextmanager
def video_writer(
    path: str, rate: float, size: tuple[int, int]
) -> Iterator[Callable[[Pixels], None]]:
    """Give a function that adds an RGB frame. An interruption keeps those added so far."""
    import av  # after cv2, for the reason in video_decoding.py
    from av.video.reformatter import VideoReformatter

    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir() or (os.path.exists(path) and not os.path.isfile(path)):
        raise DarknetError("cannot write the video: name a file in a folder that exists.", path)
    with GrowingFile(path) as growing, ExitStack() as stack:
        try:
            file = av.open(os.fspath(growing.path), "w", container_options=_MUXER_OPTIONS)
            stack.callback(_close_quietly, file)
            stream = _add_stream(file, path, rate, size)
            with growing.writing():
                file.start_encoding()
        except (ValueError, av.FFmpegError) as error:
            raise DarknetError(
                f"cannot write the video: use .mp4, .webm, .mkv or .avi, for frames of {size[0]}x"
                f"{size[1]}.",
                path,
            ) from error
        converter, count = VideoReformatter(), 0
        right, below = stream.width - size[0], stream.height - size[1]

        def add(rgb: Pixels) -> None:
            nonlocal count
            fitted = rgb if rgb.shape[1::-1] == size else cv2.resize(rgb, size)
            if right or below:
                fitted = cv2.copyMakeBorder(fitted, 0, below, 0, right, cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_ndarray(np.asarray(fitted, np.uint8), "rgb24")
            frame = converter.reformat(frame, format="yuv420p")
            frame.pts, count = count, count + 1
            with growing.writing():
                file.mux(stream.encode(frame))
            growing.has_results = True

        try:
            yield add
        finally:
            if not growing.failed:
                with growing.writing():
                    file.mux(stream.encode(None))
                    file.close()


def _add_stream(
    file: OutputContainer, path: str, rate: float, size: tuple[int, int]
) -> VideoStream:
    import av

    wanted = _ENCODERS.get(Path(path).suffix.lower(), ())
    encoder = next((name for name in wanted if name in av.codecs_available), _DIVX)
    if wanted and encoder == _DIVX:
        logger.warning("This FFmpeg lacks %s, so browsers will not play the video.", wanted[0])
    seconds_a_frame = Fraction(1 / rate).limit_denominator(_MOST_TICKS)
    stream = file.add_stream(encoder, 1 / seconds_a_frame, _ENCODER_OPTIONS.get(encoder, {}))
    assert isinstance(stream, av.VideoStream)
    width, height = size
    if encoder in _H264 and (width % 2 or height % 2):
        width, height = width + width % 2, height + height % 2
        note = f"H.264 needs even sides, so {size[0]}x{size[1]} is padded to {width}x{height}."
        logger.info("%s", located(note, path))
    context = stream.codec_context
    context.width, context.height, context.pix_fmt = width, height, "yuv420p"
    context.colorspace = _BT601  # browsers would take large frames for BT.709
    context.gop_size = max(round(2 * rate), 1)
    context.thread_type, context.thread_count = "AUTO", min(usable_cores(), 4)
    if file.format.name == "avi" and encoder == _DIVX:
        context.codec_tag = "DIVX"
    return stream


def _close_quietly(file: OutputContainer) -> None:
    """Close a file whose fault, if it has one, is already being reported."""
    with suppress(OSError):
        file.close()
