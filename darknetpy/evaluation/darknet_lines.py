"""Darknet's console report on mAP. Scripts parse it, down to the blanks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from darknetpy.evaluation.average_precision import MapResult
from darknetpy.formats.printable import printable


def map_lines(result: MapResult, names: Sequence[str]) -> Iterator[str]:
    truths, hits = sum(result.truths), sum(result.true_positives)
    yield f" detections_count = {result.detections}, unique_truth_count = {truths}  "
    for class_id, name in enumerate(names):
        yield (
            f"class_id = {class_id}, name = {printable(name)}, "
            f"ap = {result.average_precisions[class_id]:.2%}   \t "
            f"(TP = {result.true_positives[class_id]}, FP = {result.false_positives[class_id]}) "
        )
    yield ""
    confidence = f" for conf_thresh = {result.thresh:.2f},"
    yield (
        f"{confidence} precision = {result.precision:.2f}, recall = {result.recall:.2f}, "
        f"F1-score = {result.f1:.2f} "
    )
    yield (
        f"{confidence} TP = {hits}, FP = {sum(result.false_positives)}, FN = {truths - hits}, "
        f"average IoU = {100 * result.average_iou:.2f} % "
    )
    yield ""
    area = "Area-Under-Curve for each unique Recall"
    method = f"{result.points} Recall-points" if result.points else area
    yield f" IoU threshold = {100 * result.iou_thresh:2.0f} %, used {method} "
    yield (
        f" mean average precision (mAP@{result.iou_thresh:.2f}) = {result.map:f}, "
        f"or {100 * result.map:.2f} % "
    )
