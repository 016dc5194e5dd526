"""Which classes a detector takes for which."""

from __future__ import annotations

import numpy as np

from darknetpy.evaluate.average_precision import Rows, first_claims
from darknetpy.infer.predict import Found
from darknetpy.ops.match import match_truths


class Confusion:
    """`counts[true class, detected class]`. The last row and column stand for the background."""

    def __init__(self, classes: int, iou_thresh: float, thresh: float) -> None:
        self.iou_thresh, self.thresh = iou_thresh, thresh
        self.counts = np.zeros((classes + 1, classes + 1), np.int32)

    def add(self, found: Found, truths: Rows) -> None:
        rows, class_ids = (found.scores > np.float32(self.thresh)).nonzero()
        ranked = np.argsort(-found.scores[rows, class_ids], kind="stable")
        detections = np.column_stack([found.boxes[rows], class_ids.astype(np.float32)])[ranked]
        # A truth goes to a detection of its own class if there is one, and only else to another.
        for seen in np.array([[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]], np.float32):
            claimed, _ = match_truths(detections * seen, truths * seen, self.iou_thresh)
            won = first_claims(claimed, np.arange(len(claimed)))
            self._count(truths[claimed[won], 4], detections[won, 4])
            detections, truths = detections[~won], np.delete(truths, claimed[won], axis=0)
        self._count(truths[:, 4], np.full(len(truths), -1))
        self._count(np.full(len(detections), -1), detections[:, 4])

    def _count(self, true: np.ndarray, detected: np.ndarray) -> None:
        np.add.at(self.counts, (true.astype(np.intp), detected.astype(np.intp)), 1)
