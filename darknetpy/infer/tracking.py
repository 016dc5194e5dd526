"""Follows boxes from frame to frame with trackforge's ByteTrack, and counts the objects."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from darknetpy.infer.shown import Shown
from darknetpy.optional import require

_FRAMES_TO_CONFIRM = 3  # so that a box that flickers up is no object
_SECONDS_OF_PATIENCE = 1.0  # for which a hidden object keeps its number


@dataclass
class _Track:
    sightings: int = 0
    last_frame: int = 0
    number: int | None = None  # given once it is confirmed
    votes: Counter[str] = field(default_factory=Counter)  # the sum of each class's scores

    @property
    def name(self) -> str:
        return self.votes.most_common(1)[0][0]


class Tracker:
    """Numbers objects from 1. Classes play no part, so a van may be a car and then a truck."""

    def __init__(self, frame_rate: float) -> None:
        require_tracking()
        from trackforge import BYTETRACK

        self._patience = max(round(frame_rate * _SECONDS_OF_PATIENCE), 2 * _FRAMES_TO_CONFIRM)
        # The boxes have passed the user's threshold, so each may start a track.
        self._byte_track = BYTETRACK(track_thresh=0, det_thresh=0, track_buffer=self._patience)
        self._tracks: dict[int, _Track] = {}  # by the library's number
        self._gone: Counter[str] = Counter()
        self._frame = self._objects = 0

    def update(self, shown: Shown, width: int, height: int) -> None:
        """Set the `track_ids` of the next frame's boxes. A box that is too new has None."""
        self._frame += 1
        centres, sides = np.hsplit(shown.boxes * ([width, height] * 2), 2)
        boxes = np.hstack([centres - sides / 2, sides.clip(min=1)]).tolist()
        scores, class_ids = shown.scores.max(1).tolist(), shown.scores.argmax(1).tolist()
        matches = self._byte_track.update(list(zip(boxes, scores, class_ids, strict=True)))
        shown.track_ids = [None] * len(boxes)
        for key, *_, box in sorted(matches):
            if box is None:
                continue
            track = self._tracks.setdefault(key, _Track())
            track.sightings, track.last_frame = track.sightings + 1, self._frame
            track.votes.update({shown.names[class_ids[box]]: scores[box]})
            if not track.number and track.sightings >= min(_FRAMES_TO_CONFIRM, self._frame):
                track.number = self._objects = self._objects + 1
            shown.track_ids[box] = track.number
        self._forget_the_gone()

    @property
    def counts(self) -> dict[str, int]:
        """The distinct objects so far, each under the class that it scored most for."""
        present = Counter(track.name for track in self._tracks.values() if track.number)
        return dict((self._gone + present).most_common())

    def _forget_the_gone(self) -> None:
        """Keep memory flat on a camera that runs for weeks."""
        for key, track in list(self._tracks.items()):
            if self._frame - track.last_frame > self._patience + 1:
                del self._tracks[key]
                self._gone[track.name] += bool(track.number)


def require_tracking() -> None:
    require("Tracking", "trackforge")
