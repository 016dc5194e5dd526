"""`-mjpeg_port` in training: the chart, for a browser."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from darknetpy.data.media.images import decode_image
from darknetpy.serving.streams import MjpegStream, open_stream
from darknetpy.training.options import TrainOptions
from darknetpy.training.sinks.chart import ShowChart

_QUALITY = 90  # text and thin lines need more than video does


@contextmanager
def chart_stream(options: TrainOptions) -> Iterator[ShowChart | None]:
    """Give the function that sends a chart, or None without the flag.

    The port opens with the first chart, which only one of torchrun's processes draws.
    """
    streams: list[MjpegStream | None] = []

    def show(png: bytes) -> None:
        if not streams:
            opening = open_stream(MjpegStream, options.listen, options.mjpeg_port)
            streams.append(stack.enter_context(opening))
        if stream := streams[0]:
            stream.publish(decode_image(png, "chart.png", 3), _QUALITY)

    with ExitStack() as stack:
        yield show if (options.mjpeg_port or 0) > 0 else None
