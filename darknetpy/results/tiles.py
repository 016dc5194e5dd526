"""Finds small objects in a large picture, by running the network on overlapping tiles of it.

The tiles are cut from the picture at its own scale, then from its half, its quarter and so on, and
last comes the whole. Without the halves, an object of a few tiles' size would be seen only in
pieces or as a speck; they add a third to the work. A model that was trained on tiles names the
scales that it needs, and sees no others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.infer.predict import RawDetections
from darknetpy.results.seams import Corners, Sightings, as_detections, merge, sightings

_OVERLAP = 0.35  # the least share of a tile that its neighbour also sees
_SMALL = 0.25  # a box below this share of a scaled-down tile is left to the finer ones
_GREY = 128

Detect = Callable[[Sequence[Pixels]], list[RawDetections]]


def detect_in_tiles(
    detect: Detect,
    image: Pixels,
    size: tuple[int, int],
    batch: int,
    nms: float,
    agnostic: bool,
    scales: Sequence[float] = (),
) -> RawDetections:
    """Return one picture's boxes. `size` is the network's, and `batch` tiles are held at a time.

    `scales` are in network pixels per picture pixel, the finest first.
    """
    height, width = image.shape[:2]
    if not scales and width <= size[0] and height <= size[1]:
        return detect([image])[0]
    seen: list[Sightings] = []
    for number, level in enumerate(_levels(image, size, scales)):
        waiting = _tiles(level, size, width, height)
        while group := list(itertools.islice(waiting, batch)):
            for (_, place), found in zip(group, detect([tile for tile, _ in group]), strict=True):
                seen.append(sightings(_large(found) if number else found, place, width, height))
    if not scales:
        seen.append(sightings(_large(detect([image])[0]), (0, 0, width, height), width, height))
    return as_detections(merge(seen, nms, agnostic), found.scores.shape[1], width, height)


def tiles_of(image: Pixels, size: tuple[int, int], scales: Sequence[float]) -> list[Pixels]:
    """Return all that a model with these scales sees of a picture."""
    return [tile for level in _levels(image, size, scales) for tile, _ in _tiles(level, size, 1, 1)]


def _levels(image: Pixels, size: tuple[int, int], scales: Sequence[float]) -> Iterator[Pixels]:
    """Yield the picture at each scale, or without any, its halvings that exceed a tile."""
    height, width = image.shape[:2]
    level = image
    for scale in scales or (0.5**halvings for halvings in itertools.count()):
        sides = math.ceil(width * scale), math.ceil(height * scale)
        if not scales and sides[0] <= size[0] and sides[1] <= size[1]:
            return
        if scale != 1:
            resized = cv2.resize(level, sides, interpolation=cv2.INTER_AREA)
            level = np.asarray(resized, np.uint8).reshape(*sides[::-1], -1)
        yield level


def _tiles(
    level: Pixels, size: tuple[int, int], width: int, height: int
) -> Iterator[tuple[Pixels, Corners]]:
    """Yield each tile of a level, with its corners in a picture of this width and height."""
    (across, down), (rows, columns, channels) = size, level.shape
    x, y = width / columns, height / rows
    for top, left in itertools.product(_starts(rows, down), _starts(columns, across)):
        tile = np.full((down, across, channels), _GREY, np.uint8)
        part = level[top : top + down, left : left + across]
        tile[: part.shape[0], : part.shape[1]] = part
        yield tile, (left * x, top * y, (left + across) * x, (top + down) * y)


def _large(found: RawDetections) -> RawDetections:
    large = found.boxes[:, 2:].max(1) > _SMALL
    return RawDetections(found.boxes[large], found.objectness[large], found.scores[large])


def _starts(length: int, side: int) -> list[int]:
    """Return where tiles begin along an axis: evenly spaced, from one edge to the other."""
    spare = max(length - side, 0)
    count = math.ceil(spare / (side * (1 - _OVERLAP))) + 1
    return np.linspace(0, spare, count).round().astype(int).tolist()
