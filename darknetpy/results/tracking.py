"""Follows boxes from frame to frame with trackforge's ByteTrack, and counts the objects."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from darknetpy.optional import require
from darknetpy.results.visible import VisibleDetections

_FRAMES_TO_CONFIRM = 3  # so that a box that flickers up is no object
_SECONDS_OF_PATIENCE = 1.0  # for which a hidden object keeps its number
_LEAST_MATCH = 0.1  # the IoU of a box with the place where its object is expected
_SAME_OBJECT = 0.5  # the IoU above which boxes of different classes are one object


@dataclass
class _Track:
    sightings: int = 0
    last_frame: int = 0
    number: int | None = None  # given once it is confirmed
    votes: dict[str, float] = field(default_factory=dict)  # the sum of each class's scores

    @property
    def name(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)


class Tracker:
    """Numbers objects from 1. Classes play no part, so a van may be a car and then a truck."""

    def __init__(self, frame_rate: float) -> None:
        require_tracking()
        from trackforge import BYTETRACK

        self._patience = max(round(frame_rate * _SECONDS_OF_PATIENCE), 2 * _FRAMES_TO_CONFIRM)
        # The boxes have passed the user's threshold, so each may start a track.
        self._byte_track = BYTETRACK(
            track_thresh=0, det_thresh=0, match_thresh=1 - _LEAST_MATCH, track_buffer=self._patience
        )
        self._tracks: dict[int, _Track] = {}  # by the library's number
        self._gone: Counter[str] = Counter()
        self._frame = self._objects = 0

    def update(self, shown: VisibleDetections, width: int, height: int) -> None:
        """Set the `track_ids` of the next frame's boxes. A box that is too new has None."""
        self._frame += 1
        centres, sides = np.hsplit(shown.boxes * ([width, height] * 2), 2)
        boxes = np.hstack([centres - sides / 2, sides.clip(min=1)])
        scores, class_ids = shown.scores.max(1).tolist(), shown.scores.argmax(1).tolist()
        leaders = _leaders(boxes, scores, class_ids)
        inputs = list(dict.fromkeys(leaders.values()))
        matches = self._byte_track.update([(boxes[i].tolist(), scores[i], 0) for i in inputs])
        numbers = {}
        for key, *_, position in sorted(matches):
            if position is not None:
                box, track = inputs[position], self._tracks.setdefault(key, _Track())
                numbers[box] = self._sight(track, shown.names[class_ids[box]], scores[box])
        shown.track_ids = [numbers.get(leaders[box]) for box in range(len(boxes))]
        self._forget_the_gone()

    @property
    def counts(self) -> dict[str, int]:
        """The distinct objects so far, each under the class that it scored most for."""
        present = Counter(track.name for track in self._tracks.values() if track.number)
        return dict((self._gone + present).most_common())

    def _sight(self, track: _Track, name: str, score: float) -> int | None:
        track.sightings, track.last_frame = track.sightings + 1, self._frame
        track.votes[name] = track.votes.get(name, 0) + score
        if not track.number and track.sightings >= min(_FRAMES_TO_CONFIRM, self._frame):
            track.number = self._objects = self._objects + 1
        return track.number

    def _forget_the_gone(self) -> None:
        """Keep memory flat on a camera that runs for weeks."""
        for key, track in list(self._tracks.items()):
            if self._frame - track.last_frame > self._patience + 1:
                del self._tracks[key]
                self._gone[track.name] += bool(track.number)


def _leaders(
    boxes: NDArray[np.float64], scores: list[float], class_ids: list[int]
) -> dict[int, int]:
    """Map each box, best first, to the best box of its object. NMS leaves one for each class."""
    from pycocotools.mask import iou

    overlaps, classes = iou(boxes, boxes, [0] * len(boxes)), np.array(class_ids)
    leaders: dict[int, int] = {}
    for box in np.argsort(scores)[::-1].tolist():
        if leaders.setdefault(box, box) == box:
            references = (overlaps[box] > _SAME_OBJECT) & (classes != classes[box])
            for reference in np.flatnonzero(references).tolist():
                leaders.setdefault(reference, box)
    return leaders


def require_tracking() -> None:
    require("Tracking", "trackforge")
