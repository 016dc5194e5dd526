"""Darknet's mAP. Matching happens image by image, so a detection costs nine bytes to keep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.predict import Found
from darknetpy.ops.match import match_truths

Rows = NDArray[np.float32]  # x, y, w, h, class

_DETECTION = np.dtype([("score", np.float32), ("class_id", np.int32), ("correct", np.bool_)])


@dataclass(frozen=True)
class MapResult:
    """Lists have an entry for each class. Counts are of scores above `thresh`."""

    iou_thresh: float
    thresh: float
    points: int
    detections: int
    average_precisions: list[float]
    truths: list[int]
    true_positives: list[int]
    false_positives: list[int]
    average_iou: float
    loss: float | None = None

    @property
    def map(self) -> float:
        """The mean over all classes; one without truths counts as 0."""
        return sum(self.average_precisions) / len(self.average_precisions)

    @property
    def precision(self) -> float:
        return sum(self.true_positives) / max(sum(self.true_positives + self.false_positives), 1)

    @property
    def recall(self) -> float:
        return sum(self.true_positives) / max(sum(self.truths), 1)

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


class MapTally:
    def __init__(self, classes: int, iou_thresh: float = 0.5, thresh: float = 0.25) -> None:
        self.classes, self.iou_thresh, self.thresh = classes, iou_thresh, thresh
        self._detections = bytearray()
        # For each class: truths, true positives, false positives, the true positives' IoU.
        self._counts = np.zeros((4, classes))

    def add(self, found: Found, truths: Rows, difficult: Rows | None = None) -> None:
        rows, class_ids = found.scores.nonzero()
        scores = found.scores[rows, class_ids]
        detections = np.column_stack([found.boxes[rows], class_ids.astype(np.float32)])
        claimed, overlaps = match_truths(detections, truths, self.iou_thresh)

        # Darknet settles these counts in the list's order, and mAP in the order of the scores.
        confident = scores > np.float32(self.thresh)
        hit = first_claims(claimed, np.arange(len(scores))) & confident
        self._counts += [
            np.bincount(truths[:, 4].astype(np.intp), minlength=self.classes),
            np.bincount(class_ids[hit], minlength=self.classes),
            np.bincount(class_ids[confident & ~hit], minlength=self.classes),
            np.bincount(class_ids[hit], overlaps[hit], minlength=self.classes),
        ]
        records = np.empty(len(scores), _DETECTION)
        records["score"], records["class_id"] = scores, class_ids
        records["correct"] = first_claims(claimed, np.argsort(-scores, kind="stable"))
        if difficult is not None:
            excused, _ = match_truths(detections, difficult, self.iou_thresh)
            records = records[(claimed >= 0) | (excused < 0)]
        self._detections += records.tobytes()

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All that `absorb` needs, to pass between processes."""
        return {"detections": np.frombuffer(self._detections, np.uint8), "counts": self._counts}

    def absorb(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Add another tally, whose images come after this one's."""
        self._detections += arrays["detections"].data
        self._counts += arrays["counts"].reshape(self._counts.shape)

    def curves(self) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        """For each class, the recall at each rank and the best precision from that rank on."""
        records = np.frombuffer(self._detections, _DETECTION)
        by_class = np.argsort(records["class_id"], kind="stable")
        ends = np.bincount(records["class_id"], minlength=self.classes).cumsum()
        for own, truths in zip(np.split(by_class, ends[:-1]), self._counts[0], strict=True):
            ranked = records["correct"][own][np.argsort(-records["score"][own], kind="stable")]
            hits = ranked.cumsum()
            precision = hits / np.arange(1, len(hits) + 1)
            yield hits / max(truths, 1), np.maximum.accumulate(precision[::-1])[::-1]

    def result(self, points: int = 0) -> MapResult:
        """`points` is the number of recall levels to average over; 0 means the exact area."""
        truths, hits, misses = self._counts[:3].astype(int).tolist()
        return MapResult(
            iou_thresh=self.iou_thresh,
            thresh=self.thresh,
            points=points,
            detections=len(self._detections) // _DETECTION.itemsize,
            average_precisions=list(_average_precisions(self.curves(), points)),
            truths=truths,
            true_positives=hits,
            false_positives=misses,
            average_iou=float(self._counts[3].sum()) / max(sum(hits) + sum(misses), 1),
        )


def first_claims(claimed: NDArray[np.int32], order: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether each detection is the first in `order` to claim its truth. There is no second try."""
    first = np.zeros(len(claimed), bool)
    first[order[np.unique(claimed[order], return_index=True)[1]]] = True
    return first & (claimed >= 0)


def _average_precisions(
    curves: Iterable[tuple[NDArray[np.float64], NDArray[np.float64]]], points: int
) -> Iterator[float]:
    # Darknet's build multiplies by the reciprocal, so a recall of exactly 0.3 misses that level.
    levels = np.arange(points) * (1 / max(points - 1, 1))
    for recall, precision in curves:
        if points:
            yield float(np.append(precision, 0)[np.searchsorted(recall, levels)].mean())
        else:
            yield float((np.diff(recall, prepend=0) * precision).sum())
