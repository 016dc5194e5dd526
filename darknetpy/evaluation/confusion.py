"""Which classes a detector takes for which."""

from __future__ import annotations

import numpy as np

from darknetpy.evaluation.average_precision import Matches, Rows, first_claims, without_class
from darknetpy.ops.match import match_truths


class Confusion:
    """`counts[true class, detected class]`. The last row and column stand for the background.

    Each detection counts once, for the truth that it lies on, and so does each truth without any.
    """

    def __init__(self, classes: int, iou_thresh: float, thresh: float) -> None:
        self.iou_thresh, self.thresh = iou_thresh, thresh
        self.counts = np.zeros((classes + 1, classes + 1), np.int32)

    def add(self, matches: Matches, truths: Rows) -> None:
        kept = (matches.scores > np.float32(self.thresh)) & ~matches.ignored
        detections = matches.detections[kept][np.argsort(-matches.scores[kept], kind="stable")]
        claimed, _ = match_truths(detections, truths, self.iou_thresh)
        right = first_claims(claimed, np.arange(len(claimed)))
        under, _ = match_truths(without_class(detections), without_class(truths), self.iou_thresh)
        under = np.where(claimed < 0, under, np.where(right, claimed, -1))  # duplicates get -1
        self._count(np.append(truths[:, 4], np.float32(-1))[under], detections[:, 4])
        missed = np.delete(truths[:, 4], under[under >= 0])
        self._count(missed, np.full(len(missed), -1))

    def _count(self, true: np.ndarray, detected: np.ndarray) -> None:
        np.add.at(self.counts, (true.astype(np.intp), detected.astype(np.intp)), 1)
