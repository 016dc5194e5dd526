"""The boxes and regions in which a detection is neither right nor wrong."""

from __future__ import annotations

from dataclasses import replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.dataset import DetectionSet, load_difficult_set
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.labels import ANY_CLASS
from darknetpy.ops.match import match_truths

Rows = NDArray[np.float32]


class Kind(IntEnum):
    """The sixth column of an ignored row, after x, y, w, h and the class."""

    LISTED = 0  # in Darknet's `difficult` list, which leaves its counts at a threshold alone
    DIFFICULT = 1  # an object that its annotation marks so
    REGION = 2  # such as KITTI's DontCare or COCO's crowds


def split_ignored(
    dataset: DetectionSet, data: DataFile | None, classes: int
) -> tuple[DetectionSet, DetectionSet | None]:
    """Return the set without its difficult objects, and its ignored rows if it has any.

    `data` may name a `difficult` list, which goes with its `valid` list only.
    """
    listed = None
    if data and "difficult" in data:
        listed = load_difficult_set(data.file("difficult"), dataset, classes)
    if not (listed or dataset.ignored_rows):
        return dataset, None
    truths, ignored = [], []
    for index in range(len(dataset)):
        own, marked = dataset.truths(index), dataset.ignored(index)
        equal = (own[:, None] == marked[None]).all(2)  # a difficult object is in both files
        truths.append(own[~equal.any(1)])
        kinds = np.where(equal.any(0), Kind.DIFFICULT, Kind.REGION)
        rows = [np.column_stack([marked, kinds])]
        if listed:
            rows.append(np.pad(listed.truths(index), ((0, 0), (0, 1))))
        ignored.append(np.concatenate(rows))
    return _with_rows(dataset, truths), _with_rows(dataset, ignored)


def _with_rows(dataset: DetectionSet, by_image: list[Rows]) -> DetectionSet:
    offsets = np.cumsum([0, *map(len, by_image)], dtype=np.int64)
    boxes = np.concatenate(by_image, dtype=np.float32)
    return replace(dataset, boxes=boxes, offsets=offsets, ignored_rows={})


def on_ignored(
    detections: Rows, ignored: Rows, iou_thresh: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return whether each detection lies on a listed row, and whether on one of another kind.

    An object needs the IoU of a match. A region needs over half of the detection inside it.
    """
    kinds = ignored[:, 5]
    on_listed, on_difficult = (
        match_truths(detections, ignored[kinds == kind, :5], iou_thresh)[0] >= 0
        for kind in (Kind.LISTED, Kind.DIFFICULT)
    )
    for region in ignored[kinds == Kind.REGION]:
        centres, sizes = detections[:, :2], detections[:, 2:4]
        low = np.maximum(centres - sizes / 2, region[:2] - region[2:4] / 2)
        high = np.minimum(centres + sizes / 2, region[:2] + region[2:4] / 2)
        inside = (high - low).clip(0).prod(1) > sizes.prod(1) / 2
        on_difficult |= inside & ((detections[:, 4] == region[4]) | (region[4] == ANY_CLASS))
    return on_listed, on_difficult
