"""Finds small objects in a large picture, by running the network on overlapping tiles of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.infer.predict import Found
from darknetpy.infer.seams import Corners, as_found, merge, sightings

OVERLAP = 0.5  # the least share of a tile that its neighbour also sees
LEVELS = 99
_GREY = 128

Detect = Callable[[Sequence[Pixels]], list[Found]]


def detect_in_tiles(
    detect: Detect, image: Pixels, size: tuple[int, int], batch: int, nms: float, agnostic: bool
) -> Found:
    """Return one picture's boxes. `size` is the network's, and `batch` tiles are held at a time."""
    height, width = image.shape[:2]
    (whole,) = detect([image])
    if width <= size[0] and height <= size[1]:
        return whole
    waiting, seen = tiles(image, size), []
    while group := list(itertools.islice(waiting, batch)):
        for (_, place), found in zip(group, detect([tile for tile, _ in group]), strict=True):
            seen.append(sightings(found, place, width, height))
    seen.append(sightings(whole, (0, 0, width, height), width, height))
    return as_found(merge(seen, nms, agnostic), whole.scores.shape[1], width, height)


def tiles(image: Pixels, size: tuple[int, int]) -> Iterator[tuple[Pixels, Corners]]:
    """Yield each tile, at the network's size, with its corners in the picture's pixels."""
    (across, down), level = size, image
    for _ in range(LEVELS):
        height, width, channels = level.shape
        if width <= across and height <= down:
            return
        x, y = image.shape[1] / width, image.shape[0] / height
        for top, left in itertools.product(_starts(height, down), _starts(width, across)):
            tile = np.full((down, across, channels), _GREY, np.uint8)
            part = level[top : top + down, left : left + across]
            tile[: part.shape[0], : part.shape[1]] = part
            yield tile, (left * x, top * y, (left + across) * x, (top + down) * y)
        half = math.ceil(width / 2), math.ceil(height / 2)
        level = cv2.resize(level, half, interpolation=cv2.INTER_AREA).reshape(*half[::-1], channels)


def _starts(length: int, side: int) -> list[int]:
    """Return where tiles begin along an axis: evenly spaced, from one edge to the other."""
    spare = max(length - side, 0)
    count = math.ceil(spare / (side * (1 - OVERLAP))) + 1
    return np.linspace(0, spare, count).round().astype(int).tolist()
