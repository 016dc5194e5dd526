"""Faults of well-formed boxes, which show only when the boxes are compared."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SAME_OBJECT_IOU = 0.9
EDGE_SLACK = 0.01  # Rounding puts many honest boxes a little past the edge.
_NEIGHBOURS = 64  # A bound keeps the search linear, however crowded an image is.


class DoubledBoxes(NamedTuple):
    """For each pair of boxes on one object, the index of its image."""

    repeated: list[int]
    nearly_repeated: list[int]
    two_classes: list[int]


def doubled_boxes(boxes: NDArray[np.float32], images: NDArray[np.int64]) -> DoubledBoxes:
    """Find boxes that lie on another. `boxes` has x, y, w, h and class; `images` has the owners."""
    order = np.lexsort((*boxes.T[::-1], images))
    boxes, images = boxes[order], images[order]
    repeats = (boxes[1:] == boxes[:-1]).all(axis=1) & (images[1:] == images[:-1])
    found = DoubledBoxes(images[1:][repeats].tolist(), [], [])
    surplus = np.flatnonzero(repeats)
    boxes, images = np.delete(boxes, surplus, axis=0), np.delete(images, surplus)
    # In the order of x, a box's double is among the next few.
    first = np.arange(len(boxes))
    for distance in range(1, _NEIGHBOURS):
        first = first[first + distance < len(boxes)]
        near = boxes[first + distance, 0] - boxes[first, 0] < boxes[first, 2] / 10
        first = first[near & (images[first] == images[first + distance])]
        a, b = boxes[first], boxes[first + distance]
        reach = (a[:, 2:4] + b[:, 2:4]) / 2 - abs(a[:, :2] - b[:, :2])
        shared = np.minimum(reach, np.minimum(a[:, 2:4], b[:, 2:4])).clip(0).prod(axis=1)
        doubled = shared > SAME_OBJECT_IOU * (a[:, 2] * a[:, 3] + b[:, 2] * b[:, 3] - shared)
        found.nearly_repeated.extend(images[first[doubled & (a[:, 4] == b[:, 4])]].tolist())
        found.two_classes.extend(images[first[doubled & (a[:, 4] != b[:, 4])]].tolist())
    return found


def wrong_convention(boxes: NDArray[np.float32]) -> str | None:
    """Return a warning if the rows seem to hold something else than centres and sizes."""
    starts, sizes = boxes[:, :2], boxes[:, 2:4]
    if len(boxes) < 2:
        return None
    # Read as centres, corners put many boxes over the edges, or all of them off the middle.
    spilling = (abs(starts - 0.5) + sizes / 2 > 0.5 + EDGE_SLACK).any(axis=1).sum()
    spills = spilling >= max(2, len(boxes) / 10)
    right = "A row is `class x y width height`, where x and y are the centre."
    if (starts < sizes).all(axis=1).mean() >= 0.98 and (
        spills or (len(boxes) >= 8 and abs(np.median(starts, axis=0) - 0.5).max() > 0.1)
    ):
        return (
            "the rows have x < width and y < height throughout, so they seem to hold corners "
            f"(x1 y1 x2 y2). {right} Convert them: x = (x1 + x2) / 2, width = x2 - x1."
        )
    if spills and (starts + sizes <= 1 + EDGE_SLACK).all():
        return (
            f"{spilling:,} of {len(boxes):,} boxes cross the left or top edge and none nears the "
            f"others, so x and y seem to be the top left corner. {right} Add half of the size."
        )
    return None
