"""Where the frames of `detector demo` go: files, streams, posts and a window."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack, closing

from darknetpy.cli import interrupts
from darknetpy.cli.output.window import Window
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.images import write_image
from darknetpy.data.media.video import VideoSource
from darknetpy.data.media.video_decoding import Frame
from darknetpy.data.media.video_writing import video_writer
from darknetpy.formats.growing import growing_json_array
from darknetpy.results.visible import VisibleDetections
from darknetpy.serving.streams import JsonStream, MjpegStream, open_stream
from darknetpy.serving.webhook import Webhook


class FrameOutputs:
    def __init__(self, arguments: Arguments, source: VideoSource, stack: ExitStack) -> None:
        """Open those that the flags ask for. The stack closes the files first."""
        flag, enter = arguments.get, stack.enter_context
        self._mjpeg = enter(open_stream(MjpegStream, flag("listen"), flag("mjpeg_port")))
        self._json = enter(open_stream(JsonStream, flag("listen"), flag("json_port")))
        self.notes = [stream.note for stream in (self._mjpeg, self._json) if stream]
        url, only_once = flag("http_post_host"), bool(flag("time_limit_sec"))
        self._webhook = enter(closing(Webhook(url, source.name, only_once))) if url else None
        self._prefix, video, json = map(flag, ("prefix", "out_filename", "json_file_output"))
        self._add_json = enter(growing_json_array(json)) if json else None
        self._add_frame = (
            enter(video_writer(video, source.peak_rate, source.size)) if video else None
        )
        unseen = any(map(flag, ("dont_show", "prefix", "benchmark", "jsonl")))
        self._window = enter(Window("Demo", not unseen))
        self._with_boxes = not (flag("benchmark") or flag("dontdraw_bbox"))
        # A file that ran as fast as it can would be over before anyone had seen it.
        is_burst = not source.live or source.segmented
        self._is_paced = bool(self.notes) and is_burst and not flag("benchmark")
        self._zero = -math.inf  # when the video's time 0 was due

    def add(self, number: int, frame: Frame, visible: VisibleDetections) -> bool:
        """Send a frame to every output. Return False once the user wants to stop."""
        is_seen = self._prefix or self._add_frame or self._mjpeg or self._window.wanted
        picture = visible.drawn_on(frame.pixels) if self._with_boxes and is_seen else frame.pixels
        record = visible.json_frame(number, None) if self._add_json or self._json else ""
        if self._is_paced:
            self._wait_until(frame.time)
        with interrupts.held():  # every output gets the frame, or none does
            if self._add_json:
                self._add_json(record)
            if self._prefix:
                write_image(f"{self._prefix}_{number:08d}.jpg", picture, quality=95)
            if self._add_frame:
                self._add_frame(picture, frame.time)
            if self._mjpeg:
                self._mjpeg.publish(picture)
            if self._json:
                self._json.publish(record)
            if self._webhook:
                self._webhook.publish(visible)
        return self._window.show(picture, milliseconds=1)

    def _wait_until(self, seconds: float) -> None:
        """Wait for a moment of the video. After a delay it goes on at its rate, and not faster."""
        now = time.monotonic()
        self._zero = max(self._zero, now - seconds)
        time.sleep(max(self._zero + seconds - now, 0))
