"""A detector's scores as users get them: in Python, as JSON and as lines."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from typing import TYPE_CHECKING

from darknetpy.evaluation.thresholds import best_threshold
from darknetpy.formats.printable import printable
from darknetpy.formats.tables import csv_text

if TYPE_CHECKING:
    from darknetpy.evaluation.average_precision import MapResult

VERSION = 1


@dataclass(frozen=True)
class ClassScore:
    class_id: int
    name: str
    ap: float
    precision: float
    recall: float
    truths: int
    true_positives: int
    false_positives: int


@dataclass(frozen=True)
class Evaluation:
    """A detector's scores, as fractions. AP is over all detections, the rest above `thresh`."""

    map: float
    precision: float
    recall: float
    f1: float
    average_iou: float
    loss: float | None  # per image; None if it overflowed
    iou_thresh: float
    thresh: float
    points: int
    coco: dict[str, float | None] | None
    classes: list[ClassScore]
    best_thresh: float  # of 0.01 to 0.99, the one with the highest F1
    best_f1: float
    map_present: float  # the mean over the classes that have truths; `map` counts the others as 0

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=2)

    def to_csv(self) -> str:
        """Return a table with a row for each class."""
        header = ",".join(field.name for field in fields(ClassScore))
        return f"{header}\n{csv_text(map(astuple, self.classes))}"


def summarise(
    result: MapResult, names: Sequence[str], coco: dict[str, float | None] | None = None
) -> Evaluation:
    counts = result.truths, result.true_positives, result.false_positives
    rows = zip(names, result.average_precisions, *counts, strict=True)
    classes = [
        ClassScore(i, name, ap, hits / max(hits + false, 1), hits / max(all, 1), all, hits, false)
        for i, (name, ap, all, hits, false) in enumerate(rows)
    ]
    return Evaluation(
        result.map, result.precision, result.recall, result.f1, result.average_iou, result.loss,
        result.iou_thresh, result.thresh, result.points, coco, classes,
        best_threshold(result.f1_by_threshold, result.thresh), max(result.f1_by_threshold),
        result.map_present,
    )  # fmt: skip


def further_lines(evaluation: Evaluation) -> Iterator[str]:
    """Yield the lines after Darknet's report. They lack `=` and `:`, which its parsers look for."""
    yield ""
    present = sum(score.truths > 0 for score in evaluation.classes)
    if 0 < present < len(evaluation.classes):
        yield (
            f" Only {present} of the {len(evaluation.classes)} classes have truths here. "
            f"The mean over those is {evaluation.map_present:f}"
        )
    if evaluation.best_f1:
        yield (
            f" The best threshold is {evaluation.best_thresh:.2f}, where F1 is "
            f"{evaluation.best_f1:.2f}; at {evaluation.thresh:g} it is {evaluation.f1:.2f}"
        )
    else:
        yield " There is no best threshold, since F1 is 0 at all of them"
    yield ""
    yield f" By class, for scores above {evaluation.thresh:.2f}"
    yield "    id   truths  precision  recall  name"
    for row in evaluation.classes:
        figures = f"{row.class_id:6d} {row.truths:8d} {row.precision:10.3f} {row.recall:7.3f}"
        yield f"{figures}  {printable(row.name)}"
    if evaluation.loss is not None:
        yield ""
        yield f" Validation loss {evaluation.loss:f}"
    if evaluation.coco:
        yield ""
        yield " COCO metrics (AP and AR are over IoU .50 to .95)"
        for name, value in evaluation.coco.items():
            yield f"   {name:10s} {'-' if value is None else f'{value:.4f}'}"
