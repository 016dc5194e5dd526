"""COCO's AP and AR, by pycocotools, with the label files as the truth."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from darknetpy.evaluation.average_precision import Rows
from darknetpy.infer.predict import Found
from darknetpy.optional import require

_MOST_IN_AN_IMAGE = 100  # COCO's rule
_FIGURES = (
    "AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large",
    "AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large",
)  # fmt: skip


class CocoTally:
    def __init__(self, classes: int) -> None:
        require("COCO's AP", "pycocotools")
        self._classes, self._images = classes, 0
        self._truths: list[dict[str, Any]] = []
        self._detections: list[dict[str, Any]] = []

    def add(
        self, found: Found, size: tuple[int, int], truths: Rows, difficult: Rows | None
    ) -> None:
        """Difficult boxes become COCO's crowds, which may be found or missed."""
        self._images += 1
        rows, class_ids = found.scores.nonzero()
        scores = found.scores[rows, class_ids]
        best = np.argsort(-scores, kind="stable")[:_MOST_IN_AN_IMAGE]
        detections = np.column_stack([found.boxes[rows[best]], class_ids[best]])
        self._annotate(self._detections, detections, size, "score", scores[best].tolist())
        for crowd, boxes in enumerate([truths] if difficult is None else [truths, difficult]):
            self._annotate(self._truths, boxes, size, "iscrowd", [crowd] * len(boxes))

    def result(self) -> dict[str, float | None]:
        """None stands for a figure without truths, as when no box is large."""
        from pycocotools.cocoeval import COCOeval

        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._index(self._truths), self._index(self._detections), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        values = (None if value < 0 else float(value) for value in evaluation.stats)
        return dict(zip(_FIGURES, values, strict=False))

    def _annotate(
        self, into: list[dict[str, Any]], rows: Rows, size: tuple[int, int], key: str, values: list
    ) -> None:
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]) * (size * 2)
        for box, class_id, value in zip(boxes.tolist(), rows[:, 4].tolist(), values, strict=True):
            place = {"id": len(into) + 1, "image_id": self._images, "category_id": int(class_id)}
            into.append({**place, "bbox": box, "area": box[2] * box[3], "iscrowd": 0, key: value})

    def _index(self, annotations: list[dict[str, Any]]) -> Any:
        from pycocotools.coco import COCO

        index = COCO()
        index.dataset = {
            "images": [{"id": number + 1} for number in range(self._images)],
            "categories": [{"id": class_id} for class_id in range(self._classes)],
            "annotations": annotations,
        }
        index.createIndex()
        return index
