"""Anchors for a data set: Darknet's k-means on box sizes, with 1 - IoU as the distance."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted

Sizes = NDArray[np.float32]  # rows of width and height

_ROUNDS = 1000
# One start may end in a poor local optimum, so several are tried on a sample of the boxes.
_STARTS = 8
_SAMPLE = 10_000


def best_overlaps(sizes: Sizes, anchors: Sizes) -> NDArray[np.float32]:
    """Each box's IoU with the anchor that fits it best, when their centres coincide."""
    return _overlaps(sizes, anchors).max(0)


def find_anchors(sizes: Sizes, count: int, seed: int) -> Sizes:
    """`count` anchors, from the smallest area to the largest."""
    if not len(sizes):
        raise DarknetError(f"there are no boxes to make {counted(count, 'anchor')} from")
    rng = np.random.default_rng(seed)
    sample = rng.permutation(sizes)[:_SAMPLE]
    distinct = np.unique(sample, axis=0)
    # With fewer sizes than anchors, some anchors have to be twins.
    starts = [np.resize(rng.permutation(distinct), (count, 2)) for _ in range(_STARTS)]
    ends = [_settle(sample, start) for start in starts]
    anchors = _settle(sizes, max(ends, key=lambda end: best_overlaps(sample, end).mean()))
    return anchors[np.argsort(anchors.prod(1), kind="stable")]


def anchors_text(anchors: Sizes, in_cells: bool = False) -> str:
    """The value of `anchors=`. [region] counts in cells, which need decimals."""
    if in_cells:
        return ", ".join(f"{width:.4f},{height:.4f}" for width, height in anchors)
    return ", ".join(f"{width:3.0f},{height:3.0f}" for width, height in anchors.clip(1))


def _overlaps(sizes: Sizes, anchors: Sizes) -> NDArray[np.float32]:
    """Return the IoU of each anchor with each size, as (anchors, boxes)."""
    widths, heights = np.ascontiguousarray(sizes.T)
    shared = np.minimum(widths, anchors[:, :1]) * np.minimum(heights, anchors[:, 1:])
    return shared / (widths * heights + anchors.prod(1, keepdims=True) - shared)


def _settle(sizes: Sizes, anchors: Sizes) -> Sizes:
    for _ in range(_ROUNDS):
        owners = _overlaps(sizes, anchors).argmax(0)
        counts = np.bincount(owners, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(owners, side, len(anchors)) for side in sizes.T], 1)
        moved = np.where(counts, sums / counts.clip(1), anchors).astype(np.float32)
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return anchors
