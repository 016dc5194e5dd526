"""Finds small objects in a large picture, by running the network on overlapping tiles of it.

The tiles are cut from the picture at its own scale, then from its half, its quarter and so on, and
last comes the whole. Without the halves, an object of a few tiles' size would be seen only in
pieces or as a speck; they add a third to the work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.infer.predict import RawDetections
from darknetpy.results.seams import Corners, as_found, merge, sightings

_OVERLAP = 0.35  # the least share of a tile that its neighbour also sees
_SMALL = 0.25  # a box below this share of a scaled-down tile is left to the finer ones
_GREY = 128

Detect = Callable[[Sequence[Pixels]], list[RawDetections]]


def detect_in_tiles(
    detect: Detect, image: Pixels, size: tuple[int, int], batch: int, nms: float, agnostic: bool
) -> RawDetections:
    """Return one picture's boxes. `size` is the network's, and `batch` tiles are held at a time."""
    height, width = image.shape[:2]
    (whole,) = detect([image])
    if width <= size[0] and height <= size[1]:
        return whole
    waiting, seen = tiles(image, size), []
    while group := list(itertools.islice(waiting, batch)):
        for (_, place), found in zip(group, detect([tile for tile, _ in group]), strict=True):
            is_scaled = place[2] - place[0] > size[0] or place[3] - place[1] > size[1]
            seen.append(sightings(_large(found) if is_scaled else found, place, width, height))
    seen.append(sightings(_large(whole), (0, 0, width, height), width, height))
    return as_found(merge(seen, nms, agnostic), whole.scores.shape[1], width, height)


def tiles(image: Pixels, size: tuple[int, int]) -> Iterator[tuple[Pixels, Corners]]:
    """Yield each tile, at the network's size, with its corners in the picture's pixels."""
    (across, down), level = size, image
    while level.shape[1] > across or level.shape[0] > down:
        height, width, channels = level.shape
        x, y = image.shape[1] / width, image.shape[0] / height
        for top, left in itertools.product(_starts(height, down), _starts(width, across)):
            tile = np.full((down, across, channels), _GREY, np.uint8)
            part = level[top : top + down, left : left + across]
            tile[: part.shape[0], : part.shape[1]] = part
            yield tile, (left * x, top * y, (left + across) * x, (top + down) * y)
        half = math.ceil(width / 2), math.ceil(height / 2)
        halved = cv2.resize(level, half, interpolation=cv2.INTER_AREA)
        level = np.asarray(halved, np.uint8).reshape(*half[::-1], channels)


def _large(found: RawDetections) -> RawDetections:
    large = found.boxes[:, 2:].max(1) > _SMALL
    return RawDetections(found.boxes[large], found.objectness[large], found.scores[large])


def _starts(length: int, side: int) -> list[int]:
    """Return where tiles begin along an axis: evenly spaced, from one edge to the other."""
    spare = max(length - side, 0)
    count = math.ceil(spare / (side * (1 - _OVERLAP))) + 1
    return np.linspace(0, spare, count).round().astype(int).tolist()
