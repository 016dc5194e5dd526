"""Darknet's mAP. Matching happens image by image, so a detection costs nine bytes to keep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.evaluation.ignored import on_ignored
from darknetpy.evaluation.thresholds import ThresholdCounts
from darknetpy.infer.predict import RawDetections
from darknetpy.ops.match import match_truths

Rows = NDArray[np.float32]  # x, y, w, h, class

DETECTION = np.dtype([("score", np.float32), ("class_id", np.int32), ("correct", np.bool_)])


@dataclass(frozen=True)
class MapResult:
    """mAP and its counts, which are of scores above `thresh`. Most lists are by class."""

    iou_thresh: float
    thresh: float
    points: int
    detections: int
    average_precisions: list[float]
    truths: list[int]
    true_positives: list[int]
    false_positives: list[int]
    average_iou: float
    f1_by_threshold: list[float]  # at each of `thresholds.THRESHOLDS`
    loss: float | None = None

    @property
    def map(self) -> float:
        """The mean over all classes; one without truths counts as 0."""
        return sum(self.average_precisions) / len(self.average_precisions)

    @property
    def map_present(self) -> float:
        """The mean over the classes that have truths."""
        pairs = zip(self.average_precisions, self.truths, strict=True)
        present = [average_precision for average_precision, truths in pairs if truths]
        return sum(present) / max(len(present), 1)

    @property
    def precision(self) -> float:
        return sum(self.true_positives) / max(sum(self.true_positives + self.false_positives), 1)

    @property
    def recall(self) -> float:
        return sum(self.true_positives) / max(sum(self.truths), 1)

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


class Matches(NamedTuple):
    """One image's detections, a box once for each of its classes, and what each of them found."""

    detections: Rows
    class_ids: NDArray[np.intp]
    scores: NDArray[np.float32]
    claimed: NDArray[np.int32]  # the truth of its class that it overlaps most, if enough, or -1
    overlaps: NDArray[np.float32]
    # Whether it is the first to claim that truth. Darknet goes by the scores for mAP, but by the
    # list's order for its counts at a threshold.
    correct: NDArray[np.bool_]
    counted: NDArray[np.bool_]
    ranked: NDArray[np.bool_]  # false on an ignored row, where it takes no part in mAP
    ignored: NDArray[np.bool_]  # true if it takes no part in the counts at a threshold either

    def above(self, thresh: float) -> NDArray[np.bool_]:
        """Return whether each takes part in mAP, with a higher score than this."""
        return self.ranked & (self.scores > np.float32(thresh))


def match_image(
    found: RawDetections, truths: Rows, difficult: Rows | None, iou_thresh: float
) -> Matches:
    rows, class_ids = found.scores.nonzero()
    scores = found.scores[rows, class_ids]
    detections = np.column_stack([found.boxes[rows], class_ids.astype(np.float32)])
    claimed, overlaps = match_truths(detections, truths, iou_thresh)
    correct = first_claims(claimed, np.argsort(-scores, kind="stable"))
    counted = first_claims(claimed, np.arange(len(scores)))
    on_listed = on_ignored_row = np.zeros(len(scores), bool)
    if difficult is not None and len(difficult):
        on_listed, on_ignored_row = on_ignored(detections, difficult, iou_thresh)
    ranked, ignored = (claimed >= 0) | ~(on_listed | on_ignored_row), (claimed < 0) & on_ignored_row
    return Matches(
        detections, class_ids, scores, claimed, overlaps, correct, counted, ranked, ignored
    )


def without_class(rows: Rows) -> Rows:
    """Return the boxes as all of one class, so that they match whatever their classes are."""
    return rows * np.array([1, 1, 1, 1, 0], np.float32)


class MapTally:
    def __init__(self, classes: int, iou_thresh: float = 0.5, thresh: float = 0.25) -> None:
        self.classes, self.iou_thresh, self.thresh = classes, iou_thresh, thresh
        self._detections = bytearray()
        # For each class: truths, true positives, false positives, the true positives' IoU.
        self._counts = np.zeros((4, classes))
        self._by_threshold = ThresholdCounts()

    def add(self, found: RawDetections, truths: Rows, difficult: Rows | None = None) -> Matches:
        matches = match_image(found, truths, difficult, self.iou_thresh)
        class_ids, scores = matches.class_ids, matches.scores
        confident = (scores > np.float32(self.thresh)) & ~matches.ignored
        hit = matches.counted & confident
        self._counts += [
            np.bincount(truths[:, 4].astype(np.intp), minlength=self.classes),
            np.bincount(class_ids[hit], minlength=self.classes),
            np.bincount(class_ids[confident & ~hit], minlength=self.classes),
            np.bincount(class_ids[hit], matches.overlaps[hit], minlength=self.classes),
        ]
        self._by_threshold.add(scores[~matches.ignored], matches.counted[~matches.ignored], 0)
        records = np.empty(len(scores), DETECTION)
        records["score"], records["class_id"] = scores, class_ids
        records["correct"] = matches.correct
        self._detections += records[matches.ranked].tobytes()
        return matches

    def arrays(self) -> dict[str, NDArray[np.generic]]:
        """Return the tally as arrays, for `absorb` in another process."""
        return {
            "detections": np.frombuffer(self._detections, np.uint8),
            "counts": self._counts,
            "by_threshold": self._by_threshold.counts,
        }

    def absorb(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Add another tally, whose images come after this one's."""
        self._detections += arrays["detections"].data
        self._counts += arrays["counts"].reshape(self._counts.shape)
        self._by_threshold.counts += arrays["by_threshold"].reshape(self._by_threshold.counts.shape)

    def changed(
        self, kept: NDArray[np.bool_], added: NDArray[np.void], fewer_truths: NDArray[np.float64]
    ) -> MapTally:
        """Return a tally for the mAP of some of these detections and further ones."""
        other = MapTally(self.classes, self.iou_thresh, self.thresh)
        for records in (np.frombuffer(self._detections, DETECTION)[kept], added):
            other._detections += records.view(np.uint8).data
        other._counts[0] = self._counts[0] - fewer_truths
        return other

    def f1_by_threshold(self) -> list[float]:
        return self._by_threshold.f1(self._counts[0].sum())[0].tolist()

    def curves(self) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        """For each class, the recall at each rank and the best precision from that rank on."""
        records = np.frombuffer(self._detections, DETECTION)
        by_class = np.argsort(records["class_id"], kind="stable")
        ends = np.bincount(records["class_id"], minlength=self.classes).cumsum()
        for own, truths in zip(np.split(by_class, ends[:-1]), self._counts[0], strict=True):
            ranked = records["correct"][own][np.argsort(-records["score"][own], kind="stable")]
            hits = ranked.cumsum()
            precision = hits / np.arange(1, len(hits) + 1)
            yield hits / max(truths, 1), np.maximum.accumulate(precision[::-1])[::-1]

    def result(self, points: int = 0) -> MapResult:
        """Return mAP, averaged over so many recall levels; 0 points means the exact area."""
        truths, hits, misses = self._counts[:3].astype(int).tolist()
        return MapResult(
            iou_thresh=self.iou_thresh,
            thresh=self.thresh,
            points=points,
            detections=len(self._detections) // DETECTION.itemsize,
            average_precisions=list(_average_precisions(self.curves(), points)),
            truths=truths,
            true_positives=hits,
            false_positives=misses,
            average_iou=float(self._counts[3].sum()) / max(sum(hits) + sum(misses), 1),
            f1_by_threshold=self.f1_by_threshold(),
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
