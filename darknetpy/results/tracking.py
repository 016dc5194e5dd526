"""Follows boxes from frame to frame with trackforge's ByteTrack, and counts the objects.

ByteTrack needs an object's boxes to overlap. One that is too fast for that is followed here, once
three of its boxes lie evenly on a line. Larger boxes for ByteTrack would confuse neighbours.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.optional import require
from darknetpy.results.visible import VisibleDetections

_FRAMES_TO_CONFIRM = 3  # so that a box that flickers up is no object
_SECONDS_OF_PATIENCE = 1.0  # for which a hidden object keeps its number
_LEAST_MATCH = 0.1  # the IoU of a box with the place where its object is expected
_SAME_OBJECT = 0.5  # the IoU above which boxes of different classes are one object
_FAST, _FASTEST = 0.5, 8.0  # in an object's own widths and heights, from one frame to the next
_MOST_GROWTH = 1.6  # of a fast object's width or height, from one sighting to the next


class _Sighting(NamedTuple):
    frame: int  # among those that the tracker has seen
    moment: int  # the frame's number in the video, which also counts the dropped
    centre: complex
    width: float
    height: float

    def sizes(self, way: complex) -> float:
        """Return the length of a way, in this box's widths and heights."""
        return math.hypot(way.real / self.width, way.imag / self.height)

    def resembles(self, other: _Sighting) -> bool:
        ratios = self.width / other.width, self.height / other.height
        return all(1 / _MOST_GROWTH < ratio < _MOST_GROWTH for ratio in ratios)

    def speed_from(self, earlier: _Sighting) -> float:
        return self.sizes(self.centre - earlier.centre) / (self.frame - earlier.frame)


@dataclass(eq=False)
class _Track:
    path: list[_Sighting] = field(default_factory=list)  # the last three
    key: int | None = None  # ByteTrack's number for its latest box
    number: int | None = None  # given once it is confirmed
    votes: Counter[str] = field(default_factory=Counter)  # the sum of each class's scores

    @property
    def name(self) -> str:
        return self.votes.most_common(1)[0][0]

    @property
    def speed(self) -> float:
        """The higher of the last two, since a step with a bounce in it is short."""
        return max((b.speed_from(a) for a, b in itertools.pairwise(self.path)), default=0)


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
        self._tracks: list[_Track] = []
        self._gone: Counter[str] = Counter()
        self._frame = self._objects = 0

    def update(
        self, visible: VisibleDetections, width: int, height: int, moment: int | None = None
    ) -> None:
        """Set the `track_ids` of the next frame's boxes. A box that is too new has None.

        `moment` is the frame's number in a video from which frames may have been dropped.
        """
        self._frame += 1
        centres, sides = np.hsplit(visible.boxes * ([width, height] * 2), 2)
        boxes = np.hstack([centres - sides / 2, sides.clip(min=1)])
        scores, class_ids = visible.scores.max(1).tolist(), visible.scores.argmax(1).tolist()
        leaders = _leaders(boxes, scores, class_ids)
        inputs = list(dict.fromkeys(leaders.values()))
        matches = self._byte_track.update([(boxes[i].tolist(), scores[i], 0) for i in inputs])
        keys = {inputs[place]: key for key, *_, place in sorted(matches) if place is not None}
        when = self._frame, self._frame if moment is None else moment
        sightings = {
            box: _Sighting(*when, complex(*centres[box]), *boxes[box, 2:].tolist()) for box in keys
        }
        tracks = self._match(sightings, keys)
        for box, track in tracks.items():
            track.path, track.key = [*track.path[-2:], sightings[box]], keys[box]
            track.votes.update({visible.names[class_ids[box]]: scores[box]})
        for track in tracks.values():
            if not track.number:
                self._confirm(track)
        numbers = {box: track.number for box, track in tracks.items()}
        visible.track_ids = [numbers.get(leaders[box]) for box in range(len(boxes))]
        self._forget_the_gone()

    @property
    def counts(self) -> dict[str, int]:
        """The distinct objects so far, each under the class that it scored most for."""
        present = Counter(track.name for track in self._tracks if track.number)
        return dict((self._gone + present).most_common())

    def _match(self, sightings: dict[int, _Sighting], keys: dict[int, int]) -> dict[int, _Track]:
        """Return each box's track: a fast one that expects it, else ByteTrack's, else a new one."""
        by_key = {track.key: track for track in self._tracks}
        known = {box: by_key[key] for box, key in keys.items() if key in by_key}
        fast = [track for track in self._tracks if track.number and track.speed >= _FAST]
        settled = {
            box
            for box, track in known.items()
            if track.number and track not in fast and self._frame - track.path[-1].frame <= 2
        }
        free = {box: seen for box, seen in sightings.items() if box not in settled}
        matched = _pair(fast, free, lambda t, seen: _deviation(t.path[-2], t.path[-1], seen))
        claimed = set(matched.values())
        matched |= {b: t for b, t in known.items() if b not in matched and t not in claimed}
        astray = [track for track in fast if track not in matched.values()]
        new = {box: seen for box, seen in sightings.items() if box not in matched}
        matched |= _pair(astray, new, lambda track, seen: _leap(track.path[-1], seen, track.speed))
        for box in sightings.keys() - matched.keys():
            self._tracks.append(matched.setdefault(box, _Track()))
        for track in by_key.values():  # a key whose box went to another track goes with it
            track.key = None if track.key in keys.values() else track.key
        return {box: matched[box] for box in keys}

    def _confirm(self, track: _Track) -> None:
        """Give a track its number, if it has been seen enough, or ends a fast object's line."""
        if len(track.path) < _FRAMES_TO_CONFIRM and (lines := list(self._lines_to(track))):
            *earlier, _ = min(lines, key=lambda line: _bend(*line))
            start = earlier[0].path[0]
            for part in reversed(earlier):
                self._absorb(track, part)
            # It may be an object that stood still until it was hit.
            kicked = [other for other in self._ended_before(start) if other.number]
            pairs = _pair(kicked, {0: start}, lambda t, s: _leap(t.path[-1], s, track.speed))
            if pairs and not track.number:
                self._absorb(track, pairs[0])
        if not track.number and len(track.path) >= min(_FRAMES_TO_CONFIRM, self._frame):
            track.number = self._objects = self._objects + 1

    def _lines_to(self, track: _Track) -> Iterator[tuple[_Track, ...]]:
        """Yield the runs of tracks whose last three sightings are fast, straight and even."""
        for before in self._ended_before(track.path[0]):
            lines: list[tuple[_Track, ...]] = [(before, track)]
            if len(before.path) + len(track.path) < _FRAMES_TO_CONFIRM:
                firsts = () if before.number else self._ended_before(before.path[0])
                lines = [(first, before, track) for first in firsts]
            yield from (line for line in lines if _bend(*line) < 1)

    def _ended_before(self, seen: _Sighting) -> Iterator[_Track]:
        """Yield the tracks that a box may continue, if one frame at most has missed it."""
        for track in self._tracks:
            last = track.path[-1]
            near = 0 < seen.frame - last.frame <= 2 and seen.speed_from(last) <= _FASTEST
            if near and seen.resembles(last):
                yield track

    def _absorb(self, track: _Track, earlier: _Track) -> None:
        track.path = [*earlier.path, *track.path][-3:]
        track.number = track.number or earlier.number
        track.votes.update(earlier.votes)
        self._tracks.remove(earlier)

    def _forget_the_gone(self) -> None:
        """Keep memory flat on a camera that runs for weeks."""
        for track in list(self._tracks):
            if self._frame - track.path[-1].frame > self._patience + 1:
                self._tracks.remove(track)
                self._gone[track.name] += bool(track.number)


def _deviation(first: _Sighting, second: _Sighting, third: _Sighting) -> float:
    """Return how far a box is from where two earlier ones point. Up to 1 is near enough."""
    ahead = (third.moment - second.moment) / (second.moment - first.moment)
    way = (second.centre - first.centre) * ahead
    return second.sizes(third.centre - second.centre - way) / min(0.3 + second.sizes(way) / 4, 2)


def _bend(*line: _Track) -> float:
    """Return the deviation of these tracks' last three sightings, or infinity if they are slow."""
    first, second, third = [seen for track in line for seen in track.path][-3:]
    is_fast = min(second.speed_from(first), third.speed_from(second)) >= _FAST
    return _deviation(first, second, third) if is_fast else math.inf


def _leap(last: _Sighting, seen: _Sighting, speed: float) -> float:
    """Return how far a box is for an object that has just changed its course. Up to 1 is near."""
    reach = 1.25 * speed + _FAST
    return seen.speed_from(last) / reach if seen.frame - last.frame == 1 else math.inf


def _pair(
    tracks: list[_Track],
    sightings: dict[int, _Sighting],
    cost: Callable[[_Track, _Sighting], float],
) -> dict[int, _Track]:
    """Match boxes to tracks of their size, the cheapest pairs first, at a cost below 1."""
    offers = sorted(
        (price, box, place)
        for place, track in enumerate(tracks)
        for box, seen in sightings.items()
        if seen.resembles(track.path[-1]) and (price := cost(track, seen)) < 1
    )
    pairs: dict[int, _Track] = {}
    for _, box, place in offers:
        if box not in pairs and tracks[place] not in pairs.values():
            pairs[box] = tracks[place]
    return pairs


def _leaders(
    boxes: NDArray[np.float64], scores: list[float], class_ids: list[int]
) -> dict[int, int]:
    """Map each box, best first, to the best box of its object. NMS leaves one for each class."""
    from pycocotools.mask import iou

    overlaps, classes = iou(boxes, boxes, [0] * len(boxes)), np.array(class_ids)
    leaders: dict[int, int] = {}
    for box in np.argsort(scores)[::-1].tolist():
        if leaders.setdefault(box, box) == box:
            duplicates = (overlaps[box] > _SAME_OBJECT) & (classes != classes[box])
            for duplicate in np.flatnonzero(duplicates).tolist():
                leaders.setdefault(duplicate, box)
    return leaders


def require_tracking() -> None:
    require("Tracking", "trackforge")
