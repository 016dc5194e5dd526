"""Merges the boxes that overlapping tiles give for one object.

A box that reaches a seam is a piece of its object. Two boxes are compared only where both tiles
could see the object, and the one that saw it whole is preferred. Pieces alone are joined.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.predict import RawDetections

Corners = tuple[float, float, float, float]  # left, top, right, bottom, in the picture's pixels
Sightings = NDArray[np.void]  # of _SIGHTING: a row for each box and class
Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

_MARGIN = 0.03  # a box that comes this near a seam is cut by it, as a share of the tile
_PIECE_RANK = 0.5  # a piece goes before a whole box only if it scores over twice as much
_SURE = 0.25  # the score above which a whole box displaces pieces of other classes
_WEAKEST_PART = 0.5  # a piece that scores below this share of the best adds nothing to the box

_SIGHTING = np.dtype(
    [
        ("box", "f4", 4), ("tile", "f4", 4), ("cut", "?"),
        ("class_id", "i4"), ("score", "f4"), ("objectness", "f4"),
    ],
    align=True,
)  # fmt: skip


def sightings(found: RawDetections, tile: Corners, width: int, height: int) -> Sightings:
    """Return one tile's boxes in the pixels of a picture of this size."""
    boxes, class_ids = found.scores.nonzero()
    low, high = np.array(tile).reshape(2, 2)
    centres, sizes = np.hsplit(found.boxes[boxes], 2)
    starts, ends = centres - sizes / 2, centres + sizes / 2
    rows = np.empty(len(boxes), _SIGHTING)
    cut_before = (low > 0) & (starts < _MARGIN)
    cut_after = (high < (width - 0.5, height - 0.5)) & (ends > 1 - _MARGIN)
    rows["cut"], rows["tile"] = (cut_before | cut_after).any(1), tile
    rows["box"] = np.hstack([low + starts * (high - low), low + ends * (high - low)])
    rows["class_id"], rows["score"] = class_ids, found.scores[boxes, class_ids]
    rows["objectness"] = found.objectness[boxes]
    return rows


def merge(tiles: Sequence[Sightings], limit: float, agnostic: bool) -> Sightings:
    """Return a row for each object. Tiles come smallest first. A limit of 0 merges nothing."""
    rows = np.concatenate(tiles)
    if not limit or not len(rows):
        return rows
    kinds = np.zeros_like(rows["class_id"]) if agnostic else rows["class_id"]
    pairs = np.hstack([_alike(rows, *pair, limit) for pair in _candidates(tiles, rows, kinds)])
    return _greedy(rows, kinds, np.hstack([pairs, pairs[::-1]]))


def as_detections(rows: Sightings, classes: int, width: int, height: int) -> RawDetections:
    """Return the rows as fractions of a picture of this size, with one class for each box."""
    low, high = np.hsplit(rows["box"] / np.array([width, height] * 2, np.float32), 2)
    scores = np.zeros((len(rows), classes), np.float32)
    scores[np.arange(len(rows)), rows["class_id"]] = rows["score"]
    return RawDetections(np.hstack([(low + high) / 2, high - low]), rows["objectness"], scores)


def _candidates(
    tiles: Sequence[Sightings], rows: Sightings, kinds: NDArray[np.int32]
) -> Iterator[tuple[Indices, Indices]]:
    """Yield, tile by tile, the pairs of rows from different tiles that may be one object."""
    counts = [len(own) for own in tiles if len(own)]
    numbers = np.split(np.arange(len(rows)), np.cumsum(counts)[:-1])
    places = rows["tile"][[own[0] for own in numbers]].T
    boxes, cut = np.ascontiguousarray(rows["box"].T), rows["cut"]
    sure = ~cut & (rows["score"] > _SURE)
    for tile, own in enumerate(numbers):
        later = tile + 1 + np.flatnonzero(_meet(places[:, tile + 1 :], places[:, tile]))
        near = np.concatenate([own[:0], *(numbers[other] for other in later)])
        near = near[_meet(boxes[:, near], places[:, tile])]
        groups = [(own[kinds[own] == k], near[kinds[near] == k]) for k in np.unique(kinds[own])]
        # A piece is often given the wrong class, so it is compared with whole boxes of any.
        groups += [(own[cut[own]], near[sure[near]]), (own[sure[own]], near[cut[near]])]
        first = np.concatenate([a.repeat(len(b)) for a, b in groups])
        second = np.concatenate([np.tile(b, len(a)) for a, b in groups])
        meeting = _meet(boxes[:, first], boxes[:, second])
        yield first[meeting], second[meeting]


def _alike(rows: Sightings, first: Indices, second: Indices, limit: float) -> Indices:
    """Return the pairs whose IoU exceeds the limit, once a box is cut where the other one was."""
    a, b = (
        np.where(other["cut"], _shared(one["box"].T, other["tile"].T), one["box"].T)
        for one, other in ((rows[first], rows[second]), (rows[second], rows[first]))
    )
    both = _area(_shared(a, b))
    return np.stack([first, second])[:, both > limit * (_area(a) + _area(b) - both)]


def _greedy(rows: Sightings, kinds: NDArray[np.int32], pairs: Indices) -> Sightings:
    """Let each row, the best first, take the rows like it, and the pieces that continue those.

    A whole box stays as it is, and a piece grows by the pieces that it takes.
    """
    pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
    ends = np.searchsorted(pairs[0], np.arange(len(rows) + 1)).tolist()
    alike, cut, score, kind = (x.tolist() for x in (pairs[1], rows["cut"], rows["score"], kinds))
    taken, kept = [False] * len(rows), []
    ranks = rows["score"] * np.where(rows["cut"], _PIECE_RANK, 1)
    for best in np.argsort(-ranks, kind="stable").tolist():
        if taken[best]:
            continue
        taken[best], parts = True, [best]
        for part in parts:
            for other in alike[ends[part] : ends[part + 1]]:
                same_kind = kind[other] == kind[best]
                direct = part == best and (same_kind or not cut[best])
                if taken[other] or not (direct or (same_kind and cut[other])):
                    continue
                taken[other] = True
                if same_kind and cut[other] and score[other] > _WEAKEST_PART * score[best]:
                    parts.append(other)
        if cut[best] and len(parts) > 1:
            boxes = rows["box"][parts]
            rows["box"][best] = *boxes[:, :2].min(0), *boxes[:, 2:].max(0)
        kept.append(best)
    return rows[kept]


# These take boxes as four rows: the lefts, the tops, the rights and the bottoms.


def _meet(a: Floats, b: Floats) -> NDArray[np.bool_]:
    return (a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3])


def _shared(a: Floats, b: Floats) -> Floats:
    return np.vstack([np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])


def _area(a: Floats) -> Floats:
    return (a[2] - a[0]).clip(0) * (a[3] - a[1]).clip(0)
