"""What `Detector.track` returns."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from darknetpy.api.detections import Detections
from darknetpy.api.images import LoadedImage
from darknetpy.data.media.images import Pixels
from darknetpy.data.media.video import VideoSource
from darknetpy.results.tracking import Tracker, require_tracking
from darknetpy.results.visible import VisibleDetections


class Tracks(Iterator[Detections]):
    """Each frame's `Detections`, with their `track_ids`, as the video is read.

    The video is released at its end, by `close`, or when this object is dropped.
    """

    frame_rate: float

    def __init__(
        self,
        video: str | int,
        detect: Callable[[Pixels], VisibleDetections],
        insecure: bool = False,
    ) -> None:
        require_tracking()
        stack = ExitStack()
        source = stack.enter_context(VideoSource(video, insecure))
        self._release = weakref.finalize(self, stack.close)
        self.frame_rate = source.rate
        self._frames = enumerate(source.frames(), 1)
        self._detect, self._size, self._tracker = detect, source.size, Tracker(source.rate)

    @property
    def counts(self) -> dict[str, int]:
        """The number of distinct objects of each class, in the frames so far."""
        return self._tracker.counts

    def __next__(self) -> Detections:
        try:
            number, frame = next(self._frames)
        except BaseException:
            self.close()
            raise
        visible = self._detect(frame.pixels)
        self._tracker.update(visible, *self._size, frame.number)
        return Detections(visible, LoadedImage(frame.pixels, frame.pixels), number)

    def close(self) -> None:
        self._frames = enumerate(())
        self._release()
